"""Injected faults. Each applies `times` times; its class name is its `kind` on the wire."""

from fnmatch import fnmatchcase
from typing import Annotated

import msgspec
from msgspec import Meta

from mao_mock.journal import JournalEntry
from mao_protocol.wire import to_snake_case


class _Fault(
    msgspec.Struct, tag_field="kind", tag=to_snake_case, forbid_unknown_fields=True, kw_only=True
):
    times: Annotated[int, Meta(ge=1)] = 1


class RequestFault(_Fault, kw_only=True):
    path: str = "*"  # a glob pattern; also matches the WebSocket handshake
    method: str = "*"

    def is_match(self, entry: JournalEntry) -> bool:
        return self.method.upper() in ("*", entry.method) and fnmatchcase(entry.path, self.path)


class Status(RequestFault, kw_only=True):
    """Respond with `status`. With `handled`, the backend still processes the request."""

    status: Annotated[int, Meta(ge=200, le=599)]
    handled: bool = False


class Delay(RequestFault, kw_only=True):
    """Delay a request or, with `frame`, a server frame of that type."""

    seconds: Annotated[float, Meta(ge=0, le=3600)] = 0
    gate: str | None = None
    frame: str | None = None

    def is_match(self, entry: JournalEntry) -> bool:
        if entry.kind == "server":
            return self.frame == entry.type
        return not self.frame and RequestFault.is_match(self, entry)


class FrameFault(_Fault, kw_only=True):
    after: Annotated[int, Meta(ge=0)] = 0  # server frames sent first, pongs excluded


class DropSocket(FrameFault, kw_only=True):
    """Abort the connection, or close it with `code`. `after` 0 drops all open ones at once."""

    code: Annotated[int, Meta(ge=1000, le=4999)] | None = None


class BrokenFrame(FrameFault, kw_only=True):
    """Send only the first half of the next frame's text."""


class MissingSnapshot(_Fault, kw_only=True):
    pass


type Fault = Status | Delay | DropSocket | BrokenFrame | MissingSnapshot


class FaultRegistry:
    def __init__(self) -> None:
        self._faults: list[tuple[_Fault, int]] = []  # with `frame_count` when added
        self.frame_count = 0

    def add_fault(self, fault: _Fault) -> None:
        self._faults.append((fault, self.frame_count))

    def clear_faults(self) -> None:
        self._faults.clear()

    def consume_fault[F: _Fault](self, fault_type: type[F], entry: JournalEntry) -> F | None:
        for index, (fault, start_count) in enumerate(self._faults):
            frames_sent = self.frame_count - start_count
            is_due = not isinstance(fault, FrameFault) or frames_sent >= fault.after
            is_match = not isinstance(fault, RequestFault) or fault.is_match(entry)
            if isinstance(fault, fault_type) and is_due and is_match:
                fault.times -= 1
                self._faults[index : index + 1] = [(fault, self.frame_count)] * (fault.times > 0)
                return fault
        return None
