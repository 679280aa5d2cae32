import asyncio

import pytest
from piccolo.table import create_db_tables

from mao_server.db.engine import DB, LEASE_DB, POOL_SIZE, open_pools
from mao_server.db.migrate import apply_migrations
from mao_server.db.piccolo_app import APP_CONFIG
from mao_server.db.pool_growth import GrowthLimiter
from mao_server.errors import CommandError
from tests.support.server import create_database, fetch_rows

SCHEMA_SQL = """
    SELECT table_name || '.' || column_name, udt_name || ' ' || is_nullable
    FROM information_schema.columns WHERE table_schema = 'public' AND table_name <> 'migration'
    UNION SELECT conrelid::regclass::text,
        regexp_replace(pg_get_constraintdef(oid), ' ON UPDATE CASCADE', '')
    FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
        AND conrelid::regclass::text <> 'migration'
"""


async def test_migrations_match_table_classes(cluster_url, fresh_database):
    async with open_pools(reference_url := create_database(cluster_url)):
        await create_db_tables(*APP_CONFIG.table_classes)
    actual, expected = [
        set(map(tuple, await fetch_rows(url, SCHEMA_SQL)))
        for url in (fresh_database, reference_url)
    ]
    assert len(expected) > 100
    assert actual == expected


async def test_newer_schema_is_rejected(fresh_database):
    await fetch_rows(
        fresh_database, "INSERT INTO migration (name, app_name) VALUES ('m999_x', 'mao')"
    )
    async with open_pools(fresh_database):
        with pytest.raises(CommandError, match=r"newer schema \(m999_x\)"):
            await apply_migrations()


async def test_locale_without_case_folding_is_rejected(cluster_url):
    async with open_pools(create_database(cluster_url, "template0 LOCALE 'C'")):
        with pytest.raises(CommandError, match=r"C\.UTF-8"):
            await apply_migrations()


async def test_canceled_transaction_releases_connection(database_url):
    async def run_transactions():
        while True:
            async with DB.transaction():
                await DB.fetch_rows("SELECT 1")

    async with open_pools(database_url):
        for iteration in range(20 * POOL_SIZE):
            task = asyncio.create_task(run_transactions())
            for _ in range(iteration % 40):
                await asyncio.sleep(0)
            task.cancel()
            await asyncio.wait([task])
        async with asyncio.timeout(30):
            connections = [DB.spare_connection] if DB.spare_connection else []
            connections += [await DB.pool.acquire() for _ in range(POOL_SIZE - len(connections))]
        assert not any(connection.is_in_transaction() for connection in connections)


async def test_spare_connection_is_not_withheld_from_waiting_queries(database_url):
    async with open_pools(database_url), asyncio.timeout(30):
        queries = [LEASE_DB.fetch_rows("SELECT $1::int", [number]) for number in range(5)]
        assert [rows[0][0] for rows in await asyncio.gather(*queries)] == [0, 1, 2, 3, 4]


async def test_growth_limiter_serves_a_burst_on_one_connection(database_url):
    async with open_pools(database_url), asyncio.timeout(30):
        DB.growth_limiter = GrowthLimiter(delay_seconds=60)
        queries = [DB.fetch_rows("SELECT pg_backend_pid()") for _ in range(2 * POOL_SIZE)]
        assert len({rows[0][0] for rows in await asyncio.gather(*queries)}) == 1


async def test_growth_limiter_grows_the_pool_while_connections_are_held(database_url):
    async def hold_until_all_are_connected():
        async with DB.transaction():
            await barrier.wait()

    barrier = asyncio.Barrier(POOL_SIZE)
    async with open_pools(database_url), asyncio.timeout(30):
        DB.growth_limiter = GrowthLimiter(delay_seconds=0.001)
        await asyncio.gather(*(hold_until_all_are_connected() for _ in range(POOL_SIZE)))
        assert DB.pool.get_size() == POOL_SIZE


async def test_closed_spare_connection_is_replaced(database_url):
    async with open_pools(database_url), asyncio.timeout(30):
        [(first_pid,)] = await LEASE_DB.fetch_rows("SELECT pg_backend_pid()")
        closed_event = asyncio.Event()
        LEASE_DB.spare_connection.add_termination_listener(lambda _: closed_event.set())
        await fetch_rows(database_url, f"SELECT pg_terminate_backend({first_pid})")
        await closed_event.wait()
        [(second_pid,)] = await LEASE_DB.fetch_rows("SELECT pg_backend_pid()")
        assert second_pid != first_pid
