import asyncio

import asyncpg
import pytest

from mao_server.db import indexes
from mao_server.db.engine import open_pools
from mao_server.db.migrate import MIGRATION_NAMES, apply_migrations
from tests.support.admin import run_failing_command, run_successful_command
from tests.support.api import wait_until
from tests.support.backups import dump_tables
from tests.support.release import RELEASE_BACKUP, load_release_database
from tests.support.server import create_database, fetch_rows

COLUMNS_SQL = """
    SELECT table_name, column_name, udt_name, is_nullable = 'YES' OR column_default IS NOT NULL
        OR is_generated = 'ALWAYS'
    FROM information_schema.columns WHERE table_schema = 'public'"""


@pytest.fixture
async def release_url(cluster_url):
    return await load_release_database(create_database(cluster_url))


async def fetch_version(url):
    return (await fetch_rows(url, "SELECT max(name) FROM migration"))[0][0]


async def test_only_migrate_upgrades_existing_schema(release_url, cluster_url, tmp_path):
    backup_path, target_url = tmp_path / "mao.zip", create_database(cluster_url)
    assert "grace" in run_successful_command(release_url, "user", "list")
    assert "mao-server migrate" in run_failing_command(release_url, "usage")
    run_successful_command(release_url, "backup", backup_path)
    assert await fetch_version(release_url) == "m001_schema"

    run_successful_command(release_url, "migrate")
    assert await fetch_version(release_url) == MIGRATION_NAMES[-1]
    for arguments in [backup_path], [RELEASE_BACKUP, "--force"]:
        run_successful_command(target_url, "restore", *arguments)
        assert await fetch_version(target_url) == MIGRATION_NAMES[-1]
        assert await dump_tables(target_url) == await dump_tables(release_url)


async def test_migrations_keep_release_statements_valid(release_url, database_url):
    old, new = [
        set(map(tuple, await fetch_rows(url, COLUMNS_SQL))) for url in (release_url, database_url)
    ]
    assert old <= new
    old_tables = {table for table, *_ in old}
    for table, column, _, is_optional in new - old:
        # Version 0.1.0 prepares `SELECT *` on these; a new column fails its open transactions.
        assert table not in ("session", "run"), f"Move {table}.{column} to a table of its own"
        assert is_optional or table not in old_tables, f"{table}.{column} needs a default"


async def test_interrupted_index_build_is_repeated(fresh_database, monkeypatch):
    monkeypatch.setattr(indexes, "OBSOLETE_INDEXES", ["todo_session"])
    async with open_pools(fresh_database):
        monkeypatch.setattr(indexes, "INDEXES", {"agent_ratio": "ON agent ((1 / (id - 1)))"})
        with pytest.raises(asyncpg.DivisionByZeroError):
            await apply_migrations()
        monkeypatch.setattr(indexes, "INDEXES", {"agent_ratio": "ON agent ((1 / id))"})
        await asyncio.gather(apply_migrations(), apply_migrations())
    state_sql = """SELECT indisvalid, to_regclass('todo_session') FROM pg_index
        WHERE indexrelid = 'agent_ratio'::regclass"""
    assert tuple(*await fetch_rows(fresh_database, state_sql)) == (True, None)


async def test_migration_yields_to_queries_while_table_is_locked(release_url):
    waits_sql = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'model'::regclass"
    backup = await asyncpg.connect(release_url)
    await backup.execute("BEGIN; TABLE model")
    async with open_pools(release_url):
        migration = asyncio.create_task(apply_migrations())
        await wait_until(lambda: backup.fetch(waits_sql))
        assert await asyncio.wait_for(fetch_rows(release_url, "TABLE model"), 60)
        assert await fetch_version(release_url) == "m001_schema"
        await backup.close()
        await migration
    assert await fetch_version(release_url) == MIGRATION_NAMES[-1]
