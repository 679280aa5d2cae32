"""Terminates the processes of commands. Each command leads a POSIX session of its own.

A process group would not do: `timeout` and shells with job control start new groups.
As a script, this module terminates the sessions whose ids are its arguments.
"""

import os
import signal
import sys
import time
from collections.abc import Collection
from contextlib import suppress

lazy import psutil

# Inherited by all descendants of a command, also by those that leave its session.
COMMAND_ID_VARIABLE = "AGENT_COMMAND_ID"
GRACE_SECONDS = 0.25


def list_session_ids() -> dict[int, int]:
    """Map each process id to its session id."""
    session_ids = {}
    for pid in filter(None, psutil.pids()):
        with suppress(OSError):
            session_ids[pid] = os.getsid(pid)
    return session_ids


def terminate_sessions(session_ids: Collection[int], command_id: str | None = None) -> None:
    """With `command_id`, also terminate the descendants that have started a session."""
    # SIGTERM lets programs such as git remove lock files. The last pass ends late forks.
    processes: set[psutil.Process] = set()
    for signal_number in signal.SIGTERM, signal.SIGKILL, signal.SIGKILL:
        processes = set(filter(_is_alive, processes | _find_processes(session_ids, command_id)))
        if not processes:
            return
        for process in processes:
            with suppress(psutil.Error):
                process.send_signal(signal_number)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(map(_is_alive, processes)) and time.monotonic() < deadline:
            time.sleep(0.005)


def _find_processes(session_ids: Collection[int], command_id: str | None) -> set[psutil.Process]:
    processes = set()
    for pid, session_id in list_session_ids().items():
        with suppress(psutil.Error):
            if session_id in session_ids:
                processes.add(process := psutil.Process(pid))
                if command_id and pid == session_id:
                    processes.update(process.children(recursive=True))
            elif command_id:
                process = psutil.Process(pid)
                if process.environ().get(COMMAND_ID_VARIABLE) == command_id:
                    processes.add(process)
    return processes


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


if __name__ == "__main__":
    terminate_sessions(set(map(int, sys.argv[1:])))
