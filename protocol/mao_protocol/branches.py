"""Request and response bodies of rewind, redo, fork and merge."""

from datetime import datetime
from typing import Annotated
lazy import hashlib

from msgspec import Meta

from mao_protocol import limits
from mao_protocol.bodies import Id
from mao_protocol.objects import Message
from mao_protocol.wire import WireStruct, emit_default, encode_json, parse_json_object

PREVIEW_CHARS = 200

RoundNumber = Annotated[int, Meta(ge=1, le=2**31 - 1)]
LastMessageId = Annotated[int, Meta(ge=0, le=limits.ID_MAX)]  # 0 if there is no message


class Round(WireStruct):
    created_at: datetime  # of its user message; copies of the round keep it
    preview: str  # the first `PREVIEW_CHARS` characters of that message
    message_id: int | None = None  # None in an undone round


class Rewind(WireStruct):
    """The rounds that one rewind removed from the history."""

    id: int
    rounds: list[Round]
    previous_message_count: int  # the messages that the rewind kept
    previous_message_time: datetime | None = None  # `createdAt` of the last of them
    can_redo: bool = emit_default(False)  # the history ends with that message


class RoundList(WireStruct):
    rounds: list[Round]  # round N is at index N - 1
    rewinds: list[Rewind]  # oldest first
    last_message_id: int

    @property
    def next_redo(self) -> Rewind | None:
        return next((rewind for rewind in reversed(self.rewinds) if rewind.can_redo), None)


class RewindRequest(WireStruct):
    round: RoundNumber  # the first round to undo
    last_message_id: LastMessageId | None = None  # a precondition


class RedoRequest(WireStruct):
    rewind_id: Id | None = None  # default: the newest that can be redone


class ForkRequest(WireStruct):
    round: RoundNumber | None = None  # the last round to copy; default: all


class MergeRequest(WireStruct):
    answer_message_id: Id | None = None  # a precondition


class MergePreview(WireStruct):
    parent_session_id: int
    answer_message_id: int
    answer: str
    is_merged: bool = emit_default(False)


class MergeResult(WireStruct):
    parent_session_id: int
    created_at: datetime  # of the user message that starts the merged round


def compute_answer_digest(answer: str, created_at: datetime) -> str:
    """Identify an answer by values that a redo, an export and an import preserve."""
    return hashlib.sha256(f"{created_at.timestamp()} {answer}".encode()).hexdigest()[:32]


def build_merged_round(
    side_task_id: int, title: str, answer: str, created_at: datetime
) -> list[Message]:
    """Return a user message that names the origin, and `answer` as the reply to it."""
    origin = {"sessionId": side_task_id, "answerDigest": compute_answer_digest(answer, created_at)}
    metadata = encode_json({"mergedFrom": origin}).decode()
    return [
        Message("USER", f"[Merged from side task #{side_task_id}] {title}", metadata=metadata),
        Message("ASSISTANT", answer, metadata=metadata),
    ]


def derive_fork_title(title: str) -> str:
    suffix = " (fork)"
    return title.removesuffix(suffix)[: limits.TITLE_CHARS - len(suffix)] + suffix


def is_merge_marker(message: Message) -> bool:
    return "mergedFrom" in (parse_json_object(message.metadata or "") or {})
