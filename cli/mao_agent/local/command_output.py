"""A command's output as a terminal would finally show it, in bounded memory."""

import asyncio
import codecs
import re

from mao_agent.output.sanitize import strip_controls
from mao_protocol.limits import MIB

MAX_OUTPUT_MIB = 256
_HEAD_BYTES = 10_000
_TAIL_BYTES = 20_000
_MAX_CURSOR_STEP = 1000
_CURSOR_CONTROL = r"[\r\b]|\x1b\[[0-9]{0,9}[A-GJK]"
_CURSOR_TOKEN = re.compile(f"({_CURSOR_CONTROL})")
# Every other sequence, such as a color or a window title, has no effect on the text.
_IGNORED_SEQUENCE = re.compile(
    r"\x1b(?!\[[0-9]{0,9}[A-GJK])(?:\[[ -?]*[@-~]|\][^\a\x1b\n]*(?:\a|\x1b\\)|[ -/]*[0-~])"
)
_INCOMPLETE_SEQUENCE = re.compile(r"\x1b(?:\[[ -?]*|\][^\a\x1b\n]*\x1b?|[ -/]*)\Z")


class OutputBuffer(asyncio.Protocol):
    """Applies cursor movements, then retains the first `_HEAD_BYTES` and the last `_TAIL_BYTES`."""

    def __init__(self) -> None:
        self.closed = asyncio.Event()
        self.overflow = asyncio.Event()
        self.dropped_bytes = 0
        self._received_bytes = 0
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._incomplete_sequence = ""
        self._above = bytearray()  # the text before the cursor's line
        self._line, self._column = "", 0
        self._below: list[str] = []  # the lines after the cursor's line, the nearest last

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = transport

    def data_received(self, data: bytes) -> None:
        self._apply_text(self._decoder.decode(data))
        self._received_bytes += len(data)
        if self._received_bytes > MAX_OUTPUT_MIB * MIB:
            self.overflow.set()
            self._transport.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self._apply_text(self._decoder.decode(b"", final=True))
        self.closed.set()

    def get_last_lines(self, line_count: int) -> list[str]:
        return strip_controls(str(self)[-4096:]).splitlines()[-line_count:]

    def __str__(self) -> str:
        marker = f"\n[… {self.dropped_bytes} bytes omitted …]\n" if self.dropped_bytes else ""
        above = self._above[:_HEAD_BYTES] + marker.encode() + self._above[_HEAD_BYTES:]
        return above.decode(errors="replace") + "\n".join([self._line, *reversed(self._below)])

    def _apply_text(self, text: str) -> None:
        text, self._incomplete_sequence = self._incomplete_sequence + text, ""
        if "\x1b" in text:
            if match := _INCOMPLETE_SEQUENCE.search(text, max(len(text) - 4096, 0)):
                text, self._incomplete_sequence = text[: match.start()], match[0]
            text = _IGNORED_SEQUENCE.sub("", text)
        has_controls = any(control in text for control in "\r\b\x1b")
        parts = _CURSOR_TOKEN.split(text.replace("\r\n", "\n")) if has_controls else [text]
        for index, part in enumerate(parts):
            if index % 2:
                self._apply_control(part)
            elif part:
                self._write_text(part)
        self._limit_size()

    def _write_text(self, text: str) -> None:
        first, newline, text = text.partition("\n")
        while True:
            end = self._column + len(first)
            self._line = self._line[: self._column].ljust(self._column) + first + self._line[end:]
            self._column = end
            if not newline:
                return
            self._move_down()
            self._column = 0
            if not (self._line or self._below):  # nothing is left to overwrite
                lines, newline, text = text.rpartition("\n")
                self._above += (lines + newline).encode()
            first, newline, text = text.partition("\n")

    def _apply_control(self, control: str) -> None:
        command, parameter = control[-1], int(control[2:-1] or 0)
        count = min(parameter or 1, _MAX_CURSOR_STEP)
        for _step in range(count if command in "ABEF" else 0):
            self._move_up() if command in "AF" else self._move_down()
        if command in "\rEFG":
            self._column = count - 1 if command == "G" else 0
        elif command in "\bDC":
            self._column = max(self._column + (count if command == "C" else -count), 0)
            self._column = min(self._column, len(self._line) + _MAX_CURSOR_STEP)
        elif command == "K" or (command == "J" and parameter == 0):
            erased_start = " " * self._column + self._line[self._column :]
            self._line = {0: self._line[: self._column], 1: erased_start}.get(parameter, "")
            if command == "J":
                self._below.clear()

    def _move_down(self) -> None:
        self._above += self._line.encode() + b"\n"
        self._line = self._below.pop() if self._below else ""

    def _move_up(self) -> None:
        start = self._above.rfind(b"\n", 0, -1) + 1
        if self._above.endswith(b"\n") and (start > _HEAD_BYTES or not self.dropped_bytes):
            self._below.append(self._line)
            self._line = self._above[start:-1].decode(errors="replace")
            del self._above[start:]

    def _limit_size(self) -> None:
        """Move excess text out of the cursor's reach, then drop the middle of the output."""
        if sum(map(len, self._below)) + len(self._below) > _TAIL_BYTES:
            while self._below:
                self._move_down()
        if len(self._line) > _TAIL_BYTES:
            self._above += self._line.encode()
            self._line, self._column = "", 0
        if (excess := len(self._above) - _HEAD_BYTES - _TAIL_BYTES) > 0:
            del self._above[_HEAD_BYTES : _HEAD_BYTES + excess]
            self.dropped_bytes += excess
