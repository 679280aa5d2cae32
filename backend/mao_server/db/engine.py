"""A cancellation-safe Piccolo engine that raises one error type for all connection failures."""

from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, cast

import asyncpg
from asyncpg.pool import PoolConnectionProxy
from piccolo.engine.postgres import PostgresEngine, PostgresTransaction
from piccolo.querystring import QueryString

from mao_protocol.errors import ApiError, ErrorReason
from mao_server.db.connector import CONNECTION_ERRORS, Connector
from mao_server.db.pool_growth import GrowthLimiter

Row = asyncpg.Record
type PooledConnection = PoolConnectionProxy[Row]

POOL_SIZE = 10
READ_ONLY_MESSAGE = "The database is read-only."


class DatabaseUnavailableError(ApiError):
    """The connection failed. If it failed during COMMIT, the transaction may have committed."""

    def __init__(self, problem: str = "The server cannot reach its database.") -> None:
        super().__init__(ErrorReason.DATABASE_UNAVAILABLE, f"{problem} Try again shortly.")


class Engine(PostgresEngine):
    connector: Connector
    # The last connection used stays acquired: a release and an acquire cost more than a query.
    spare_connection: PooledConnection | None = None
    growth_limiter: GrowthLimiter | None = None
    _waiter_count = 0

    async def check_version(self) -> None:
        """Do nothing: the base class would connect on import. Migration checks the version."""

    @asynccontextmanager
    async def transaction(self, allow_nested: bool = True) -> AsyncIterator[None]:  # type: ignore[override]
        """Replace Piccolo's, which leaks its connection if cancelled during BEGIN or COMMIT."""
        if self.current_transaction.get():
            yield
            return
        try:
            async with self.hold_connection() as connection, connection.transaction():
                transaction = PostgresTransaction(self)
                transaction.connection = connection
                token = self.current_transaction.set(transaction)
                try:
                    yield
                finally:
                    self.current_transaction.reset(token)
        except CONNECTION_ERRORS as error:
            raise self._convert_error(error) from error

    @asynccontextmanager
    async def hold_lock(self, name: str) -> AsyncIterator[None]:
        """Open a transaction that holds the advisory lock `name`."""
        async with self.transaction():
            await self.fetch_rows("SELECT pg_advisory_xact_lock(hashtext($1))", [name])
            yield

    async def fetch_rows(self, sql: str, args: Sequence[Any] = ()) -> list[Row]:
        try:
            if transaction := self.current_transaction.get():
                return cast("list[Row]", await transaction.connection.fetch(sql, *args))
            async with self.hold_connection() as connection:
                return await connection.fetch(sql, *args)
        except CONNECTION_ERRORS as error:
            raise self._convert_error(error) from error

    @asynccontextmanager
    async def hold_connection(self) -> AsyncIterator[PooledConnection]:
        """After an exception the connection returns to the pool, which resets or discards it."""
        pool = self.pool
        assert pool
        connection, is_spare = await self._acquire_connection(pool), False
        try:
            yield connection
            is_spare = pool is self.pool and not (self.spare_connection or self._waiter_count)
        finally:
            if is_spare:
                self.spare_connection = connection
            else:
                await pool.release(connection)
                if self.growth_limiter:
                    self.growth_limiter.report_release()

    async def _acquire_connection(self, pool: asyncpg.Pool[Row]) -> PooledConnection:
        spare, self.spare_connection = self.spare_connection, None
        if spare:
            with suppress(asyncpg.InterfaceError):  # the pool has reclaimed a closed connection
                if not spare.is_closed():
                    return spare
        self._waiter_count += 1
        try:
            if spare:
                await pool.release(spare)
            if self.growth_limiter:
                return await self.growth_limiter.acquire_connection(pool)
            return await pool.acquire()
        finally:
            self._waiter_count -= 1

    def _convert_error(self, error: Exception) -> DatabaseUnavailableError:
        if isinstance(error, asyncpg.ReadOnlySQLTransactionError):
            self.connector.is_read_only = True
            return DatabaseUnavailableError(READ_ONLY_MESSAGE)
        return DatabaseUnavailableError()

    async def run_script(self, sql: str) -> None:
        """Execute the statements in `sql` in the current transaction."""
        transaction = self.current_transaction.get()
        assert transaction
        await transaction.connection.execute(sql)

    async def copy_rows(self, table: str, columns: list[str], rows: Iterable[Any]) -> None:
        """Stream `rows` into `table` in the current transaction."""
        transaction = self.current_transaction.get()
        assert transaction
        await transaction.connection.copy_records_to_table(table, columns=columns, records=rows)

    async def run_querystring(self, querystring: QueryString, in_pool: bool = True) -> list[Row]:
        return await self.fetch_rows(*querystring.compile_string())


DB = Engine(config={})
# A dedicated connection for lease renewal, so that pool exhaustion cannot expire a lease.
LEASE_DB = Engine(config={})


async def _skip_reset(connection: asyncpg.Connection[Row]) -> None:
    """Skip asyncpg's reset query and its round trip: no request changes connection state."""


@asynccontextmanager
async def open_pools(url: str) -> AsyncIterator[None]:
    connector = DB.connector = LEASE_DB.connector = Connector(url)
    with suppress(asyncpg.ReadOnlySQLTransactionError):  # reads and backups still work
        await (await connector.connect_to_primary()).close()
    create_pool = partial(
        asyncpg.create_pool, connect=connector.open_connection, reset=_skip_reset, min_size=0
    )
    pool, lease_pool = await create_pool(max_size=POOL_SIZE), await create_pool(max_size=1)
    DB.pool, LEASE_DB.pool = pool, lease_pool
    DB.spare_connection = LEASE_DB.spare_connection = None
    try:
        yield
    finally:
        DB.pool = LEASE_DB.pool = DB.growth_limiter = None
        pool.terminate()
        lease_pool.terminate()
