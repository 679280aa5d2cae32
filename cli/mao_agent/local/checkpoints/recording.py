"""Takes a checkpoint before and after each tool call that can write."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import lru_cache, partial
from pathlib import Path
from typing import Literal

from mao_agent.errors import CliError
from mao_agent.local.checkpoints.calls import Call, mark_incomplete, record_call
from mao_agent.local.checkpoints.retention import prune_if_due
from mao_agent.local.checkpoints.scan import WorkspaceTooLargeError
from mao_agent.local.checkpoints.store import Store
from mao_agent.local.scope import is_outside
from mao_agent.output.i18n import _

_NOTICE_DELAY_SECONDS = 3.0
_MAX_OPEN_STORES = 8  # each holds a git process and several descriptors until it is collected


class CheckpointRecorder:
    """A failed checkpoint is reported once and marks its round, but never fails the call."""

    def __init__(self, notify: Callable[[int, str, Literal["info", "warn"]], None]) -> None:
        self._notify = notify
        self._reported_warnings: set[str] = set()
        self._oversized_workspaces: set[Path] = set()
        self._get_store = lru_cache(_MAX_OPEN_STORES)(Store)
        self._tasks: set[asyncio.Task[None]] = set()

    @asynccontextmanager
    async def record_call(
        self, session_id: int, owner: str, round_id: str, workspace: Path, file: Path | None
    ) -> AsyncIterator[None]:
        """`file` is the only one that the call writes; None for a command."""
        if file and is_outside(file, workspace):
            yield
            return
        call = Call(round_id, os.fsencode(file.relative_to(workspace)) if file else None)
        store, stack, loop = self._get_store(workspace), ExitStack(), asyncio.get_running_loop()
        result_read = asyncio.Event()

        def begin_call() -> None:
            try:
                if not file and workspace in self._oversized_workspaces:
                    raise WorkspaceTooLargeError
                on_result_read = partial(loop.call_soon_threadsafe, result_read.set)
                stack.enter_context(record_call(store, owner, call, on_result_read))
            except CliError:
                with suppress(CliError):
                    mark_incomplete(store, owner, round_id)
                raise

        def end_call() -> None:
            stack.close()
            prune_if_due(store)

        try:
            await self._run_step(begin_call, asyncio.Event(), session_id, workspace)
            yield
        finally:
            await self._run_step(end_call, result_read, session_id, workspace)

    async def _run_step(
        self, step: Callable[[], None], released: asyncio.Event, session_id: int, workspace: Path
    ) -> None:
        """Run `step` in a thread, and wait until it ends or sets `released`.

        A cancellation takes effect only then, so that the two steps never overlap.
        """

        async def run_and_report() -> None:
            try:
                await asyncio.to_thread(step)
            except CliError as error:
                if isinstance(error, WorkspaceTooLargeError):
                    self._oversized_workspaces.add(workspace)
                self._report_error(session_id, error)

        self._tasks.add(task := asyncio.create_task(run_and_report()))
        task.add_done_callback(self._tasks.discard)
        task.add_done_callback(lambda _task: released.set())  # also if cancelled before it starts
        notice = _("Taking a checkpoint of the workspace…")
        timer = task.get_loop().call_later(
            _NOTICE_DELAY_SECONDS, self._notify, session_id, notice, "info"
        )
        try:
            await released.wait()
        finally:
            await released.wait()
            timer.cancel()
        if task.done():
            task.result()

    def _report_error(self, session_id: int, error: CliError) -> None:
        text = _("No checkpoint was taken, so /rewind cannot undo this call. {cause}", cause=error)
        if text not in self._reported_warnings:
            self._reported_warnings.add(text)
            self._notify(session_id, text, "warn")
