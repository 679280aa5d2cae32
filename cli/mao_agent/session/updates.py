"""The interface from the session logic to the REPL or print mode."""

from typing import Literal, Protocol

import msgspec

from mao_agent.errors import CliError
from mao_protocol.commands import Answer
from mao_protocol.events import Question
from mao_protocol.objects import Message, Session
from mao_protocol.phases import Phase
from mao_protocol.transcript import TranscriptItem
lazy from mao_agent.local.approval import Approval, ApprovalAnswer


class PendingMessage(msgspec.Struct, frozen=True):
    """A user message that the server has not stored yet."""

    text: str
    images: tuple[str, ...] = ()


class Update(msgspec.Struct, frozen=True):
    pass


class MessageSent(Update, frozen=True):
    text: str


class MessageQueued(Update, frozen=True):
    text: str


class MessagesReturned(Update, frozen=True):
    """Sending stopped because of `error` (None: a cancel). `messages` were not stored."""

    messages: list[PendingMessage]
    error: CliError | None = None


class MessagesMissed(Update, frozen=True):
    """Messages that other clients added while the connection was down."""

    messages: list[Message]


class HistoryRewound(Update, frozen=True):
    """Rounds that were shown have been undone. The history now ends with `messages`."""

    messages: list[Message]


class SessionOpened(Update, frozen=True):
    session: Session
    recap: list[Message]
    is_running: bool
    is_switch: bool
    omitted_round_count: int | None = 0  # before `recap`; None if there are some, uncounted


class NewSessionOpened(Update, frozen=True):
    running_id: int | None  # the previous session, if its run continues


class Notice(Update, frozen=True):
    text: str
    level: Literal["info", "warn", "error"] = "info"


class SideTaskEnded(Update, frozen=True):
    title: str
    phase: Phase


class SideTaskWaiting(Update, frozen=True):
    title: str


class SideTaskPromoted(Update, frozen=True):
    task_id: int
    new_session_id: int


class Reconnected(Update, frozen=True):
    pass


class StatusChanged(Update, frozen=True):
    """Requests a redraw; there is no text to print."""


class UserInterface(Protocol):
    def show_update(self, session_id: int, update: Update | TranscriptItem, /) -> None:
        """Updates about the connection carry the foreground session's id; 0 if it is unstored."""

    async def ask_questions(
        self, session_id: int, questions: list[Question], /
    ) -> list[Answer] | None: ...

    async def request_approval(self, approval: Approval, /) -> ApprovalAnswer: ...

    async def request_confirmation(self, question: str, detail: str, /) -> bool: ...
