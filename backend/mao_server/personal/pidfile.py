"""Pid files that are valid only while locked, so that a reused pid is never signaled."""

import fcntl
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mao_protocol.discovery import read_locked_file

_EXIT_TIMEOUT = 6  # seconds; the personal server drains its runs for 3


def acquire_pid_file(path: Path) -> int | None:
    """Lock and truncate `path`. Return its descriptor, or None if another process holds it."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    os.ftruncate(descriptor, 0)
    return descriptor


def terminate_lock_holder(path: Path) -> bool:
    """Send SIGTERM, then SIGKILL, to the process that locks `path`. Return True if one did."""
    signaled_pids: set[int] = set()
    deadline = time.monotonic() + _EXIT_TIMEOUT
    while (pid_text := read_locked_file(path)) is not None:
        is_overdue = time.monotonic() > deadline
        if pid_text and (is_overdue or int(pid_text) not in signaled_pids):
            signaled_pids.add(int(pid_text))
            with suppress(ProcessLookupError):
                os.kill(int(pid_text), signal.SIGKILL if is_overdue else signal.SIGTERM)
        if time.monotonic() > deadline + _EXIT_TIMEOUT:
            raise TimeoutError(f"The process that holds {path} did not exit after SIGKILL.")
        time.sleep(0.01)
    return bool(signaled_pids)


@contextmanager
def exclude_lock_holders(path: Path) -> Iterator[None]:
    """Terminate the process that locks `path`, if the file exists, and let no other lock it."""
    if not path.exists():
        yield
        return
    while (descriptor := acquire_pid_file(path)) is None:
        terminate_lock_holder(path)
    try:
        yield
    finally:
        os.close(descriptor)
