"""Cost regression tests: SQL statements per route, and rows read by the hot routes."""

import asyncio
from contextlib import asynccontextmanager

import httpx
import pytest

from mao_server.accounts import users
from mao_server.app import Settings, create_app
from mao_server.db.engine import DB, Engine, open_pools
from tests.support.api import wait_until
from tests.support.server import fetch_rows

# Session 1 has 5,000 messages; 2 and 3 are its side tasks, with 5,000 and 2.
SEED_SQL = """
    INSERT INTO session (owner, agent, title, kind, parent, ancestors, had_children, message_count)
    VALUES (1, 1, 'long', 'NORMAL', NULL, '{}', true, 5000),
        (1, 1, 'long side', 'SIDE_TASK', 1, '{1}', false, 5000),
        (1, 1, 'short side', 'SIDE_TASK', 1, '{1}', false, 2);
    INSERT INTO session (owner, agent, title, execution_mode, workspace, message_count, updated_at)
    SELECT 1, 1, 'topic ' || n, CASE WHEN n % 2 = 0 THEN 'LOCAL' ELSE 'CLOUD' END,
        '/work/' || n % 500, 2, now() - n * interval '1 minute'
    FROM generate_series(1, 10000) n;
    INSERT INTO message (session, position, role, body)
    SELECT id, n, CASE WHEN n % 2 = 1 THEN 'USER' ELSE 'ASSISTANT' END, row_number() OVER ()
    FROM session, generate_series(1, message_count) n;
    INSERT INTO body (id, owner, content)
    SELECT body, 1, CASE WHEN body % 5000 = 0 THEN '登录 needle' ELSE '常见 ' || md5(body::text) END
    FROM message;
    INSERT INTO body (id, owner, content)  -- another user's, which no search reads
    SELECT -n, 2, '登录 needle' FROM generate_series(1, 2000) n;
"""
READ_STATEMENT_COUNTS = {
    "/sessions?limit=20&executionMode=CLOUD&excludeId=1": 3,
    "/sessions?limit=20&executionMode=LOCAL&workspaceWithin=/work/42": 3,
    "/sessions?limit=20&keyword=topic+9999": 3,
    "/sessions/search?keyword=needle": 5,
    "/sessions/search?keyword=登录": 5,
    "/sessions/1": 2,
    "/sessions/1/messages?roundLimit=3": 2,
    "/sessions/1/todos": 3,
    "/sessions/1/side-tasks?recursive=1": 3,
}
OTHER_STATEMENT_COUNTS = {
    "GET /sessions": 2,
    "POST /sessions": 4,
    "PUT /sessions/1/read": 3,
    "POST /sessions/2/promote-side-task": 8,
    "POST /sessions/3/promote-side-task": 8,
    "PUT /sessions/1/archive": 4,
    "DELETE /sessions/1": 4,
}


@pytest.fixture
async def client_factory(fresh_database):
    """A factory for an in-process app and its client, so that statements can be counted."""
    async with open_pools(fresh_database), DB.transaction():
        await users.add_user("owner", None)
        headers = {"Authorization": f"Bearer {await users.issue_permanent_token('owner')}"}
        await DB.run_script(SEED_SQL)
    await fetch_rows(fresh_database, "VACUUM ANALYZE")

    @asynccontextmanager
    async def open_client():
        app = create_app(Settings(fresh_database, log_level="ERROR"))
        client = httpx.AsyncClient(
            transport=httpx.ASGITransport(app), base_url="http://test/api/v1", headers=headers
        )
        async with app.lifespan(), client:
            yield client

    return open_client


async def test_statement_and_row_counts_per_route(client_factory, fresh_database, monkeypatch):
    async def count_rows_read():
        # A backend reports its counts when it exits.
        single_backend_sql = (
            "SELECT FROM pg_stat_activity WHERE datname = current_database() HAVING count(*) = 1"
        )
        await wait_until(lambda: fetch_rows(fresh_database, single_backend_sql))
        [counts] = await fetch_rows(
            fresh_database,
            "SELECT sum(seq_tup_read), sum(idx_tup_fetch) FROM pg_stat_user_tables"
            " WHERE relname IN ('session', 'message', 'body')",
        )
        return counts

    current_task, statements, original_fetch = asyncio.current_task(), [], Engine.fetch_rows

    async def record_statement(engine, run_sql, args=()):
        if asyncio.current_task() is current_task:
            statements.append(run_sql)
        return await original_fetch(engine, run_sql, args)

    async def count_statements(client, method, path):
        statements.clear()
        assert (await client.request(method, path)).json()["code"] == 0, path
        return len(statements)

    monkeypatch.setattr(Engine, Engine.fetch_rows.__name__, record_statement)
    scanned_before, fetched_before = await count_rows_read()
    round_count = 12  # PostgreSQL may change to a generic plan after five
    async with client_factory() as client:
        for _ in range(round_count):
            for path, expected_count in READ_STATEMENT_COUNTS.items():
                assert await count_statements(client, "GET", path) == expected_count, path
    scanned_after, fetched_after = await count_rows_read()
    assert scanned_after == scanned_before
    assert fetched_after - fetched_before < round_count * 1500

    async with client_factory() as client:
        for route, expected_count in OTHER_STATEMENT_COUNTS.items():
            assert await count_statements(client, *route.split()) == expected_count, route
