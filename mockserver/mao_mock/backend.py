"""The interface between `MockServer` and a simulation, a recorder or a replayer."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

import msgspec

from mao_mock.journal import JournalEntry, Kind
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Envelope
from mao_protocol.wire import encode_json


class MockConfigError(Exception):
    """An invalid file, address or option."""


class HttpRequest(msgspec.Struct):
    entry: JournalEntry
    target: str  # raw path and query string
    headers: Mapping[str, str]
    content: bytes

    @property
    def bearer_token(self) -> str:
        return self.headers.get("Authorization", "").rpartition(" ")[2]


class HttpResponse(msgspec.Struct):
    status: int
    content: bytes
    content_type: str = "application/json"

    @classmethod
    def from_data(cls, data: object) -> HttpResponse:
        return cls(200, encode_json(Envelope(0, timestamp=int(time.time() * 1000), data=data)))

    @classmethod
    def from_error(cls, reason: ErrorReason, message: str, status: int = 0) -> HttpResponse:
        body: Envelope[None] = Envelope(reason.code, message, int(time.time() * 1000), None, reason)
        return cls(status or reason.http_status, encode_json(body))

    def to_entry(self, ref: int) -> JournalEntry:
        return JournalEntry.from_payload("response", self.content, ref=ref, status=self.status)


class SocketConnection:
    """A client's WebSocket. Sending never blocks, so a backend's frames keep their order."""

    def __init__(self, handshake: HttpRequest) -> None:
        self.handshake, self.ref = handshake, handshake.entry.ref
        self.inbox: asyncio.Queue[str | None] = asyncio.Queue()
        self.outbox: asyncio.Queue[str | int] = asyncio.Queue()

    async def receive_frames(self) -> AsyncIterator[str]:
        while (text := await self.inbox.get()) is not None:
            yield text

    def build_entry(self, kind: Kind, text: str) -> JournalEntry:
        return JournalEntry.from_payload(kind, text, ref=self.ref)

    def send_text(self, text: str) -> None:
        self.outbox.put_nowait(text)

    def close(self, code: int) -> None:
        self.outbox.put_nowait(code)


class GateRegistry:
    """Named synchronization points that block until a test releases them."""

    def __init__(self, append_entry: Callable[[JournalEntry], None]) -> None:
        self._append_entry = append_entry
        self._events: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)

    async def wait_for_release(self, name: str) -> None:
        if not self._events[name].is_set():
            self._append_entry(JournalEntry("hold", gate=name))
            await self._events[name].wait()

    def release_gate(self, name: str) -> None:
        self._append_entry(JournalEntry("release", gate=name))
        self._events[name].set()

    def close_gate(self, name: str) -> None:
        self._events[name].clear()

    def reset_gates(self) -> None:
        """Wake every waiter, and leave every gate closed."""
        for event in self._events.values():
            event.set()
        self._events.clear()


class Backend:
    def __init__(self, on_mismatch: Callable[[str], object] | None = None) -> None:
        self._on_mismatch = on_mismatch
        self._mismatches: dict[str, None] = {}  # an ordered set, because clients retry
        self._has_mismatch = asyncio.Event()

    @asynccontextmanager
    async def run_lifespan(self, gates: GateRegistry) -> AsyncIterator[None]:
        yield

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        raise NotImplementedError

    async def handle_connection(self, connection: SocketConnection) -> None:
        """Serve `connection` until the client's frames end."""
        raise NotImplementedError

    def handle_gate_release(self, gate: str) -> None:
        """Called just before `gate` is released."""

    def reset_state(self, gates: GateRegistry) -> None:
        """Return to the state at startup."""
        self._mismatches.clear()
        self._has_mismatch.clear()

    def report_mismatch(self, mismatch: str) -> None:
        if mismatch not in self._mismatches:
            self._mismatches[mismatch] = None
            self._has_mismatch.set()
            if self._on_mismatch:
                self._on_mismatch(mismatch)

    async def wait_for_mismatch(self) -> None:
        await self._has_mismatch.wait()

    def get_mismatches(self) -> list[str]:
        """Return the failures that no later traffic can resolve, oldest first."""
        return list(self._mismatches)

    def get_problems(self) -> list[str]:
        """Return the mismatches, and the expected requests that have not arrived."""
        return self.get_mismatches()
