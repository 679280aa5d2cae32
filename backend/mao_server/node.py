"""One server process: its sockets, its runs and its background work."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import aiohttp

from mao_server.accounts.tokens import fetch_active_login_ids
from mao_server.background import BackgroundTask, spawn_task
from mao_server.catalog.queries import log_missing_keys
from mao_server.db.engine import DatabaseUnavailableError
from mao_server.db.indexes import merge_pending_entries
from mao_server.providers.sse import create_http_session
from mao_server.runs.runner import Runner
from mao_server.sessions.deletion import purge_expired_sessions
from mao_server.sessions.idempotency import delete_expired_keys
from mao_server.sessions.notifier import SessionNotifier
from mao_server.stream import bus, event_log
from mao_server.stream.connection import CloseStatus
from mao_server.stream.hub import Hub


class Node:
    def __init__(self, http_session: aiohttp.ClientSession) -> None:
        self.is_draining = False
        self.hub = Hub()
        self.bus = bus.Bus(self._handle_notice)
        self.notifier = SessionNotifier(self.hub, self.bus)
        self.runner = Runner(self.hub, self.bus, self.notifier, http_session)
        self.broker = self.runner.broker
        self.index_merger = BackgroundTask(merge_pending_entries, interval_seconds=60)
        self.background_tasks = [
            *(self.hub.catch_up_task, self.bus.flush_task, self.notifier.tree_status_task),
            *(self.notifier.inbox.sender, self.notifier.inbox.poller),
            *(self.runner.flusher, self.runner.heartbeat, self.runner.reaper),
            *(self.broker.dispatcher, self.broker.poller, self.index_merger),
            BackgroundTask(self._check_sockets, interval_seconds=1),
            BackgroundTask(_delete_expired_data, interval_seconds=60),
        ]

    def _handle_notice(self, notice: bus.Notice) -> None:
        match notice:
            case bus.LogAppended():
                self.hub.schedule_log_read(notice.session_ids)
            case bus.UserNotice() | bus.SubscriberNotice():
                self.notifier.deliver_notice(notice)
            case bus.InboxChanged():
                self.notifier.inbox.schedule_update(notice.user_id)
            case bus.RowsChanged():
                for task in self.runner.heartbeat, self.broker.dispatcher, self.broker.poller:
                    task.schedule_run()

    async def _check_sockets(self) -> None:
        """Poll the event logs in case a notice was lost, and close sockets with revoked logins."""
        self.hub.schedule_log_read()
        if clients := list(self.hub.iter_clients()):
            active_ids = await fetch_active_login_ids({client.login_id for client in clients})
            for client in clients:
                if client.login_id not in active_ids:
                    client.close(CloseStatus.UNAUTHENTICATED)


async def _delete_expired_data() -> None:
    await event_log.PRUNE_BATCHES.fetch_rows()
    await delete_expired_keys()
    while await purge_expired_sessions():
        pass


@asynccontextmanager
async def open_node(drain_seconds: float) -> AsyncIterator[Node]:
    async with create_http_session() as http_session:
        await log_missing_keys()
        node = Node(http_session)
        tasks = [spawn_task(node.bus.listen_for_notices())]
        tasks += (spawn_task(task.run_loop()) for task in node.background_tasks)
        try:
            yield node
        finally:
            node.is_draining = True
            await node.runner.drain_runs(drain_seconds)
            with suppress(DatabaseUnavailableError):
                await node.bus.flush_notices()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks, timeout=1)
