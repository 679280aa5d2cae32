"""A pool of worker processes for the file tools.

Threads are unsuitable: a regular expression holds the GIL for an unbounded time, and a thread
that is blocked on an unresponsive mount cannot be stopped.
"""

import asyncio
import os
import pickle
import signal
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import Callable
from contextlib import suppress
from typing import cast

from mao_agent.local.calls import ToolCallError
from mao_agent.local.worker import FRAME_HEADER, JOB_TIMEOUT_SECONDS, encode_frame
from mao_protocol.environment import build_public_environment

_MAX_WORKERS = 4


class WorkerPool:
    def __init__(self) -> None:
        self._workers: list[Process] = []  # idle workers only
        self._semaphore = asyncio.Semaphore(_MAX_WORKERS)

    async def run_job[T, *Ts](
        self, job: Callable[[*Ts], T], *arguments: *Ts, timeout: float = JOB_TIMEOUT_SECONDS
    ) -> T:
        async with self._semaphore:
            self._workers = [worker for worker in self._workers if worker.returncode is None]
            worker = self._workers.pop() if self._workers else await _start_worker()
            try:
                outcome = await _send_job(worker, encode_frame((job, arguments)), timeout)
            except BaseException:
                await _stop_worker(worker)
                raise
            self._workers.append(worker)
        if isinstance(outcome, Exception):
            raise outcome
        return cast(T, outcome)

    async def close(self) -> None:
        while self._workers:
            await _stop_worker(self._workers.pop())


async def _start_worker() -> Process:
    # -P prevents imports from the current directory.
    command = (sys.executable, "-P", "-m", "mao_agent.local.worker")
    return await asyncio.create_subprocess_exec(
        *command,
        stdin=PIPE,
        stdout=PIPE,
        cwd="/",
        env=build_public_environment(),
        start_new_session=True,
    )


async def _send_job(worker: Process, request: bytes, timeout: float) -> object:
    assert worker.stdin
    assert worker.stdout
    worker.stdin.write(request)
    try:
        async with asyncio.timeout(timeout):
            (size,) = FRAME_HEADER.unpack(await worker.stdout.readexactly(FRAME_HEADER.size))
            return pickle.loads(await worker.stdout.readexactly(size))
    except TimeoutError:
        raise ToolCallError(f"The call timed out after {timeout:g} s.") from None
    except asyncio.IncompleteReadError:
        raise ToolCallError("The worker process exited. Nothing was changed.") from None


async def _stop_worker(worker: Process) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(worker.pid, signal.SIGKILL)  # the group includes ripgrep
    with suppress(TimeoutError):
        await asyncio.wait_for(worker.communicate(), 1)
