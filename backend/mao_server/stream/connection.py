"""An authenticated connection and its bounded outbox."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import tzinfo
from enum import Enum

from mao_protocol import limits
from mao_protocol.address import AUTH_FAILED_CLOSE_CODE
from mao_protocol.commands import Device
from mao_protocol.events import Event, Frame, ProviderState, decode_frame

MAX_OUTBOX_CHARS = 4 * limits.MIB
IDLE_TIMEOUT_SECONDS = 90
_MAX_FRAME_WEIGHT = MAX_OUTBOX_CHARS // 16  # so that a few large frames cannot overflow the outbox


class CloseStatus(Enum):
    UNAUTHENTICATED = AUTH_FAILED_CLOSE_CODE, "Missing, invalid or revoked token"
    IDLE = 1001, "No input"
    RESYNC = 1012, "Reconnect and resume by cursor"
    OVERFLOW = 1013, "Reading too slowly; reconnect and resume by cursor"


def qualify_process_id(user_id: int, process_id: str) -> str:
    """A client chooses `process_id`, so it is unique only for one user."""
    return f"{user_id}:{process_id}"


def _remove_provider_state(text: str) -> str:
    """Only crash recovery needs `state`. The frame is still sent, so that `seq` has no gap."""
    frame = decode_frame(text)
    assert frame
    frame.event = ProviderState({}, execution_id=frame.event.execution_id)
    return frame.encode()


@dataclass(eq=False)
class ClientConnection:
    user_id: int
    login_id: int
    process_id: str  # stable across reconnects if the client sends `processId`
    device: Device | None
    can_run_tools: bool
    has_url_token: bool
    time_zone: tzinfo | None = None
    inbox_digest: int | None = None  # of the last inbox sent; None unless it is subscribed to
    session_ids: set[int] = field(default_factory=set)
    sent_request_ids: set[str] = field(default_factory=set)
    close_status: asyncio.Future[CloseStatus] = field(default_factory=asyncio.Future)
    _outbox: deque[tuple[str, int]] = field(default_factory=deque)
    _queued_chars: int = 0
    _outbox_ready: asyncio.Event = field(default_factory=asyncio.Event)
    _outbox_drained: asyncio.Event = field(default_factory=asyncio.Event)

    def send_frame(self, text: str, *, is_replay: bool = False) -> None:
        """Queue `text`. Replays bypass the size limit, so each must `wait_until_drained` first."""
        if self._queued_chars > MAX_OUTBOX_CHARS:
            self.close(CloseStatus.OVERFLOW)
        if self.close_status.done():
            return
        if text.startswith('{"type":"provider_state"'):
            text = _remove_provider_state(text)
        size = 0 if is_replay else min(len(text), _MAX_FRAME_WEIGHT)
        self._outbox.append((text, size))
        self._queued_chars += size
        self._outbox_ready.set()

    def send_event(self, session_id: int | None, event: Event) -> None:
        self.send_frame(Frame(session_id, event).encode())

    def close(self, status: CloseStatus) -> None:
        if not self.close_status.done():
            self.close_status.set_result(status)
            self._outbox.clear()
            self._outbox_drained.set()

    async def wait_until_drained(self) -> None:
        if self._outbox:
            self._outbox_drained.clear()
            try:
                async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                    await self._outbox_drained.wait()
            except TimeoutError:
                self.close(CloseStatus.OVERFLOW)

    async def write_outbox(self, write_frame: Callable[[str], Awaitable[None]]) -> None:
        while True:
            await self._outbox_ready.wait()
            while self._outbox:
                text, size = self._outbox.popleft()
                self._queued_chars -= size
                await write_frame(text)
            self._outbox_ready.clear()
            self._outbox_drained.set()
