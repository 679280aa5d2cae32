"""Connects the user's terminal to the client's, and logs the input."""

import codecs
import os
import re
import select
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager

from mao_harness.record.actions import PASTE_END, PASTE_START, RENDER_DELAY, ActionLog, Snapshot
from mao_harness.terminal import Terminal
from mao_mock.handle import Mock
from mao_mock.journal import Journal
from mao_protocol.phases import BUSY_PHASES

_POLL_INTERVAL = 0.05  # seconds
# The emulator answers the client's query, so the user's terminal must not.
_CURSOR_QUERY = "\x1b[6n"
_TERMINAL_REPORT = re.compile(r"\x1b\[(\d+;\d+R|[IO])")  # cursor position or focus


class InteractiveSession:
    def __init__(self, terminal: Terminal, proxy: Mock) -> None:
        self._terminal, self._proxy = terminal, proxy
        self._journal, self._actions = Journal(), ActionLog()
        self._gate_count = 0

    def run_until_exit(self) -> ActionLog:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        size, data = os.get_terminal_size(), ""
        with _enter_raw_mode():
            self._terminal.forward_output(_write_output)
            while not self._terminal.has_exited:
                if (new_size := os.get_terminal_size()) != size:
                    self._actions.add_action("resize", [*(size := new_size)], self._take_snapshot())
                    self._terminal.resize(*size)
                if not select.select([sys.stdin], [], [], _POLL_INTERVAL)[0]:
                    self._mark_gate_if_needed()
                    continue
                if not (chunk := os.read(sys.stdin.fileno(), 65536)):
                    raise KeyboardInterrupt  # the user's terminal was closed
                data = _TERMINAL_REPORT.sub("", data + decoder.decode(chunk))
                if data and data.rfind(PASTE_START) <= data.rfind(PASTE_END):
                    self._actions.add_input(data, self._take_snapshot())
                    self._terminal.type(data)
                    data = ""
        self._actions.add_action("wait_exit", [self._terminal.wait_exit()], self._take_snapshot())
        return self._actions

    def _mark_gate_if_needed(self) -> None:
        """Mark a gate after an action during a run, so that a replayed run also lasts until then.

        An action that makes the client write needs none: a replay waits for each write.
        """
        action = self._actions[-1] if self._actions else None
        if not action or action.method in ("type", "paste", "release_gate"):
            return
        if time.monotonic() - action.last.time < RENDER_DELAY or not action.last.is_running:
            return
        snapshot = self._take_snapshot()
        if snapshot.is_running and snapshot.write_count == action.last.write_count:
            self._gate_count += 1
            self._proxy.release_gate(gate := f"run-{self._gate_count}")
            self._actions.add_action("release_gate", [gate], snapshot)

    def _take_snapshot(self) -> Snapshot:
        text = self._terminal.text
        self._journal += self._proxy.get_journal(len(self._journal))
        requests = self._journal.get_requests()
        statuses = self._journal.get_received_frames("session_status", "session_snapshot")
        phases = {frame["sessionId"]: frame["data"].get("phase") for frame in statuses}
        frame_count = sum(e.kind == "client" and e.type != "ping" for e in self._journal)
        return Snapshot(
            time.monotonic(),
            text,
            request_count=len(requests),
            search_count=sum("keyword" in request.query for request in requests),
            write_count=frame_count + sum(request.method != "GET" for request in requests),
            is_running=not BUSY_PHASES.isdisjoint(phases.values()),
        )


@contextmanager
def _enter_raw_mode() -> Iterator[None]:
    attributes = tty.setraw(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, attributes)


def _write_output(data: str) -> None:
    sys.stdout.write(data.replace(_CURSOR_QUERY, ""))
    sys.stdout.flush()
