"""Opens connections to the primary, and follows it to another host after a failover.

All connections go to one host. `watch_primary` probes that host every second, because no error
arrives when a host disappears, and a statement timeout would also abort slow, valid queries.
"""

import asyncio
import logging
import socket
from collections.abc import Awaitable, Callable
from typing import Any, cast
from weakref import WeakSet

import asyncpg

from mao_server.db.url import parse_database_url

type Connection = asyncpg.Connection[asyncpg.Record]

CONNECTION_ERRORS = (
    OSError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    asyncpg.PostgresConnectionError,
    asyncpg.OperatorInterventionError,
    asyncpg.TooManyConnectionsError,
    asyncpg.ObjectNotInPrerequisiteStateError,  # ALLOW_CONNECTIONS is false
    asyncpg.InvalidAuthorizationSpecificationError,
    asyncpg.InvalidCatalogNameError,
    asyncpg.IdleInTransactionSessionTimeoutError,
    asyncpg.ReadOnlySQLTransactionError,
)
PROBE_TIMEOUT_SECONDS = 5
_PROBE_INTERVAL_SECONDS = 1
_RECONNECT_SECONDS = 0.25
_PROBE_SQL = "SELECT current_setting('transaction_read_only') = 'off'"
# Not startup parameters, which PgBouncer rejects. The timeout releases a stalled node's row locks.
# Hosted services install pg_trgm in a schema that may be missing from search_path.
# lz4, which not every build has, compresses tool output several times faster than the default.
_SETUP_SQL = f"""{_PROBE_SQL},
    set_config('idle_in_transaction_session_timeout', '5s', false),
    set_config('tcp_keepalives_idle', '60', false),
    set_config('jit', 'off', false),
    (SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals)),
    (SELECT set_config('search_path',
        current_setting('search_path') || ', ' || extnamespace::regnamespace, false)
    FROM pg_extension WHERE extname = 'pg_trgm')
"""
# These detect the loss of a single connection, for example in a NAT. Availability varies by OS.
_TCP_OPTIONS = {
    "TCP_KEEPIDLE": 5,
    "TCP_KEEPALIVE": 5,
    "TCP_KEEPINTVL": 2,
    "TCP_KEEPCNT": 4,
    "TCP_USER_TIMEOUT": 30_000,
}
_logger = logging.getLogger(__name__)


class Connector:
    def __init__(self, url: str) -> None:
        self._host_urls, self._timeout = parse_database_url(url)
        self._current_url = ""
        self._connections = WeakSet[Connection]()
        self._is_unresponsive = False
        self.is_read_only = False

    async def open_connection(self, *pool_arguments: Any, **pool_options: Any) -> Connection:
        """Connect to the current host. This is the pools' `connect` callback."""
        if self._is_unresponsive:  # otherwise each queued request would wait for its own timeout
            raise ConnectionError("the database is unresponsive")
        connection, is_writable = await self._connect_to_host(self._current_url)
        self.is_read_only |= not is_writable
        return connection

    async def connect_to_primary(self) -> Connection:
        """Return a connection to the current host if it is writable, else switch to one that is.

        If none is writable, stay on the current host, because a standby may return stale data.
        """
        errors: list[Exception] = []
        fallback_url = ""
        for url in sorted(self._host_urls, key=lambda url: url != self._current_url):
            try:
                connection, is_writable = await self._connect_to_host(url)
            except (*CONNECTION_ERRORS, asyncpg.PostgresError) as error:
                errors.append(error)
                if url == self._current_url:
                    self._set_unresponsive(isinstance(error, TimeoutError))
                continue
            if is_writable:
                self._select_host(url, connection)
                return connection
            connection.terminate()
            if not fallback_url and self._current_url in ("", url):
                fallback_url = url
        if not fallback_url:
            raise errors[0]
        self._current_url, self._is_unresponsive, self.is_read_only = fallback_url, False, True
        raise asyncpg.ReadOnlySQLTransactionError("the database is read-only")

    async def watch_primary(self, on_connect: Callable[[Connection], Awaitable[None]]) -> None:
        """Run until cancelled. `on_connect` receives each new probe connection."""
        last_problem = ""
        while True:
            try:
                connection = await self.connect_to_primary()
                try:
                    await self._await_response(on_connect(connection))
                    if last_problem:
                        host_number = self._host_urls.index(self._current_url) + 1
                        _logger.warning("The database is available on host %d", host_number)
                        last_problem = ""
                    await self._probe_until_read_only(connection)
                finally:
                    connection.terminate()
            except (*CONNECTION_ERRORS, asyncpg.PostgresError) as error:
                if (problem := str(error) or "timed out") != last_problem:
                    _logger.warning("The database is unavailable: %s", last_problem := problem)
            await asyncio.sleep(
                _PROBE_INTERVAL_SECONDS if self.is_read_only else _RECONNECT_SECONDS
            )

    async def _probe_until_read_only(self, connection: Connection) -> None:
        while not self.is_read_only:
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
            if not await self._await_response(connection.fetchval(_PROBE_SQL)):
                self.is_read_only = True

    async def _await_response[T](self, query: Awaitable[T]) -> T:
        task = asyncio.ensure_future(query)
        try:
            # Short waits, so that a suspended or busy process does not count as a timeout.
            for _ in range(PROBE_TIMEOUT_SECONDS):
                if (await asyncio.wait([task], timeout=1))[0]:
                    return task.result()
        finally:
            task.cancel()
        self._set_unresponsive(True)
        raise TimeoutError

    def _set_unresponsive(self, is_unresponsive: bool) -> None:
        self._is_unresponsive = is_unresponsive
        if is_unresponsive:
            self._abort_connections()

    def _select_host(self, url: str, new_connection: Connection) -> None:
        # A session can remain read-only after the database has become writable.
        if url != self._current_url or self.is_read_only:
            self._abort_connections(excluded=new_connection)
        self._current_url, self._is_unresponsive, self.is_read_only = url, False, False

    def _abort_connections(self, excluded: Connection | None = None) -> None:
        """Fail all pending queries, as a connection reset does."""
        for connection in self._connections:
            if connection is not excluded and not connection.is_closed():
                _get_transport(connection).abort()

    async def _connect_to_host(self, url: str) -> tuple[Connection, bool]:
        """Return a configured connection, and whether it is writable."""
        async with asyncio.timeout(self._timeout):
            connection = await asyncpg.connect(
                url, server_settings={"application_name": "mao-server"}, statement_cache_size=256
            )
            try:
                _enable_keepalive(connection)
                self._connections.add(connection)
                return connection, await connection.fetchval(_SETUP_SQL)
            except BaseException:
                connection.terminate()
                raise


def _get_transport(connection: Connection) -> asyncio.Transport:
    """asyncpg has no public accessor."""
    return cast(asyncio.Transport, cast(Any, connection)._transport)


def _enable_keepalive(connection: Connection) -> None:
    tcp_socket = _get_transport(connection).get_extra_info("socket")
    if tcp_socket and tcp_socket.family != socket.AF_UNIX:
        tcp_socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _TCP_OPTIONS.items():
            if option := getattr(socket, name, None):
                tcp_socket.setsockopt(socket.IPPROTO_TCP, option, value)
