"""Frames that a client sends."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from mao_protocol import limits
from mao_protocol.bodies import Id, Name
from mao_protocol.objects import PermissionLevel
from mao_protocol.wire import WireStruct, decode_json, encode_json, to_snake_case

UtcOffset = Annotated[str, Meta(pattern=r"^[+-]([01][0-9]|2[0-3]):?[0-5][0-9]$", max_length=6)]


class Command(WireStruct, tag_field="type", tag=to_snake_case):
    def encode(self) -> str:
        return encode_json(self).decode()


class Device(WireStruct):
    id: Name = ""
    name: Name = ""
    platform: Name = ""


class Auth(Command):
    token: str
    client: str | None = None
    device: Device | None = None
    process_id: Name | None = None  # stable over reconnects; tool requests are addressed to it
    local: bool | None = None  # False: this process runs no tools
    time_zone: UtcOffset | None = None  # determines the date that the model is told


class Ping(Command):
    pass


class Cursor(WireStruct):
    execution_id: Name
    seq: Annotated[int, Meta(ge=0, le=limits.ID_MAX)]  # 0 replays the run from its start


class Subscribe(Command):
    session_id: Id
    after: Cursor | None = None


class Unsubscribe(Command):
    session_id: Id


class SubscribeInbox(Command):
    """Request an `inbox_snapshot` now and after each change, until the socket closes."""


class Prompt(WireStruct):
    content: str
    event_id: Name | None = None  # becomes the run's `executionId`
    images: Annotated[list[str], Meta(max_length=limits.IMAGES_PER_MESSAGE)] | None = None
    model_id: Id | None = None
    agents_md_content: str | None = None


class SendMessage(Command):
    session_id: Id
    data: Prompt


class SidePrompt(Prompt):
    context_mode: str | None = None  # "fork", "summary", or anything else for none
    inherit_context: bool | None = None  # legacy equivalent of "summary"
    fork_from_message_id: Id | None = None
    permission_level: PermissionLevel | None = None
    client_request_id: Name | None = None  # a duplicate returns the same side task
    workspace: str | None = None  # replaces that of a LOCAL parent


class CreateSideSession(Command):
    session_id: Id
    data: SidePrompt


class RetryOptions(WireStruct):
    event_id: Name | None = None
    agents_md_content: str | None = None


class RetryExecution(Command):
    session_id: Id
    data: RetryOptions | None = None


class Cancel(Command):
    session_id: Id
    execution_id: Name | None = None  # if given, no other run is cancelled


class CancelSideTask(Command):
    side_session_id: Id


class ToolResult(Command):
    session_id: Id
    request_id: Name
    result: Any = None  # JSON text; anything else counts as "{}"


class ToolError(Command):
    session_id: Id
    request_id: Name
    error: str = ""


class ToolDeferred(Command):
    """The call waits for the user, and will not start before its `tool_approval` is sent."""

    session_id: Id
    request_id: Name


class ToolApproval(Command):
    """Reports only that the user has decided; the client enforces the decision."""

    session_id: Id
    request_id: Name
    claim: bool = False  # the deferred call starts only after a `tool_claim_result` grants it


class Answer(WireStruct):
    question: str
    selected_labels: list[str]
    custom_input: str | None = None


class QuestionAnswers(WireStruct):
    request_id: Name
    answers: list[Answer]


class AskUserQuestionsResult(Command):
    session_id: Id
    data: QuestionAnswers


class SkillSyncDone(Command):
    session_id: Id
    success: bool
    sync_id: str | None = None


class McpToolsReport(Command):
    session_id: Id
    sync_id: str | None
    servers: list[Any]


_COMMAND_CLASSES = {cls.__struct_config__.tag: cls for cls in Command.__subclasses__()}


class InvalidCommandError(msgspec.ValidationError):
    """A frame of a known type failed validation. `fields` identifies the request to reject."""

    def __init__(self, error: Exception, fields: dict[str, Any]) -> None:
        super().__init__(str(error))
        self.fields = fields


def decode_command(raw: bytes | str) -> Command | None:
    """Return None for an unknown `type`. Raise `msgspec.DecodeError` for a malformed frame."""
    fields = decode_json(raw, dict[str, Any])
    command_class = _COMMAND_CLASSES.get(str(fields.get("type")))
    try:
        # Not strict, because Mao accepts numeric strings as ids.
        return msgspec.convert(fields, command_class, strict=False) if command_class else None
    except msgspec.ValidationError as error:
        raise InvalidCommandError(error, fields) from None
