"""Routes tool requests and their answers. Requests are rows, so any node can serve them."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime

from mao_protocol.events import Frame, ToolClaimResult
from mao_server.background import BackgroundTask
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.runs.leases import HEARTBEAT_SECONDS, DatabaseUptime
from mao_server.runs.tables import IS_UNSTARTED
from mao_server.sessions.locking import require_session
from mao_server.stream.bus import Bus, RowsChanged
from mao_server.stream.connection import ClientConnection
from mao_server.stream.hub import Hub

DISCONNECT_TIMEOUT_SECONDS = 15
_SENDER_PRIORITY_SECONDS = 2

_STATE_COLUMNS = f"""
    request_id, process, deferred, decided, answer, seen_at,
    NOT {IS_UNSTARTED} AND seen_at < now() - interval '{DISCONNECT_TIMEOUT_SECONDS} s' AS is_stale
"""
# An answer for a run on this node waits for no disk flush: the run's next commit flushes it.
_STORE_ANSWER = Statement(f"""
    UPDATE request SET decided = true, answer = $answer
    WHERE request_id = $request AND session = $session AND owner = $owner
        AND answer IS NULL AND (frame IS NULL) = $is_question
    RETURNING {_STATE_COLUMNS},
        CASE WHEN $is_local THEN set_config('synchronous_commit', 'off', true) END
""")
_FIND_STATES = Statement(f"SELECT {_STATE_COLUMNS} FROM request WHERE request_id = ANY($requests)")
_FIND_OPEN = Statement(f"""
    SELECT request_id, request.session, process, session.target_device_id AS device,
        frame IS NULL AS is_question,
        {IS_UNSTARTED} AND seen_at < now() - interval '{_SENDER_PRIORITY_SECONDS} s' AS is_unclaimed
    FROM request JOIN session ON session.id = request.session
    WHERE answer IS NULL ORDER BY request.id
""")
_MARK_DEFERRED = Statement(f"""
    UPDATE request SET deferred = true
    WHERE request_id = $request AND session = $session AND process = $process AND answer IS NULL
    RETURNING {_STATE_COLUMNS}
""")
_MARK_CLAIMED = Statement(f"""
    UPDATE request SET decided = true, seen_at = now()
    WHERE request_id = $request AND session = $session AND process = $process AND answer IS NULL
    RETURNING {_STATE_COLUMNS}
""")
_MARK_DELIVERED = Statement(f"""
    UPDATE request SET process = $process, delivered = true, seen_at = now(),
        deferred = deferred AND process = $process
    WHERE request_id = $request AND answer IS NULL AND (process = $process OR {IS_UNSTARTED})
    RETURNING frame
""")
_MARK_SEEN = Statement("""
    UPDATE request SET seen_at = now() WHERE id IN (
        SELECT id FROM request WHERE request_id = ANY($requests) FOR NO KEY UPDATE SKIP LOCKED
    )
