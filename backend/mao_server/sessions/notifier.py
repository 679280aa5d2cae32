"""Events outside the event log. Send them only after commit; delivery is at most once."""

from piccolo.querystring import QueryString

from mao_protocol import events
from mao_protocol.phases import Phase
from mao_server.background import BackgroundTask
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.sessions.inbox import InboxPublisher
from mao_server.sessions.locking import NOT_DELETED
from mao_server.sessions.queries import build_session, select_sessions
from mao_server.sessions.tables import Session
from mao_server.stream.bus import Bus, InboxChanged, SubscriberNotice, UserNotice
from mao_server.stream.hub import Hub

_DEBOUNCE_SECONDS = 0.02  # batches changes, and keeps this query off a run's startup path

_SELECT_TREE_STATUS = Statement(
    select_sessions(Session.owner).where(
        NOT_DELETED,
        QueryString(
            "{} = ANY(ARRAY(SELECT unnest(ancestors || id) FROM session WHERE id = ANY($changed)))",
            Session.id,
        ),
        Session.parent.is_null() | Session.had_children.eq(True),
    )
)


class SessionNotifier:
    def __init__(self, hub: Hub, bus: Bus) -> None:
        self._hub = hub
        self._bus = bus
        self._changed_ids: set[int] = set()
        self.inbox = InboxPublisher(hub)
        self.tree_status_task = BackgroundTask(self._send_tree_status)

    def notify_user(self, user_id: int, session_id: int, event: events.Event) -> None:
        self._send_notice(UserNotice(user_id, events.Frame(session_id, event).encode()))

    def notify_subscribers(self, session_id: int, event: events.Event) -> None:
        self._send_notice(SubscriberNotice(session_id, events.Frame(session_id, event).encode()))

    def _send_notice(self, notice: UserNotice | SubscriberNotice) -> None:
        self.deliver_notice(notice)
        self._bus.publish_notice(notice)

    def deliver_notice(self, notice: UserNotice | SubscriberNotice) -> None:
        if isinstance(notice, UserNotice):
            self.inbox.schedule_update(notice.user_id)
        for client in (
            self._hub.get_user_clients(notice.user_id)
            if isinstance(notice, UserNotice)
            else self._hub.get_followers(notice.session_id)
        ):
            client.send_frame(notice.frame)

    def notify_phase_change(self, session: Row, phase: Phase) -> None:
        if session["kind"] != "SUBAGENT":
            update = events.SessionListUpdate(phase, session["parent"])
            self.notify_user(session["owner"], session["id"], update)
            self.notify_tree_change(session["id"])
        else:
            self.notify_inbox_change(session["owner"])

    def notify_inbox_change(self, user_id: int) -> None:
        self.inbox.schedule_update(user_id)
        self._bus.publish_notice(InboxChanged(user_id))

    def notify_tree_change(self, session_id: int) -> None:
        """Schedule a `SessionTreeStatus` event for `session_id` and each of its ancestors."""
        self._changed_ids.add(session_id)
        self.tree_status_task.schedule_run(_DEBOUNCE_SECONDS)

    async def _send_tree_status(self) -> None:
        session_ids, self._changed_ids = list(self._changed_ids), set()
        try:
            rows = await _SELECT_TREE_STATUS.fetch_rows(changed=session_ids) if session_ids else []
        except Exception:
            self._changed_ids.update(session_ids)
            raise
        for row in rows:
            session = build_session(row)
            tree_status = events.SessionTreeStatus(
                session.tree_pending_approval_count,
                session.tree_pending_question_count,
                session.tree_unread,
                session.tree_running,
                session.tree_failed,
            )
            self.notify_user(row["owner"], session.id, tree_status)
