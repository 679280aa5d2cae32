"""Runs a program in a pseudo-terminal and exposes its rendered screen."""

import codecs
import json
import os
import re
import select
import shlex
import termios
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import pyte

from mao_harness.emulator import Screen
from mao_harness.pty_spawn import ThreadSafeSpawn

# Only a failing test reaches this timeout.
TIMEOUT_SECONDS = float(os.environ.get("MAO_E2E_TIMEOUT", "30"))
KEY_SEQUENCES = {
    "enter": "\r",
    "esc": "\x1b",
    "tab": "\t",
    "backspace": "\x7f",
    "up": "\x1b[A",
    "down": "\x1b[B",
    "right": "\x1b[C",
    "left": "\x1b[D",
    "home": "\x1b[H",
    "end": "\x1b[F",
}
# Read together with other input, these would look like a paste or an Alt combination.
_KEY_BOUNDARY = re.compile("[\r\n\x1b]")
_INPUT_READ_TIMEOUT = 2  # seconds; a program need not read its input


class Terminal:
    def __init__(
        self,
        command: Sequence[str],
        env: Mapping[str, str],
        cwd: Path,
        columns: int = 100,
        rows: int = 30,
    ) -> None:
        self.child = ThreadSafeSpawn(
            # pexpect splits the command at spaces if there are no arguments.
            command[0] if command[1:] else shlex.quote(command[0]),
            list(command[1:]),
            env=env,
            cwd=str(cwd),
            dimensions=(rows, columns),
            encoding="utf-8",
        )
        self.child.delaybeforesend = None
        self.child.ptyproc.delayafterclose = 0  # type: ignore[attr-defined]
        self.emulator = Screen(columns, rows, self._write_reply)
        self._header = {"version": 2, "width": columns, "height": rows}
        self._events: list[tuple[float, str, str]] = []
        self._start_time = time.monotonic()
        self._output_changed = threading.Condition()
        self.has_exited = False
        self._on_output: Callable[[str], None] = lambda data: None
        self._abort_reason: str | None = None
        self._last_input = ""
        # Drain the pty continuously, so that the child never blocks on a write.
        self._reader_thread = threading.Thread(target=self._read_output, daemon=True)
        self._reader_thread.start()

    @property
    def rows(self) -> list[str]:
        """The visible rows, without trailing empty rows."""
        with self._output_changed:
            rows = [self.emulator.get_row_text(index) for index in range(self.emulator.lines)]
        while rows and not rows[-1]:
            rows.pop()
        return rows

    @property
    def screen(self) -> str:
        return "\n".join(self.rows)

    @property
    def text(self) -> str:
        """The scrollback, then the screen."""
        with self._output_changed:
            return "\n".join([*self.emulator.scrollback, *self.rows])

    @property
    def status(self) -> str:
        """The last row, which in the REPL is the status bar."""
        return "".join(self.rows[-1:]).strip()

    @property
    def cursor(self) -> tuple[int, int]:
        """Zero-based (row, column)."""
        with self._output_changed:
            return self.emulator.cursor.y, self.emulator.cursor.x

    @property
    def raw(self) -> str:
        """All output, escape sequences included."""
        return "".join(data for _, event_type, data in self._events if event_type == "o")

    def forward_output(self, callback: Callable[[str], None]) -> None:
        """Call `callback` with the output so far, then with each new chunk."""
        with self._output_changed:
            callback(self.raw)
            self._on_output = callback

    def type(self, text: str) -> None:
        if _KEY_BOUNDARY.search(self._last_input + text):
            self._wait_input_read()
        self._last_input = text
        self._record_event("i", text)
        self.child.send(text)

    def press(self, *keys: str) -> None:
        """Send `keys`: names in KEY_SEQUENCES, `ctrl+x`, `alt+KEY`, characters or sequences."""
        for key in keys:
            self.type(_encode_key(key))

    def submit(self, line: str) -> None:
        self.type(line)
        self.type("\r")

    def paste(self, text: str) -> None:
        self.type(f"\x1b[200~{text}\x1b[201~")

    def resize(self, columns: int, rows: int) -> None:
        with self._output_changed:
            self._record_event("r", f"{columns}x{rows}")
            self.emulator.resize(rows, columns)
            self.child.setwinsize(rows, columns)

    def wait_for(self, expected: str | re.Pattern[str], count: int = 1) -> re.Match[str]:
        """Wait for match number `count` of `expected` (text or pattern) in `text`; return it."""
        __tracebackhide__ = True
        pattern = expected if isinstance(expected, re.Pattern) else re.compile(re.escape(expected))
        description = f"{expected!r} on the screen" + f" {count} times" * (count > 1)
        found = self.wait_until(lambda: list(pattern.finditer(self.text))[count - 1 :], description)
        return found[0]

    def wait_gone(self, text: str) -> None:
        __tracebackhide__ = True
        self.wait_until(lambda: text not in self.screen, f"{text!r} to leave the screen")

    def wait_status(self, *parts: str) -> None:
        """Wait until the last row contains all of `parts`."""
        __tracebackhide__ = True
        self.wait_until(lambda: all(part in self.status for part in parts), f"status {parts}")

    def wait_until[T](self, condition: Callable[[], T], description: str = "a condition") -> T:
        """Evaluate `condition()` after each output chunk; return its first truthy value."""
        __tracebackhide__ = True
        with self._output_changed:
            self._output_changed.wait_for(
                lambda: self._abort_reason or condition() or self.has_exited, TIMEOUT_SECONDS
            )
            if self._abort_reason:
                raise AssertionError(self._abort_reason)
            if result := condition():
                return result
            cause = (
                "The program exited"
                if self.has_exited
                else f"Timed out after {TIMEOUT_SECONDS:g} s"
            )
            raise AssertionError(
                f"{cause} while waiting for {description}. Terminal text:\n{self.text}"
            )

    def wait_exit(self) -> int:
        """Return the exit code, or the negated number of the terminating signal."""
        __tracebackhide__ = True
        self.wait_until(lambda: self.has_exited, "the program to exit")
        self.child.wait()
        return -self.child.signalstatus if self.child.signalstatus else self.child.exitstatus or 0

    def abort_waits(self, reason: str) -> None:
        """Fail the current and all later waits with `reason`. Callable from any thread."""
        with self._output_changed:
            self._abort_reason = reason
            self._output_changed.notify_all()

    def close(self) -> None:
        """Close the pty. The program must have exited or been killed."""
        self._reader_thread.join(TIMEOUT_SECONDS)
        self.child.close()

    def render_asciicast(self) -> str:
        """Return all recorded events in asciicast v2 format."""
        return "".join(f"{json.dumps(line)}\n" for line in (self._header, *self._events))

    def _wait_input_read(self) -> None:
        """Wait until a program in raw mode has read all earlier input."""
        if termios.tcgetattr(self.child.child_fd)[3] & termios.ICANON:
            return
        slave_fd = os.open(os.ptsname(self.child.child_fd), os.O_RDONLY | os.O_NOCTTY)
        try:
            deadline = time.monotonic() + _INPUT_READ_TIMEOUT
            while not self.has_exited and time.monotonic() < deadline:
                if not select.select([slave_fd], [], [], 0)[0]:
                    break
                time.sleep(0.001)
        finally:
            os.close(slave_fd)

    def _record_event(self, event_type: str, data: str) -> None:
        self._events.append((round(time.monotonic() - self._start_time, 4), event_type, data))

    def _write_reply(self, data: str) -> None:
        os.write(self.child.child_fd, data.encode())

    def _read_output(self) -> None:
        stream = pyte.Stream(self.emulator)
        # pexpect's own reads also reap the child, which only the test's thread may do.
        chunks = iter(lambda: os.read(self.child.child_fd, 65536), b"")
        try:
            for data in codecs.iterdecode(chunks, "utf-8", "replace"):
                with self._output_changed:
                    self._record_event("o", data)
                    stream.feed(data)
                    self._on_output(data)
                    self._output_changed.notify_all()
        except OSError:  # Linux reports a closed pty as EIO
            pass
        finally:
            with self._output_changed:
                self.has_exited = True
                self._output_changed.notify_all()


def _encode_key(key: str) -> str:
    modifier, _, base_key = key.partition("+")
    if modifier == "ctrl":
        return chr(ord(base_key.upper()) - 64)
    if modifier == "alt":
        return f"\x1b{_encode_key(base_key)}"
    return key if len(key) == 1 or key.startswith("\x1b") else KEY_SEQUENCES[key]
