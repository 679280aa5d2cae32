"""Runs a client command against a mock, and stops it at the first mismatch."""

import asyncio
import os
import signal
from collections.abc import Sequence
from contextlib import suppress

lazy import psutil

from mao_mock.backend import Backend, MockConfigError
from mao_mock.control import serve_backend

_KILL_TIMEOUT = 0.3  # seconds between SIGTERM and SIGKILL


async def run_command(backend: Backend, port: int, command: Sequence[str]) -> int:
    """Return the exit status of `command`, as a shell reports it."""
    async with serve_backend(backend, port, drain_timeout=1) as url:
        env = os.environ | {"MAO_BASE_URL": url, "MAO_TOKEN": "replay-token"}
        try:
            process = await asyncio.create_subprocess_exec(*command, env=env)
        except OSError as error:
            cause = f"Cannot run {command[0]}: {error.strerror}"
            raise MockConfigError(f"{cause}. Check the program named after `--`.") from None

        def forward_signal(number: signal.Signals) -> None:
            if not (number is signal.SIGINT and _has_terminal()):  # the terminal delivers Ctrl+C
                _signal_processes(_list_process_tree(process.pid), number)

        for number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if signal.getsignal(number) is not signal.SIG_IGN:
                asyncio.get_running_loop().add_signal_handler(number, forward_signal, number)
        exited = asyncio.create_task(process.wait())
        mismatched = asyncio.create_task(backend.wait_for_mismatch())
        await asyncio.wait([exited, mismatched], return_when=asyncio.FIRST_COMPLETED)
        if mismatched.done():
            _signal_processes(tree := _list_process_tree(process.pid), signal.SIGTERM)
            await asyncio.wait([exited], timeout=_KILL_TIMEOUT)
            _signal_processes(tree + _list_process_tree(process.pid), signal.SIGKILL)
        mismatched.cancel()
        status = await exited
    return status if status >= 0 else 128 - status


def _list_process_tree(pid: int) -> list[psutil.Process]:
    """The command has no process group of its own, because it may need the terminal's."""
    try:
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    except psutil.NoSuchProcess:
        return []


def _signal_processes(processes: list[psutil.Process], number: signal.Signals) -> None:
    for process in processes:
        with suppress(psutil.Error):
            process.send_signal(number)


def _has_terminal() -> bool:
    try:
        os.close(os.open("/dev/tty", os.O_RDONLY))
    except OSError:
        return False
    return True
