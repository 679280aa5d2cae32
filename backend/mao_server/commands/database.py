"""The decorators that open the database for a command."""

import asyncio
import os
import sys
from argparse import Namespace
from collections.abc import Awaitable, Callable
from functools import cache
from pathlib import Path

import asyncpg

from mao_protocol.discovery import get_data_directory
from mao_server import cluster
from mao_server.db.connection import open_database
from mao_server.db.migrate import apply_migrations, fetch_schema_version
from mao_server.personal.schema import check_schema, count_team_accounts

type AsyncHandler = Callable[[Namespace], Awaitable[None]]


def get_external_url() -> str:
    return os.environ.get("MAO_DATABASE_URL", "").strip()


def resolve_database_url() -> str:
    """Return MAO_DATABASE_URL, or start the private cluster and return its URL."""
    if external_url := get_external_url():
        return external_url
    directory = get_data_directory()
    _report_private_database(directory)
    return cluster.ensure_cluster(directory)


@cache  # a command may open the database twice
def _report_private_database(directory: Path) -> None:
    print(f"MAO_DATABASE_URL is unset: using the private database in {directory}.", file=sys.stderr)


def use_connection(command: AsyncHandler) -> Callable[[Namespace], None]:
    """Run `command` on the database, whatever its schema."""

    async def run_command(url: str, options: Namespace) -> None:
        async with open_database(url):
            await command(options)

    return lambda options: asyncio.run(run_command(resolve_database_url(), options))


def use_database(command: AsyncHandler) -> Callable[[Namespace], None]:
    """Run `command` without upgrading a team's schema. It fails only if it needs a newer one."""

    async def run_command(options: Namespace) -> None:
        is_empty = not await fetch_schema_version()
        if is_empty or not (get_external_url() or await count_team_accounts()):
            await apply_migrations()
        try:
            await command(options)
        except (asyncpg.UndefinedTableError, asyncpg.UndefinedColumnError) as error:
            raise await check_schema() or error from None

    return use_connection(run_command)
