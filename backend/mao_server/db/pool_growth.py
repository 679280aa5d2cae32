"""Keeps a pool small under short bursts. Each connection costs PostgreSQL about 6 MB."""

import asyncio
from contextlib import suppress

import asyncpg
from asyncpg.pool import PoolConnectionProxy


class GrowthLimiter:
    """Opens another connection only if none is released within `delay_seconds`."""

    def __init__(self, delay_seconds: float) -> None:
        self._delay_seconds = delay_seconds
        self._lock = asyncio.Lock()  # otherwise one slow query adds a connection for each waiter
        self._connection_released = asyncio.Event()

    async def acquire_connection(
        self, pool: asyncpg.Pool[asyncpg.Record]
    ) -> PoolConnectionProxy[asyncpg.Record]:
        async with self._lock:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._delay_seconds):
                    while pool.get_size() and not pool.get_idle_size():
                        self._connection_released.clear()
                        await self._connection_released.wait()
            return await pool.acquire()

    def report_release(self) -> None:
        self._connection_released.set()
