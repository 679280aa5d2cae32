"""Opens the database for a command, and converts failures to `CommandError`."""

from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import asyncpg

from mao_server.db.engine import open_pools
from mao_server.errors import CommandError

_INVALID_URL_MESSAGE = (
    "MAO_DATABASE_URL must look like postgresql://USER:PASSWORD@HOST:5432/NAME, "
    "with any @ : / ? # in the password percent-encoded."
)


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[None]:
    async with AsyncExitStack() as stack:
        # With an unescaped @, errors would echo part of the password as the host or port.
        if url.count("@") > 1:
            raise CommandError(_INVALID_URL_MESSAGE)
        try:
            await stack.enter_async_context(open_pools(url))
        except ValueError, OverflowError:
            raise CommandError(_INVALID_URL_MESSAGE) from None
        except (OSError, asyncpg.PostgresError, asyncpg.InterfaceError) as error:
            raise CommandError(
                f"Cannot reach the database: {str(error) or 'timed out'}. "
                "Check MAO_DATABASE_URL, and that PostgreSQL is running."
            ) from None
        try:
            yield
        except asyncpg.PostgresError as error:
            raise CommandError(f"The database returned an error: {error}") from None
