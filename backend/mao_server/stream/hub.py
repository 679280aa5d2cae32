"""This node's connections, and each one's position in the event logs that it follows.

A frame is sent only if it is at the connection's next position, so a frame that arrives
both from a local run and from the log is delivered exactly once.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from mao_server.background import BackgroundTask
from mao_server.stream import event_log
from mao_server.stream.connection import ClientConnection, CloseStatus
from mao_server.stream.event_log import Batch


@dataclass
class _Follower:
    position: int
    is_subscriber: bool  # False for a sender, which follows only the run that it started


class Hub:
    def __init__(self) -> None:
        self._clients: dict[int, set[ClientConnection]] = defaultdict(set)
        self._followers: dict[int, dict[ClientConnection, _Follower]] = defaultdict(dict)
        self._lagging_ids: set[int] = set()
        # Per session with a run on this node: returns the frames sent but not yet logged.
        self.unlogged_batch_getters: dict[int, Callable[[], Batch]] = {}
        self.catch_up_task = BackgroundTask(self._read_logs)

    @property
    def client_count(self) -> int:
        return sum(map(len, self._clients.values()))

    def iter_clients(self) -> Iterator[ClientConnection]:
        return (client for clients in self._clients.values() for client in clients)

    def get_user_clients(self, user_id: int) -> Iterable[ClientConnection]:
        return self._clients.get(user_id, ())

    def get_followers(self, session_id: int) -> Iterable[ClientConnection]:
        return self._followers.get(session_id, ())

    def add_client(self, client: ClientConnection) -> None:
        self._clients[client.user_id].add(client)

    def remove_client(self, client: ClientConnection) -> None:
        for session_id in list(client.session_ids):
            self.remove_follower(client, session_id)
        self._clients[client.user_id].discard(client)
        if not self._clients[client.user_id]:
            del self._clients[client.user_id]

    def add_follower(
        self, client: ClientConnection, session_id: int, position: int, is_subscriber: bool
    ) -> None:
        if client.close_status.done() or (not is_subscriber and session_id in client.session_ids):
            return
        self._followers[session_id][client] = _Follower(position, is_subscriber)
        client.session_ids.add(session_id)
        if is_subscriber:
            self._schedule_catch_up(session_id)  # the log may have grown since `position` was read

    def remove_follower(self, client: ClientConnection, session_id: int) -> None:
        if session_id in client.session_ids:
            client.session_ids.remove(session_id)
            del self._followers[session_id][client]
            if not self._followers[session_id]:
                del self._followers[session_id]

    def remove_senders(self, session_id: int, position: int) -> None:
        for client, follower in list(self._followers.get(session_id, {}).items()):
            if not follower.is_subscriber and follower.position >= position:
                self.remove_follower(client, session_id)

    def resync_followers(self, session_id: int) -> None:
        """Close the followers, which have received frames that will never be logged."""
        for client in self.get_followers(session_id):
            client.close(CloseStatus.RESYNC)

    def deliver_batch(self, session_id: int, batch: Batch) -> None:
        if self._send_batch(session_id, batch):
            self._schedule_catch_up(session_id)

    def _send_batch(self, session_id: int, batch: Batch) -> list[ClientConnection]:
        """Send each follower its unsent frames of `batch`. Return those with a gap before it."""
        lagging_clients = []
        for client, follower in self._followers.get(session_id, {}).items():
            if batch.first_position > follower.position + 1:
                lagging_clients.append(client)
                continue
            for frame in batch.get_frames_after(follower.position):
                client.send_frame(frame)
                follower.position += 1
        return lagging_clients

    def _schedule_catch_up(self, session_id: int) -> None:
        self._lagging_ids.add(session_id)
        self.catch_up_task.schedule_run()

    def schedule_log_read(self, session_ids: Iterable[int] | None = None) -> None:
        """Schedule a log read for `session_ids`, by default for all followed sessions."""
        for session_id in self._followers if session_ids is None else session_ids:
            if session_id in self._followers and session_id not in self.unlogged_batch_getters:
                self._schedule_catch_up(session_id)

    async def _read_logs(self) -> None:
        start_positions = {
            session_id: min(follower.position for follower in followers.values())
            for session_id in self._lagging_ids
            if (followers := self._followers.get(session_id))
        }
        self._lagging_ids.clear()
        if not start_positions:
            return
        try:
            batches = await event_log.read_batches(start_positions)
        except Exception:
            self._lagging_ids.update(start_positions)
            raise
        for session_id, start_position in start_positions.items():
            for batch in batches[session_id]:
                for client in self._send_batch(session_id, batch):
                    # The missing frames were in the requested range, so they have been pruned.
                    if self._followers[session_id][client].position >= start_position:
                        client.close(CloseStatus.RESYNC)
            if get_batch := self.unlogged_batch_getters.get(session_id):
                self.deliver_batch(session_id, get_batch())
