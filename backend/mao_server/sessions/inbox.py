"""The inbox: a user's sessions and side tasks that are busy or unread."""

from piccolo.querystring import QueryString

from mao_protocol import events, limits, objects
from mao_protocol.inbox import build_inbox
from mao_server.background import BackgroundTask
from mao_server.db.indexes import IS_STARTED, IS_UNREAD
from mao_server.db.statement import Statement
from mao_server.sessions.queries import build_session, select_sessions
from mao_server.stream.connection import ClientConnection
from mao_server.stream.hub import Hub

_DEBOUNCE_SECONDS = 0.1  # batches changes, and keeps this query off a run's startup path
_POLL_SECONDS = 30  # in case a notice was lost

_SELECT_INBOX = Statement(
    select_sessions().where(
        QueryString(f"""session.id = ANY(ARRAY(
            SELECT id FROM session WHERE owner = $owner AND {IS_STARTED} AND kind <> 'SUBAGENT'
            UNION ALL (
                SELECT id FROM session WHERE owner = $owner AND {IS_UNREAD}
                ORDER BY updated_at DESC, id DESC LIMIT $row_limit
            )
        ))""")
    )
)


async def read_inbox(owner_id: int, unread_limit: int | None) -> objects.Inbox:
    row_limit = unread_limit and unread_limit + 1
    rows = await _SELECT_INBOX.fetch_rows(owner=owner_id, row_limit=row_limit)
    return build_inbox(map(build_session, rows), unread_limit)


class InboxPublisher:
    """Sends whole inboxes from one task, so that a socket never gets an older one last."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._changed_user_ids: set[int] = set()
        self.sender = BackgroundTask(self._send_inboxes)
        self.poller = BackgroundTask(self._schedule_all, _POLL_SECONDS)

    def add_subscriber(self, client: ClientConnection) -> None:
        client.inbox_digest = 0
        self.schedule_update(client.user_id)

    def schedule_update(self, user_id: int) -> None:
        if self._list_subscribers(user_id):
            self._changed_user_ids.add(user_id)
            self.sender.schedule_run(_DEBOUNCE_SECONDS)

    def _list_subscribers(self, user_id: int) -> list[ClientConnection]:
        clients = self._hub.get_user_clients(user_id)
        return [client for client in clients if client.inbox_digest is not None]

    async def _schedule_all(self) -> None:
        for user_id in {client.user_id for client in self._hub.iter_clients()}:
            self.schedule_update(user_id)

    async def _send_inboxes(self) -> None:
        for user_id in list(self._changed_user_ids):
            self._changed_user_ids.remove(user_id)
            try:
                inbox = await read_inbox(user_id, limits.INBOX_UNREAD)
            except Exception:
                self._changed_user_ids.add(user_id)
                raise
            frame = events.Frame(None, events.InboxSnapshot(inbox)).encode()
            for client in self._list_subscribers(user_id):
                if client.inbox_digest != hash(frame):
                    client.inbox_digest = hash(frame)
                    client.send_frame(frame)
