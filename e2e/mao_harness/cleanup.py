"""Kills the processes of a test run. As a script, it does so when stdin reaches EOF."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from mao_protocol.discovery import is_locked

# Inherited by every process of a sandbox, daemons included. The value is the sandbox's root.
ROOT_ENV_VAR = "MAO_E2E_ROOT"


def find_processes(root: Path) -> list[psutil.Process]:
    processes = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            process_root = process.environ().get(ROOT_ENV_VAR)
            if (
                process_root
                and Path(process_root).is_relative_to(root)
                and process.pid != os.getpid()
            ):
                processes += [process, *process.children(recursive=True)]
    return processes


def kill_processes(root: Path) -> None:
    while processes := find_processes(root):
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    # PostgreSQL is started with an empty environment, so locate it by its log file.
    for log_path in root.rglob("postgres.log"):
        if is_locked(log_path.with_suffix("")):
            command = [sys.executable, "-Pm", "mao_server", "stop"]
            env = os.environ | {"MAO_DATA_DIR": str(log_path.parent)}
            subprocess.run(command, env=env, stdout=subprocess.DEVNULL)


@contextmanager
def clean_up_on_exit(root: Path) -> Iterator[None]:
    """Start a watchdog that outlives Ctrl+C and calls `kill_processes(root)` when we exit."""
    command = [sys.executable, "-P", __file__, str(root)]
    env = os.environ | {ROOT_ENV_VAR: ""}  # nothing may end the watchdog itself
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, start_new_session=True):
        yield


@contextmanager
def create_watched_directory() -> Iterator[Path]:
    """Yield a temporary directory whose sandboxes are cleaned up on exit."""
    with (
        tempfile.TemporaryDirectory(prefix="mao-e2e-") as name,
        clean_up_on_exit(root := Path(name).resolve()),
    ):
        yield root


if __name__ == "__main__":
    sys.stdin.read()
    kill_processes(Path(sys.argv[1]))
