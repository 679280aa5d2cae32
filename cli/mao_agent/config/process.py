"""The signal dispositions and stream modes that this process inherits."""

import fcntl
import io
import os
import select
import signal
import sys
from collections.abc import Buffer


class _WaitingFile(io.RawIOBase):
    """Blocking I/O on a descriptor with `O_NONBLOCK`, a flag that other processes share."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def readable(self) -> bool:
        return True

    def writable(self) -> bool:
        return True

    def readinto(self, buffer: Buffer) -> int:
        while True:
            try:
                return os.readv(self._descriptor, [buffer])
            except BlockingIOError:
                select.select([self], [], [])

    def write(self, data: Buffer) -> int:
        while True:
            try:
                return os.write(self._descriptor, data)
            except BlockingIOError:
                select.select([], [self], [])


def open_blocking_reader(descriptor: int) -> io.BufferedReader[_WaitingFile]:
    return io.BufferedReader(_WaitingFile(descriptor))


def prepare_standard_streams() -> None:
    """Replace each stream that is closed, unreadable (stdin under `nohup`) or non-blocking."""
    for name in "stdin", "stdout", "stderr":
        stream, is_input = getattr(sys, name), name == "stdin"
        flags = _get_status_flags(stream)
        if stream is None or (is_input and flags & os.O_ACCMODE == os.O_WRONLY):
            stream = open(os.devnull, "r+")  # noqa: SIM115
        elif flags & os.O_NONBLOCK:
            buffer_type = io.BufferedReader if is_input else io.BufferedWriter
            buffer = buffer_type(_WaitingFile(stream.fileno()))
            stream = io.TextIOWrapper(buffer, stream.encoding, line_buffering=True)
        if not is_input:
            stream.reconfigure(errors="replace")
        setattr(sys, name, stream)


def _get_status_flags(stream: io.TextIOWrapper | None) -> int:
    try:
        return fcntl.fcntl(stream, fcntl.F_GETFL) if stream else 0
    except io.UnsupportedOperation:  # an in-memory stream
        return 0


def is_signal_ignored(signal_number: int) -> bool:
    """True for SIGHUP under `nohup`, and for SIGINT in a script's background job."""
    return signal.getsignal(signal_number) is signal.SIG_IGN
