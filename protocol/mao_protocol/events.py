"""Frames that a server sends. An event's `type` is its class name in snake case."""

from typing import Any

import msgspec

from mao_protocol.objects import Inbox, Todo, Usage
from mao_protocol.phases import Phase
from mao_protocol.wire import WireStruct, decode_json, emit_default, encode_json, to_snake_case


class Event(WireStruct, kw_only=True):
    execution_id: str | None = None


class Connected(Event):
    user_id: int
    cursors: bool = False  # this server numbers frames and supports `after`
    inbox: bool = False  # this server supports `subscribe_inbox`
    worktrees: bool = False  # this server supports `SidePrompt.workspace`
    usage: bool = False  # this server reports `Session.usage`


class Pong(Event):
    pass


class SessionSnapshot(Event):
    """History through `last_message_id` plus the subsequent frames is the complete session."""

    phase: Phase
    todos: list[Todo] | None = None
    context_tokens: int | None = None
    last_message_id: int | None = None  # 0 when there is no message
    resumed: bool = False  # ends a cursor replay; the stream continues from the cursor


class HistoryReload(Event):
    """The cursor cannot be replayed. `phase` is that run's phase, or None if it never started."""

    phase: Phase | None = None


class SessionStatus(Event):
    phase: Phase
    unread: bool | None = None
    usage: Usage | None = None  # of the run and its subagents, when it ends


class SessionListUpdate(Event):
    phase: Phase
    parent_session_id: int | None = None


class SessionTreeStatus(Event):
    tree_pending_approval_count: int = emit_default(0)
    tree_pending_question_count: int = emit_default(0)
    tree_unread: bool = emit_default(False)
    tree_running: bool = emit_default(False)
    tree_failed: bool = emit_default(False)


class InboxSnapshot(Event):
    inbox: Inbox


class SessionTitleUpdated(Event):
    title: str
    parent_session_id: int | None = None
    session_type: str | None = None


class SessionAlreadyRunning(Event):
    message: str = emit_default("")
    code: str = emit_default("session_already_running")


class SessionPromoted(Event):
    new_session_id: int


class HistoryChanged(Event):
    """A rewind, redo or merge changed the history. Subscribe again for a fresh snapshot."""


class SideSessionCreated(Event):
    side_session_id: int
    title: str = emit_default("")
    client_request_id: str | None = None


class SubagentSessionCreated(Event):
    child_session_id: int
    title: str = emit_default("")
    agent_type: str | None = None
    task: str | None = None
    tool_call_id: str | None = None


class UserMessageSaved(Event):
    message_id: int
    temp_event_id: str | None = None
    content: str | None = None


class MessagesStored(Event):
    """Everything that the run has streamed so far is persisted."""

    last_message_id: int


class ThinkingStart(Event):
    """Starts every model call, with or without reasoning text."""


class ThinkingEnd(Event):
    pass


class ThinkingDelta(Event):
    delta: str


class ContentDelta(Event):
    delta: str


class LlmStreamReset(Event):
    """Discard what the current model call has streamed."""


class LlmRetry(Event):
    reason: str = emit_default("")
    attempt: int = emit_default(0)
    max_retries: int = emit_default(0)
    delay_seconds: float = emit_default(0)
    status_code: int | None = None


class ModelNotice(Event):
    """The model rejected part of a request, and answered without that part."""

    message: str
    reason: str


class ProviderState(Event):
    """Opaque data of the current model call, such as signed reasoning. It is stored as metadata."""

    state: dict[str, Any]


class ToolCallStart(Event, rename=None):
    tool_call_id: str
    tool_name: str
    arguments: str | None = None
    extra_content: dict[str, Any] | None = None  # as in `objects.ToolCall`


class ToolCallArgsDelta(Event, rename=None):
    tool_call_id: str
    arguments: str  # cumulative, not a delta


class ToolCallResult(Event, rename=None):
    tool_call_id: str
    result: str
    status: str  # "success" or "error"
    tool_name: str | None = None
    summary: str | None = None


class FileChange(Event, rename=None):
    tool_call_id: str
    path: str
    type: str
    lines_added: int = emit_default(0)
    lines_deleted: int = emit_default(0)
    diff_mode: str | None = None
    before_content: str | None = None
    after_content: str | None = None
    patch_content: str | None = None
    patch_truncated: bool | None = None
    diff_unavailable_reason: str | None = None


class TodoUpdated(Event):
    todos: list[Todo]


class ContextWindow(Event):
    estimated: int
    actual: int  # 0 if the provider reported no usage
    limit: int | None = None  # the window, if the model's server reports it


class MessageEnd(Event, rename=None):
    prompt_tokens: int = emit_default(0)
    completion_tokens: int = emit_default(0)
    total_tokens: int = emit_default(0)


class CompactionStart(Event):
    type: str = emit_default("session")
    message_count: int = emit_default(0)
    estimated_tokens: int = emit_default(0)


class CompactionEnd(Event):
    type: str = emit_default("session")
    summary_tokens: int = emit_default(0)
    saved_tokens: int = emit_default(0)
    duration_ms: int = emit_default(0)


class QuestionOption(WireStruct):
    label: str
    description: str = emit_default("")


class Question(WireStruct):
    question: str
    options: list[QuestionOption]
    header: str = emit_default("")
    multi_select: bool = emit_default(False)


class AskUserQuestions(Event):
    request_id: str
    questions: list[Question]


class AskUserQuestionsCancelled(Event):
    """The request is closed. Also sent when it has been answered."""

    request_id: str


class ToolExecute(Event):
    request_id: str
    tool_name: str
    arguments: str
    workspace: str | None = None
    need_approval: bool = emit_default(False)
    danger_reason: str | None = None
    can_defer: bool = False  # this server accepts `tool_deferred`
    round_id: str | None = None  # see `get_round_id`; a read may lack it


class ToolClaimResult(Event):
    """Whether a deferred call still belongs to this process, and not to another terminal."""

    request_id: str
    granted: bool = emit_default(False)


class SkillSyncRequired(Event):
    sync_id: str | None = None


class McpSyncRequired(Event):
    sync_id: str | None = None


class Error(Event):
    message: str
    code: str | None = None
    reason: str | None = None
    client_request_id: str | None = None


class Frame(WireStruct):
    session_id: int | None
    event: Event
    seq: int | None = None  # 1, 2, 3 … within the event's `execution_id`

    def encode(self) -> str:
        frame = _WireFrame(_TYPE_NAMES[type(self.event)], self.session_id, self.event, self.seq)
        return encode_json(frame).decode()


class _WireFrame[T](WireStruct):
    type: str
    session_id: int | None = emit_default(None)
    data: T | None = None
    seq: int | None = None


_IncomingFrame = _WireFrame[dict[str, Any]]
_TYPE_NAMES = {cls: to_snake_case(cls.__name__) for cls in Event.__subclasses__()}
_EVENT_CLASSES = {name: cls for cls, name in _TYPE_NAMES.items()}


def decode_frame(raw: bytes | str) -> Frame | None:
    """Return None for an unknown `type`. Raise `msgspec.DecodeError` for a malformed frame."""
    frame = decode_json(raw, _IncomingFrame)
    if (event_class := _EVENT_CLASSES.get(frame.type)) is None:
        return None
    fields = {name: value for name, value in (frame.data or {}).items() if value is not None}
    return Frame(frame.session_id, msgspec.convert(fields, event_class), frame.seq)
