"""Applies pending migrations exactly once, while other nodes keep serving."""

import asyncio
import io
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path

import asyncpg
lazy from piccolo.apps.migrations.commands.forwards import run_forwards

from mao_server.db import MIN_POSTGRES_MAJOR
from mao_server.db.engine import DB, DatabaseUnavailableError
from mao_server.db.indexes import sync_indexes
from mao_server.errors import CommandError

APP_NAME = "mao"
LOCK_NAME = "mao migrate"
MIGRATIONS_PATH = Path(__file__).parent / "migrations"
# From file names, so that `run_forwards` is imported only if a migration is pending.
MIGRATION_NAMES = sorted(path.stem for path in MIGRATIONS_PATH.glob("m*.py"))
# Other nodes' queries queue behind a waiting ALTER TABLE, so it yields to a backup or an import.
_LOCK_TIMEOUT = "200ms"
_RETRY_DELAY_SECONDS = 0.5


async def apply_migrations() -> None:
    await _upgrade_tables()
    await sync_indexes()


async def _upgrade_tables() -> None:
    """Upgrade the schema in one transaction, and retry for as long as a table is locked."""
    has_reported_wait = False
    while True:
        try:
            # Piccolo takes no lock, and records a migration outside that migration's transaction.
            async with DB.hold_lock(LOCK_NAME):
                await DB.run_script(
                    "SET LOCAL idle_in_transaction_session_timeout = 0;"
                    f"SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = '{_LOCK_TIMEOUT}'"
                )
                return await migrate_through(MIGRATION_NAMES[-1])
        except (DatabaseUnavailableError, asyncpg.DeadlockDetectedError) as error:
            if isinstance(error, DatabaseUnavailableError) and not isinstance(
                error.__cause__, asyncpg.LockNotAvailableError
            ):
                raise
            if not has_reported_wait:
                has_reported_wait = True
                print("The migration is waiting for another transaction to end.", file=sys.stderr)
            await asyncio.sleep(_RETRY_DELAY_SECONDS)


async def migrate_through(name: str) -> None:
    """Apply the migrations up to and including `name`. The caller holds `LOCK_NAME`."""
    await _validate_database()
    if await fetch_schema_version() != name:
        os.environ["PICCOLO_CONF"] = "mao_server.db.piccolo_conf"
        with redirect_stdout(io.StringIO()):
            await run_forwards(APP_NAME, name)


async def fetch_schema_version() -> str | None:
    """Return the last applied migration, or None. Raise if this program does not know it."""
    if not (await DB.fetch_rows("SELECT to_regclass('migration') IS NOT NULL"))[0][0]:
        return None
    version_sql = "SELECT max(name) FROM migration WHERE app_name = $1"
    version: str | None = (await DB.fetch_rows(version_sql, [APP_NAME]))[0][0]
    if version and version not in MIGRATION_NAMES:
        raise CommandError(
            f"The database has a newer schema ({version}) than this server. "
            "Upgrade mao-sessions on this machine."
        )
    return version


async def _validate_database() -> None:
    [(version, encoding)] = await DB.fetch_rows(
        "SELECT current_setting('server_version_num')::int / 10000, getdatabaseencoding()"
    )
    if version < MIN_POSTGRES_MAJOR:
        raise CommandError(f"PostgreSQL {version} is too old. Use {MIN_POSTGRES_MAJOR} or newer.")
    if encoding != "UTF8" or not (await DB.fetch_rows("SELECT 'É' ILIKE 'é'"))[0][0]:
        raise CommandError(
            "The database cannot search text outside ASCII. Create it with: "
            "CREATE DATABASE mao ENCODING 'UTF8' LOCALE 'C.UTF-8' TEMPLATE template0"
        )
