"""Runs sends and switches one at a time, in the order in which they were typed."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager

type Slot = AbstractAsyncContextManager[Operation]


class Operation:
    has_previous_failed = False
    has_failed = False


class OperationQueue:
    def __init__(self) -> None:
        self._tail: asyncio.Future[bool] | None = None  # its result: whether the operation failed

    def reserve_slot(self) -> Slot:
        """Reserve the queue position at call time, before `__aenter__`."""
        previous = self._tail if self._tail and not self._tail.done() else None
        self._tail = asyncio.get_running_loop().create_future()
        return _hold_slot(previous, self._tail)

    async def wait_until_empty(self) -> None:
        while self._tail and not self._tail.done():
            await asyncio.wait([self._tail])


@asynccontextmanager
async def _hold_slot(
    previous: asyncio.Future[bool] | None, current: asyncio.Future[bool]
) -> AsyncIterator[Operation]:
    operation, has_failed = Operation(), True
    try:
        operation.has_previous_failed = previous is not None and await asyncio.shield(previous)
        yield operation
        has_failed = operation.has_failed
    finally:
        if previous and not previous.done():
            previous.add_done_callback(lambda _previous: current.set_result(True))
        else:
            current.set_result(has_failed)
