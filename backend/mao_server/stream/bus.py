"""Inter-node notices over NOTIFY. Delivery is best effort, so critical state is polled too."""

import secrets
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from mao_server.background import BackgroundTask
from mao_server.db.connector import Connection
from mao_server.db.engine import DB
from mao_server.db.statement import Statement

_CHANNEL = "mao"
_DEBOUNCE_SECONDS = 0.01
_CHUNK_CHARS = 1980  # up to four bytes each; the NOTIFY payload limit is 8,000 bytes
_NOTIFY = Statement(
    f"SELECT pg_notify('{_CHANNEL}', payload) FROM unnest($payloads::text[]) payload"
)


class Notice(msgspec.Struct, array_like=True):
    """Tags are explicit, since nodes of different versions exchange them."""


class LogAppended(Notice, tag="Logged"):
    """The event logs of these sessions have grown."""

    session_ids: list[int]


class UserNotice(Notice, tag="ToUser"):
    user_id: int
    frame: str


class SubscriberNotice(Notice, tag="ToSubscribers"):
    session_id: int
    frame: str


class InboxChanged(Notice, tag="InboxChanged"):
    """For changes that no `UserNotice` reports."""

    user_id: int


class RowsChanged(Notice, tag="RowsChanged"):
    """A cancel, a tool request or an answer was written for another node."""


_ENCODER = msgspec.json.Encoder()
_DECODER = msgspec.json.Decoder(
    LogAppended | UserNotice | SubscriberNotice | InboxChanged | RowsChanged
)


class Bus:
    def __init__(self, on_notice: Callable[[Notice], None]) -> None:
        self._on_notice = on_notice
        self._node_id = secrets.token_hex(8)
        self._pending_notices: list[Notice] = []
        self._chunks: list[str] = []
        self.flush_task = BackgroundTask(self.flush_notices)

    def publish_notice(self, notice: Notice) -> None:
        """Queue `notice` for the other nodes. Not transactional, so call it after commit."""
        self._pending_notices.append(notice)
        self.flush_task.schedule_run(0 if isinstance(notice, RowsChanged) else _DEBOUNCE_SECONDS)

    async def flush_notices(self) -> None:
        """Send the queue as chunked JSON lines. One transaction's chunks arrive contiguously."""
        notices, self._pending_notices = self._pending_notices, []
        text = _ENCODER.encode_lines(notices).decode()
        if offsets := range(0, len(text), _CHUNK_CHARS):
            payloads = [
                f"{self._node_id} {offsets[-1] - offset} {text[offset : offset + _CHUNK_CHARS]}"
                for offset in offsets
            ]
            await _NOTIFY.fetch_rows(payloads=payloads)

    async def listen_for_notices(self) -> None:
        """Listen on the connection that probes the primary, which saves a connection."""
        await DB.connector.watch_primary(self._add_listener)

    async def _add_listener(self, connection: Connection) -> None:
        self._chunks.clear()
        await connection.add_listener(_CHANNEL, self._receive_chunk)

    def _receive_chunk(self, connection: Any, pid: int, channel: str, payload: object) -> None:
        node_id, remaining_chars, chunk = str(payload).split(" ", 2)
        if node_id == self._node_id:
            return
        self._chunks.append(chunk)
        if remaining_chars == "0":
            lines, self._chunks = "".join(self._chunks).split("\n"), []
            for line in lines[:-1]:
                with suppress(msgspec.DecodeError):  # a notice type from a newer version
                    self._on_notice(_DECODER.decode(line))
