"""`migrate`, `backup` and `restore`."""

import asyncio
import time
from argparse import Namespace

from mao_protocol.discovery import ServerFiles, get_data_directory
from mao_server.commands.database import get_external_url, use_connection
from mao_server.db.engine import DB
from mao_server.db.migrate import apply_migrations, fetch_schema_version
from mao_server.errors import CommandError
from mao_server.personal.pidfile import exclude_lock_holders
from mao_server.personal.schema import count_team_accounts
lazy from mao_server import backup

_DISCONNECT_SECONDS = 2  # a connection's backend outlives its client briefly
# This process has one connection until the restore starts. The address of another role's is null.
_OTHER_HOSTS_SQL = """
    SELECT DISTINCT CASE WHEN client_port = -1 THEN 'a Unix socket'
        ELSE coalesce(host(client_addr), 'an unknown address') END
    FROM pg_stat_activity
    WHERE datname = current_database() AND application_name = 'mao-server'
        AND pid <> pg_backend_pid()
"""


@use_connection
async def migrate_schema(options: Namespace) -> None:
    await apply_migrations()
    print("The schema is up to date.")


@use_connection
async def create_backup(options: Namespace) -> None:
    print(f"Wrote {await backup.write_backup(options.file):,} sessions to {options.file}.")


@use_connection
async def restore_backup(options: Namespace) -> None:
    contents = None

    async def check_target() -> None:
        nonlocal contents
        if (contents := await _describe_contents()) and not options.force:
            raise CommandError(
                f"A restore would erase {contents}. Point MAO_DATABASE_URL or MAO_DATA_DIR at a "
                "new database. To erase this one instead, back it up and give --force."
            )

    files = ServerFiles(get_data_directory(), is_demo=False, database_url=get_external_url())
    with backup.open_backup(options.file) as source:
        await check_target()  # before the personal server is stopped or a table is locked
        # The restore revokes the personal server's token; the next client starts a new server.
        with exclude_lock_holders(files.pid_file):
            if contents:
                await _require_no_other_process()
            session_count = await backup.restore_backup(source, check_target)
    if contents:
        print(f"Erased {contents}.")
    print(f"Restored {session_count:,} sessions from {options.file}.")


async def _require_no_other_process() -> None:
    """A node would keep serving its open sockets, whose user ids the restore gives to others."""
    deadline = time.monotonic() + _DISCONNECT_SECONDS
    while hosts := [row[0] for row in await DB.fetch_rows(_OTHER_HOSTS_SQL)]:
        if time.monotonic() > deadline:
            raise CommandError(
                f"Another mao-server is connected to this database, from {', '.join(hosts)}. "
                "Stop it first. Nothing was changed."
            )
        await asyncio.sleep(0.05)


async def _describe_contents() -> str | None:
    """Return what a restore would erase, or None if there is no account and no session."""
    if not await fetch_schema_version():
        return None
    [(name, session_count)] = await DB.fetch_rows(
        "SELECT current_database(), count(*) FROM session"
    )
    if not ((account_count := await count_team_accounts()) or session_count):
        return None
    return (
        f"all data in the database {name}: its accounts ({account_count:,}), "
        f"sessions ({session_count:,}, including deleted ones), tokens, models, agents and usage"
    )
