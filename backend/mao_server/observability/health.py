import asyncio

import asyncpg
from litestar import get

from mao_protocol.objects import Envelope
from mao_server.db.engine import DB, READ_ONLY_MESSAGE, DatabaseUnavailableError
from mao_server.web import build_envelope

_READINESS_TIMEOUT = 2


@get("/health", security=[{}])
async def check_liveness() -> Envelope[None]:
    """Liveness check. Does not query the database, because a restart cannot fix an outage."""
    return build_envelope(None)


@get("/ready", security=[{}])
async def check_readiness() -> Envelope[None]:
    """Readiness check. Returns 503 while the database is unreachable or read-only."""
    try:
        async with asyncio.timeout(_READINESS_TIMEOUT):
            await DB.fetch_rows("SELECT")
    except TimeoutError, asyncpg.PostgresError:
        raise DatabaseUnavailableError from None
    if DB.connector.is_read_only:
        raise DatabaseUnavailableError(READ_ONLY_MESSAGE)
    return build_envelope(None)


ROUTES = [check_liveness, check_readiness]
