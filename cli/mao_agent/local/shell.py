"""Runs each command in a new shell, and ends its background processes when the client exits."""

import asyncio
import os
import sys
from asyncio.subprocess import DEVNULL, PIPE, Process
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mao_agent.local import processes
from mao_agent.local.calls import Result, ShellCall
from mao_agent.local.command_output import MAX_OUTPUT_MIB, OutputBuffer
from mao_agent.local.workspace import find_shell
from mao_protocol.environment import build_public_environment
from mao_protocol.tools import DEFAULT_TIMEOUT_MS, MAX_TIMEOUT_MS

_PRUNE_INTERVAL_SECONDS = 1.0
# Each line lists the live session ids. EOF follows any exit of the client, even by SIGKILL.
_WATCHDOG_SCRIPT = 'while read line; do ids=$line; done; [ -z "$ids" ] || exec "$0" "$@" $ids'
# The command waits until the watchdog has its id, in case the client dies right after the spawn.
# It follows on the same line, which keeps its line numbers and needs no second shell.
_COMMAND_PREFIX = "read _ || exit; exec </dev/null; "
_EDITOR_VARIABLES = ("EDITOR", "VISUAL", "GIT_EDITOR", "GIT_SEQUENCE_EDITOR")
_PAGER_VARIABLES = ("PAGER", "GIT_PAGER")
_BACKGROUND_NOTE = (
    "Background processes run until the client exits. Their further output is discarded,"
    " unless it is redirected to a file."
)


class RunningCommand(NamedTuple):
    command: str
    output: OutputBuffer


class CommandRunner:
    def __init__(self) -> None:
        # Both are keyed by the shell's pid, which is also the id of its POSIX session.
        self._running: dict[int, tuple[int, RunningCommand]] = {}
        self._pipes: dict[int, asyncio.BaseTransport] = {}  # while the session may have a process
        self._watchdog: Process | None = None
        self._watchdog_lock = asyncio.Lock()
        self._prune_timer: asyncio.TimerHandle | None = None

    def list_running_commands(self, session_id: int) -> list[RunningCommand]:
        return [command for owner_id, command in self._running.values() if owner_id == session_id]

    async def run_command(self, session_id: int, directory: Path, call: ShellCall) -> Result:
        timeout_ms = call.timeout_ms or max(call.yield_time_ms, DEFAULT_TIMEOUT_MS)
        output, command_id = OutputBuffer(), os.urandom(8).hex()
        process = await self._start_command(directory, call.command, command_id, output)
        self._running[process.pid] = session_id, RunningCommand(call.command, output)
        is_completed = False
        try:
            outcome = await _wait_for_exit(process, output, min(timeout_ms, MAX_TIMEOUT_MS) / 1000)
            is_completed = "error" not in outcome
        finally:
            del self._running[process.pid]
            self._schedule_pruning()
            if not is_completed:
                await asyncio.to_thread(processes.terminate_sessions, [process.pid], command_id)
                await _wait_for_eof(output)
        exit_code = await process.wait()
        return {
            "exit_code": exit_code if exit_code >= 0 else 128 - exit_code,
            "output": str(output).replace(f"`{_COMMAND_PREFIX}", "`"),  # quoted by a syntax error
            "truncated": output.dropped_bytes > 0,
            "completed": is_completed,
            "current_workdir": str(directory),
            **outcome,
        }

    async def close(self) -> None:
        if self._prune_timer:
            self._prune_timer.cancel()
        if self._pipes:
            await asyncio.to_thread(processes.terminate_sessions, list(self._pipes))
        while self._pipes:
            self._pipes.popitem()[1].close()
        if watchdog := self._watchdog:
            self._watchdog = None
            await watchdog.communicate(b"\n")

    async def _start_command(
        self, directory: Path, command: str, command_id: str, output: OutputBuffer
    ) -> Process:
        async with self._watchdog_lock:
            if not self._watchdog or self._watchdog.returncode is not None:
                self._watchdog = await _start_watchdog()
        program, loop = find_shell(), asyncio.get_running_loop()
        # With PIPE, asyncio would wait until every background child has closed its write end.
        read_fd, write_fd = os.pipe()
        with open(write_fd, "wb", buffering=0) as writer:
            pipe, _output = await loop.connect_read_pipe(lambda: output, os.fdopen(read_fd, "rb"))
            process = await asyncio.create_subprocess_exec(
                *(program, "-c", _COMMAND_PREFIX + command),
                stdin=PIPE,
                stdout=writer,
                stderr=writer,
                cwd=directory,
                env=_build_environment() | {processes.COMMAND_ID_VARIABLE: command_id},
                start_new_session=True,
            )
        self._pipes[process.pid] = pipe
        self._update_watchdog()
        assert process.stdin
        process.stdin.write(b"\n")
        process.stdin.close()
        return process

    def _update_watchdog(self) -> None:
        if self._watchdog and self._watchdog.stdin:
            self._watchdog.stdin.write(" ".join(map(str, self._pipes)).encode() + b"\n")

    def _schedule_pruning(self) -> None:
        if self._pipes and not self._prune_timer:
            loop = asyncio.get_running_loop()
            self._prune_timer = loop.call_later(_PRUNE_INTERVAL_SECONDS, self._prune_sessions)

    def _prune_sessions(self) -> None:
        """Forget the sessions that have no process, before the system can reuse their ids."""
        self._prune_timer = None
        for pid in self._pipes.keys() - self._running - set(processes.list_session_ids().values()):
            self._pipes.pop(pid).close()
        self._update_watchdog()
        self._schedule_pruning()


async def _start_watchdog() -> Process:
    return await asyncio.create_subprocess_exec(
        *("/bin/sh", "-c", _WATCHDOG_SCRIPT, sys.executable, "-Pm", processes.__name__),
        stdin=PIPE,
        stdout=DEVNULL,
        stderr=DEVNULL,
        cwd="/",
        env=build_public_environment(),
        start_new_session=True,
    )


async def _wait_for_exit(process: Process, output: OutputBuffer, timeout: float) -> Result:
    """Return the `error` or `note` field of the result, if there is one."""
    tasks = asyncio.create_task(process.wait()), asyncio.create_task(output.overflow.wait())
    try:
        await asyncio.wait(tasks, timeout=timeout, return_when="FIRST_COMPLETED")
    finally:
        for task in tasks:
            task.cancel()
    if output.overflow.is_set():
        return {"error": f"Stopped after {MAX_OUTPUT_MIB} MiB of output."}
    if process.returncode is None:
        return {"error": f"The command timed out after {timeout:g} s."}
    return {} if await _wait_for_eof(output) else {"note": _BACKGROUND_NOTE}


async def _wait_for_eof(output: OutputBuffer) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(output.closed.wait(), processes.GRACE_SECONDS)
    return output.closed.is_set()


def _build_environment() -> dict[str, str]:
    """Return the public environment, in which no editor, pager or prompt waits for input."""
    environment = build_public_environment()
    for name in (*environment, *_EDITOR_VARIABLES, *_PAGER_VARIABLES):
        if name.endswith(_EDITOR_VARIABLES):
            environment[name] = "true"
        elif name.endswith(_PAGER_VARIABLES):
            environment[name] = "cat"
    return environment | {"TERM": "dumb", "GIT_TERMINAL_PROMPT": "0"}
