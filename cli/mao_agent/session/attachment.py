"""All client state of one live session, in the foreground or the background."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from mao_agent.config.state import get_device_id
from mao_agent.errors import CliError
from mao_agent.local.instructions import read_agents_md
from mao_agent.output.attachments import Attachment
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.session import updates
from mao_agent.session.channel import SessionChannel
from mao_agent.session.transport import Transport
from mao_protocol import events
from mao_protocol.objects import DEFAULT_CONTEXT_WINDOW, ChildSession, Message, Model, Session
from mao_protocol.phases import TERMINAL_PHASES, Phase
from mao_protocol.transcript import PromptText, RunEnded, Transcript, TranscriptItem
from mao_protocol.view import SessionView
lazy from mao_agent.config.worktrees import is_workspace_within
lazy from mao_agent.local.checkpoints.store import get_owner
lazy from mao_agent.local.executor import ToolExecutor

# The only updates of a background session that are shown, and only in a related session.
_BACKGROUND_UPDATES = updates.Notice | updates.SideTaskEnded | updates.SideTaskWaiting


class SessionObserver(Protocol):
    foreground: AttachedSession
    ui: updates.UserInterface

    def handle_event(self, attached: AttachedSession, event: events.Event) -> None: ...
    def handle_view_change(self, attached: AttachedSession) -> None: ...
    def list_subagents(self, parent_id: int) -> list[AttachedSession]: ...


@dataclass
class Draft:
    """Input that the user has not submitted."""

    text: str = ""
    restored_text: str = ""  # the prefix of `text` that came from returned messages
    images: list[str] = field(default_factory=list)
    command_outputs: list[Attachment] = field(default_factory=list)
    # Text that returns to the input box when the session is next in the foreground.
    suspended: list[updates.MessagesReturned] = field(default_factory=list)

    @property
    def suspended_texts(self) -> list[str]:
        return [message.text for update in self.suspended for message in update.messages]

    def suspend_text(self, text: str) -> None:
        if text:
            self.suspended.append(updates.MessagesReturned([updates.PendingMessage(text)]))

    def take_typeahead(self) -> str:
        """Remove and return the text typed during a switch. Returned messages are suspended."""
        prefix = self.restored_text if self.text.startswith(self.restored_text) else ""
        typeahead = self.text.removeprefix(f"{prefix}\n" if prefix else "")
        self.suspend_text(prefix)
        self.text = self.restored_text = ""
        return "" if typeahead == prefix else typeahead


class AttachedSession:
    def __init__(self, session: Session, transport: Transport, observer: SessionObserver) -> None:
        self._catalog, self._observer = transport.catalog, observer
        self.id, self.session = session.id, session  # `view` has the current title and phase
        self.root_id = session.parent_session_id or session.id  # the topmost known ancestor
        self.channel = SessionChannel(session, transport, self)
        self.mode = session.execution_mode
        self.workspace: Path | None = None  # the root that `session.workspace` must be inside
        self.executor: ToolExecutor | None = None
        self._rest = transport.rest
        self.is_worktree_requested = False  # the first message creates one
        self.is_running_tools = False  # `executor` serves the live run
        self.run_started_at: float | None = None  # monotonic; when the live run was first seen
        self.draft = Draft()
        self.reset_display([])

    @property
    def is_stored(self) -> bool:
        """False until the first message of a new session."""
        return self.id != 0

    @property
    def is_foreground(self) -> bool:
        return self._observer.foreground is self

    @property
    def is_visible(self) -> bool:
        """True for the foreground session and its relatives, whose prompts and notices show."""
        return self.root_id == self._observer.foreground.root_id

    @property
    def view(self) -> SessionView:
        return self.channel.view

    @property
    def model(self) -> Model | None:
        return self._catalog.get_model(self.channel.model_id)

    @property
    def model_name(self) -> str:
        return model.name if (model := self.model) else self.session.model_name or ""

    @property
    def context_window(self) -> int:
        configured_tokens = self.model and self.model.context_window_tokens
        return self.view.context_window or configured_tokens or DEFAULT_CONTEXT_WINDOW

    @property
    def context_percent(self) -> int | None:
        tokens = self.view.context_tokens
        return round(100 * tokens / self.context_window) if tokens else None

    @property
    def checkpoint_owner(self) -> str:
        return get_owner(self._rest.server.identity, self.id)

    def find_tool_directory(self) -> Path | None:
        """Return the resolved workspace of this session's tools, if they run in this process."""
        path = self.session.workspace
        is_usable = (
            self.executor and self.workspace and is_workspace_within(path or "", self.workspace)
        )
        return Path(path).resolve() if path and is_usable else None

    def reset_display(self, recap: Sequence[Message]) -> None:
        """Discard the state that is maintained only while the session is in the foreground."""
        self._transcript = Transcript(self.view.run)
        self.side_tasks: dict[int, ChildSession] = {}
        self.last_reply = find_last_reply(recap)

    def read_instructions(self) -> str | None:
        """Return the AGENTS.md text that is sent with a LOCAL session's message."""
        if not (self.executor and self.workspace and self.session.workspace):
            return None
        return read_agents_md(Path(self.session.workspace), self.workspace)

    def stop_tools(self) -> None:
        self.is_running_tools = False
        if self.executor:
            self.executor.cancel_calls(self.id)
            for subagent in self._observer.list_subagents(self.id):
                subagent.stop_tools()

    def show_update(self, update: updates.Update | TranscriptItem) -> None:
        if isinstance(update, updates.MessagesMissed):
            self.last_reply = find_last_reply(update.messages) or self.last_reply
        elif isinstance(update, updates.HistoryRewound):
            self.last_reply = find_last_reply(update.messages)
        elif isinstance(update, RunEnded):
            self.last_reply = update.run.answer_text or self.last_reply
        if self.is_foreground or (isinstance(update, _BACKGROUND_UPDATES) and self.is_visible):
            self._observer.ui.show_update(self.id, update)
        elif isinstance(update, updates.MessagesReturned):
            self.draft.suspended.append(update)

    def restore_draft(self) -> None:
        suspended, self.draft.suspended = self.draft.suspended, []
        for update in suspended:
            self.show_update(update)

    def show_transcript(self, is_prompt_shown: bool) -> None:
        """Show the items of the latest run that have not been shown yet."""
        items = self._transcript.read_items(self.view.run)
        for item in items:
            if not (is_prompt_shown and isinstance(item, PromptText)):
                self.show_update(item)
        if not items:
            self.show_update(updates.StatusChanged())

    def handle_event(self, event: events.Event) -> None:
        self._observer.handle_event(self, event)

    def handle_view_change(self, was_owned: bool, has_ended: bool) -> None:
        view, session_type = self.view, self.session.session_type
        if has_ended:
            self.stop_tools()
        previous_start = None if has_ended else self.run_started_at
        self.run_started_at = (previous_start or time.monotonic()) if view.live_run else None
        if self.is_foreground:
            self.show_transcript(is_prompt_shown=was_owned)
        elif has_ended and was_owned and session_type == "SIDE_TASK":
            self.show_update(updates.SideTaskEnded(view.title, view.phase))
        elif has_ended and was_owned and session_type == "NORMAL":
            text = _("The run in session #{id} has ended: {phase}.", id=self.id, phase=view.phase)
            self.show_update(updates.Notice(text))
        self._observer.handle_view_change(self)

    def update_side_tasks(self, frame: events.Frame) -> None:
        event, task = frame.event, self.side_tasks.get(frame.session_id or 0)
        if isinstance(event, events.SideSessionCreated) and frame.session_id == self.id:
            task = ChildSession(event.side_session_id, event.title, Phase.RUNNING, self.id)
            self.side_tasks.setdefault(task.id, task)
        elif task and isinstance(event, events.SessionTitleUpdated):
            task.title = event.title
        elif task and isinstance(event, events.SessionListUpdate | events.SessionStatus):
            task.phase, task.unread = event.phase, event.phase in TERMINAL_PHASES
            task.is_merged &= event.phase in TERMINAL_PHASES  # a run replaces the answer
        else:
            return
        self.show_update(updates.StatusChanged())


def is_on_other_device(session: Session) -> bool:
    target_id = session.execution_mode == "LOCAL" and session.target_device_id
    return bool(target_id) and target_id != get_device_id()


def check_device(session: Session) -> None:
    if is_on_other_device(session):
        text = _(
            "This session works on {device}, so it can only be watched here. "
            "Take it over with mao-agent resume {id} when it is idle.",
            device=get_device_name(session),
            id=session.id,
        )
        raise CliError(text)


def get_device_name(session: Session) -> str:
    return sanitize_line(session.target_device_name or session.target_device_id or "")


def find_last_reply(messages: Sequence[Message]) -> str:
    return next((m.content for m in reversed(messages) if m.role == "ASSISTANT" and m.content), "")
