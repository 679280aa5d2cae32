"""Which sessions are in an inbox, and in what order."""

from collections.abc import Iterable
from enum import IntEnum, auto

from mao_protocol.objects import ChildSession, Inbox, SearchHit, Session
from mao_protocol.phases import BUSY_PHASES, Phase


class InboxState(IntEnum):
    """In the order of the inbox."""

    APPROVAL = auto()
    QUESTION = auto()
    UNREAD = auto()
    RUNNING = auto()


def get_inbox_state(row: Session | ChildSession | SearchHit) -> InboxState | None:
    if isinstance(row, SearchHit):
        row = Session(phase=row.phase)
    if not (row.phase in BUSY_PHASES or (isinstance(row, Session) and row.running)):
        return InboxState.UNREAD if row.unread else None
    if row.phase is Phase.WAITING_APPROVAL or row.pending_approval_count:
        return InboxState.APPROVAL
    return InboxState.QUESTION if row.pending_question_count else InboxState.RUNNING


def build_inbox(sessions: Iterable[Session], unread_limit: int | None = None) -> Inbox:
    """Filter and sort `sessions`. A subagent's pending requests are added to its parent's."""
    by_id = {session.id: session for session in sessions}
    items = []
    for session in by_id.values():
        if session.session_type != "SUBAGENT":
            items += [session] if get_inbox_state(session) else []
        elif parent := by_id.get(session.parent_session_id or 0):
            parent.pending_approval_count += session.pending_approval_count
            parent.pending_question_count += session.pending_question_count
    items.sort(key=lambda item: (get_inbox_state(item), get_recency_key(item)))
    unread_ids = [item.id for item in items if get_inbox_state(item) is InboxState.UNREAD]
    omitted_ids = set(unread_ids[unread_limit:] if unread_limit else ())
    return Inbox([item for item in items if item.id not in omitted_ids], bool(omitted_ids))


def get_recency_key(session: Session) -> tuple[float, int]:
    """Return a sort key that puts the newest session first."""
    return -session.updated_at.timestamp() if session.updated_at else 0, -session.id