""")


@dataclass
class PendingRequest:
    """The in-memory state of a request, on the node that waits for its answer."""

    process_id: str | None = None
    is_deferred: bool = False
    is_decided: bool = False
    answer: str | None = None
    is_disconnected: bool = False
    seen_at: datetime | None = None  # when a client that can answer was last connected
    change_event: asyncio.Event = field(default_factory=asyncio.Event)


class RequestBroker:
    def __init__(self, hub: Hub, bus: Bus, uptime: DatabaseUptime) -> None:
        self._hub = hub
        self._bus = bus
        self._uptime = uptime
        self._pending: dict[str, PendingRequest] = {}
        self.dispatcher = BackgroundTask(self._dispatch_requests, HEARTBEAT_SECONDS)
        self.poller = BackgroundTask(self._poll_answers, HEARTBEAT_SECONDS)

    @contextmanager
    def track_request(self, request_id: str) -> Iterator[PendingRequest]:
        self._pending[request_id] = PendingRequest()
        try:
            yield self._pending[request_id]
        finally:
            del self._pending[request_id]

    def find_connection(self, user_id: int, process_id: str | None) -> ClientConnection | None:
        for client in self._hub.get_user_clients(user_id):
            if client.process_id == process_id and not client.close_status.done():
                return client
        return None

    def wake_dispatchers(self) -> None:
        """Wake every dispatcher, because the target process is not connected to this node."""
        self._bus.publish_notice(RowsChanged())
        self.dispatcher.schedule_run()

    async def submit_answer(
        self,
        client: ClientConnection,
        session_id: int,
        request_id: str,
        answer: str | None,
        is_question: bool = False,
    ) -> None:
        """The first answer wins. If `answer` is None, only record the approval decision."""
        row = await _STORE_ANSWER.fetch_row(
            owner=client.user_id,
            session=session_id,
            request=request_id,
            answer=answer,
            is_question=is_question,
            is_local=request_id in self._pending,
        )
        if row is None:
            await require_session(client.user_id, session_id)
        else:
            self._publish_state(row)

    async def defer_request(
        self, client: ClientConnection, session_id: int, request_id: str
    ) -> None:
        """Let another terminal take the request if `client` exits before its user decides."""
        values = {"request": request_id, "session": session_id, "process": client.process_id}
        if row := await _MARK_DEFERRED.fetch_row(**values):
            self._publish_state(row)
        else:
            await require_session(client.user_id, session_id)
            client.send_frame(Frame(session_id, ToolClaimResult(request_id, False)).encode())

    async def claim_request(
        self, client: ClientConnection, session_id: int, request_id: str
    ) -> None:
        """Record the approval and end transfers, unless another process has the request."""
        values = {"request": request_id, "session": session_id, "process": client.process_id}
        if row := await _MARK_CLAIMED.fetch_row(**values):
            self._publish_state(row)
        else:
            await require_session(client.user_id, session_id)
        client.send_frame(Frame(session_id, ToolClaimResult(request_id, row is not None)).encode())

    def _publish_state(self, row: Row) -> None:
        if row["request_id"] in self._pending:
            self._update_pending(row)
        else:
            self._bus.publish_notice(RowsChanged())

    def _update_pending(self, row: Row) -> None:
        pending = self._pending.get(row["request_id"])
        if pending and pending.answer is None:
            pending.process_id = row["process"]
            pending.is_deferred |= row["deferred"]
            pending.is_decided |= row["decided"]
            pending.answer, pending.seen_at = row["answer"], row["seen_at"]
            is_conclusive = self._uptime.seconds > DISCONNECT_TIMEOUT_SECONDS
            pending.is_disconnected = row["is_stale"] and is_conclusive
            pending.change_event.set()

    async def _poll_answers(self) -> None:
        if self._pending:
            for row in await _FIND_STATES.fetch_rows(requests=list(self._pending)):
                self._update_pending(row)

    async def _dispatch_requests(self) -> None:
        """Send open tool requests, and update `seen_at` of the requests that have a client here."""
        clients = list(self._hub.iter_clients())
        tool_clients = [client for client in clients if client.can_run_tools]
        # A process may also have a stale socket. Send to all: it deduplicates requests.
        sockets = defaultdict(list)
        for client in tool_clients:
            sockets[client.process_id].append(client)
        open_rows = await _FIND_OPEN.fetch_rows() if clients else []
        rows = [row for row in open_rows if not row["is_question"]]
        connected_ids = [row["request_id"] for row in rows if row["process"] in sockets] + [
            row["request_id"]
            for row in open_rows
            if row["is_question"] and self._hub.get_followers(row["session"])
        ]
        if connected_ids:
            await _MARK_SEEN.fetch_rows(requests=connected_ids)
        for row in rows:
            for client in sockets.get(row["process"]) or self._find_fallback_clients(row):
                await _deliver_request(client, row["request_id"])
        open_ids = {row["request_id"] for row in rows} | self._pending.keys()
        for client in tool_clients:
            client.sent_request_ids &= open_ids

    def _find_fallback_clients(self, request: Row) -> list[ClientConnection]:
        return [
            client
            for client in self._hub.get_followers(request["session"])
            if request["is_unclaimed"]
            and client.can_run_tools
            and (client.device and client.device.id) == request["device"]
        ]


async def _deliver_request(client: ClientConnection, request_id: str) -> None:
    if request_id not in client.sent_request_ids and (
        frame := await _MARK_DELIVERED.fetch_value(request=request_id, process=client.process_id)
    ):
        client.sent_request_ids.add(request_id)
        client.send_frame(frame)
