"""Background tasks that run on request, and periodically in case a notice was lost."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import Context
from typing import Any

from mao_server.db.engine import DatabaseUnavailableError

_RETRY_SECONDS = 0.25
_logger = logging.getLogger(__name__)
_running_tasks: set[asyncio.Task[Any]] = set()


def spawn_task[T](coroutine: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
    """Start `coroutine` outside the caller's transaction, safe from garbage collection."""
    task = asyncio.create_task(coroutine, context=Context())
    _running_tasks.add(task)
    task.add_done_callback(_running_tasks.discard)
    return task


async def retry_during_outage[T](operation: Callable[[], Awaitable[T]]) -> T:
    """Repeat `operation`, which must be idempotent, until the database is available."""
    while True:
        try:
            return await operation()
        except DatabaseUnavailableError:
            await asyncio.sleep(_RETRY_SECONDS)


class BackgroundTask:
    def __init__(
        self, callback: Callable[[], Awaitable[None]], interval_seconds: float = 3600
    ) -> None:
        self._callback = callback
        self._interval_seconds = interval_seconds
        self._run_requested = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._deadline = 0.0

    def schedule_run(self, delay_seconds: float = 0) -> None:
        """Run the callback after at most `delay_seconds`."""
        if not delay_seconds:
            self._run_requested.set()
            return
        loop = asyncio.get_running_loop()
        deadline = loop.time() + delay_seconds
        if self._timer is None or deadline < self._deadline:
            self._cancel_timer()
            self._timer = loop.call_later(delay_seconds, self._run_requested.set)
            self._deadline = deadline

    def debounce_run(self, delay_seconds: float) -> None:
        """Run the callback once `delay_seconds` have passed without another call."""
        self._cancel_timer()
        self.schedule_run(delay_seconds)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    async def run_loop(self) -> None:
        while True:
            self._run_requested.clear()
            self._cancel_timer()
            self.schedule_run(self._interval_seconds)
            try:
                await self._callback()
            except Exception as error:
                if not isinstance(error, DatabaseUnavailableError):
                    _logger.exception("Background task failed")
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await self._run_requested.wait()
