"""The sessions that wait, are unread or run: the server's list, corrected by this process."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from mao_agent.client import listing
from mao_agent.client.threads import run_in_thread
from mao_agent.session.attachment import AttachedSession
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.transport import Transport
from mao_protocol import events, limits, objects
from mao_protocol.commands import SubscribeInbox
from mao_protocol.inbox import InboxState, get_inbox_state, get_recency_key
from mao_protocol.objects import Session
from mao_protocol.phases import TERMINAL_PHASES


class InboxItem(NamedTuple):
    session: Session
    state: InboxState
    is_remote: bool  # the state is not that of a run or prompt of this process


class Inbox:
    """A server without `subscribe_inbox` reports only phases; `fetch_rows` adds the other rows."""

    def __init__(
        self, registry: SessionRegistry, transport: Transport, on_change: Callable[[], None]
    ) -> None:
        self._registry, self._transport, self._on_change = registry, transport, on_change
        self._rows: dict[int, Session] = {}
        self.has_more = False  # older unread sessions were omitted
        self.out_of_scope_count = 0  # sessions of another mode or workspace
        registry.frame_listeners.add(self._handle_frame)

    @property
    def is_pushed(self) -> bool:
        return self._transport.socket.has_inbox

    def get_local_states(self) -> dict[AttachedSession, InboxState]:
        """Return the states of this process's runs and prompts. A subagent counts as its parent."""
        sessions, states = self._registry.sessions, dict[AttachedSession, InboxState]()
        for attached in sessions.values():
            if state := self._get_local_state(attached):
                is_subagent = attached.session.session_type == "SUBAGENT"
                owner_id = attached.session.parent_session_id if is_subagent else attached.id
                if owner := sessions.get(owner_id or 0):
                    states[owner] = min(state, states.get(owner, state))
        return states

    def get_foreground_item(self) -> InboxItem | None:
        attached = self._registry.foreground
        if state := self.get_local_states().get(attached):
            return InboxItem(attached.session, state, is_remote=False)
        row = replace(self._rows.get(attached.id, attached.session), phase=attached.view.phase)
        state = get_inbox_state(row) if attached.view.live_run else None
        return InboxItem(row, state, is_remote=True) if state else None

    def list_items(self) -> list[InboxItem]:
        """Return the items in order, without the foreground session."""
        foreground_id = self._registry.foreground.id
        if row := self._rows.get(foreground_id):
            row.unread = False  # the server is told when the session is left
        items = {
            row.id: InboxItem(row, state, is_remote=True)
            for row in self._rows.values()
            if (state := get_inbox_state(row))
        }
        for attached, state in self.get_local_states().items():
            row = self._rows.get(attached.id) or _build_row(attached)
            items[attached.id] = InboxItem(row, state, is_remote=False)
        items.pop(foreground_id, None)
        return sorted(items.values(), key=lambda item: (item.state, get_recency_key(item.session)))

    async def fetch_rows(self) -> None:
        rest = self._transport.rest
        inbox = await run_in_thread(listing.list_inbox, rest, limits.INBOX_UNREAD)
        if not self.is_pushed:  # Mao lists no side tasks
            inbox.items[:0] = (row for row in self._rows.values() if row.parent_session_id)
        self._replace_rows(inbox)
        self._on_change()

    async def mark_read(self, session: Session) -> None:
        await run_in_thread(self._transport.rest.mark_session_read, session.id)
        self._rows.get(session.id, session).unread = False

    def _get_local_state(self, attached: AttachedSession) -> InboxState | None:
        if attached in self._registry.requests.sessions_awaiting_approval:
            return InboxState.APPROVAL
        if attached.view.questions and (attached.channel.is_owned or attached.is_foreground):
            return InboxState.QUESTION
        if attached.channel.is_busy:
            return InboxState.RUNNING
        has_send_error = any(update.error for update in attached.draft.suspended)
        return InboxState.UNREAD if has_send_error else None

    def _replace_rows(self, inbox: objects.Inbox) -> None:
        mode, workspace = self._registry.foreground.mode, self._registry.foreground.workspace
        rows = [row for row in inbox.items if listing.is_in_scope(row, mode, workspace)]
        self._rows = {row.id: row for row in rows}
        self.has_more, self.out_of_scope_count = inbox.has_more, len(inbox.items) - len(rows)

    def _handle_frame(self, frame: events.Frame) -> None:
        session_id = frame.session_id or 0
        match frame.event:
            case events.Connected(inbox=True):
                self._transport.socket.send_command(SubscribeInbox())
            case events.InboxSnapshot(inbox):
                self._replace_rows(inbox)
            case events.SessionStatus(phase) | events.SessionListUpdate(phase):
                attached = self._registry.sessions.get(session_id)
                if attached and attached.session.session_type != "SUBAGENT":
                    self._rows.setdefault(session_id, _build_row(attached))
                if row := self._rows.get(session_id):
                    row.phase, row.running = phase, False
                    # A subagent may still wait. If not, the next snapshot corrects the count.
                    if phase in TERMINAL_PHASES or not self.is_pushed:
                        row.pending_approval_count = 0
                    is_foreground = attached and attached.is_foreground
                    row.unread = phase in TERMINAL_PHASES and not is_foreground
            case events.SessionTitleUpdated(title) if session_id in self._rows:
                self._rows[session_id].title = title
            case events.AskUserQuestions() | events.AskUserQuestionsCancelled():
                pass
            case _:
                return
        self._on_change()


def _build_row(attached: AttachedSession) -> Session:
    return replace(attached.session, title=attached.view.title)
