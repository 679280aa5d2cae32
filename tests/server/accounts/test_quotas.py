"""One user's requests cannot exhaust a worker's connections or memory."""

import asyncio
import gc
import sys
from contextlib import asynccontextmanager
from types import SimpleNamespace

import aiohttp
import asyncpg
import pytest

from mao_protocol.errors import ApiError
from mao_protocol.objects import Message, SessionExport
from mao_server import web
from mao_server.accounts import quotas
from mao_server.accounts.quotas import Quota, QuotaExceededError
from mao_server.db.engine import POOL_SIZE, open_pools
from mao_server.sessions.importing import import_session
from tests.support.api import wait_until


@asynccontextmanager
async def lock_table(database_url, table_name):
    connection = await asyncpg.connect(database_url)
    try:
        await connection.execute(f"BEGIN; LOCK {table_name}")
        yield
    finally:
        await connection.close()


async def record_admission_order(quota, user_ids):
    admitted_ids = []

    async def run_request(user_id):
        async with quota.hold_slot(user_id):
            admitted_ids.append(user_id)
            await asyncio.sleep(0)

    await asyncio.gather(*map(run_request, user_ids))
    return admitted_ids


async def test_users_alternate_regardless_of_arrival_order():
    quota = Quota("imports", per_user=1, total=1)
    assert await record_admission_order(quota, [1, 1, 1, 1, 2, 2]) == [1, 2, 1, 2, 1, 1]


async def test_timeout_rejects_request_and_releases_its_semaphores(monkeypatch):
    monkeypatch.setattr(quotas, "MAX_WAIT_SECONDS", 0.01)
    quota = Quota("imports", per_user=2, total=2)
    async with quota.hold_slot(1, has_large_body=True):
        with pytest.raises(QuotaExceededError, match="other imports"):
            await quota.hold_slot(2, has_large_body=True).__aenter__()
        async with quota.hold_slot(2):
            with pytest.raises(QuotaExceededError, match="other imports"):
                await quota.hold_slot(3).__aenter__()
    async with quota.hold_slot(2, has_large_body=True), quota.hold_slot(2):
        pass


async def test_blocked_heavy_requests_leave_connections_for_other_users(
    user, user_factory, database_url, run_sql
):
    other_user, session_id = user_factory(), (await user.create_session())["id"]
    async with asyncio.TaskGroup() as group, lock_table(database_url, "body"):
        for _ in range(POOL_SIZE):
            group.create_task(user.get("/sessions/search", keyword="needle"))
            group.create_task(user.get(f"/sessions/{session_id}/messages"))
            group.create_task(user.import_session(messages=[{"role": "USER", "content": "a"}]))
        waiters_query = "SELECT count(*) FROM pg_locks WHERE NOT granted HAVING count(*) >= 6"
        await wait_until(lambda: run_sql(waiters_query))
        assert await other_user.get("/sessions") == []
        assert len(await user.get("/sessions")) == 1
        assert (await run_sql(waiters_query))[0][0] == 6
    assert len(await user.get("/sessions")) == 1 + POOL_SIZE


async def test_request_beyond_queue_limit_gets_429(user, database_url):
    headers = {"Authorization": f"Bearer {user.token}"}
    connector = aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(user.url, headers=headers, connector=connector) as http:
        async with lock_table(database_url, "body"):
            requests = [
                asyncio.create_task(http.get("/api/v1/sessions/search?keyword=needle"))
                for _ in range(quotas.MAX_PENDING_PER_USER + 1)
            ]
            rejection = await next(asyncio.as_completed(requests))
        statuses = [response.status for response in await asyncio.gather(*requests)]
        assert (await rejection.json())["reason"] == "server_busy"
    assert (rejection.status, rejection.headers["Retry-After"]) == (429, "1")
    assert statuses.count(200) == quotas.MAX_PENDING_PER_USER


@pytest.mark.parametrize("is_chunked", [False, True])
async def test_queued_import_body_is_not_read(user, database_url, run_sql, is_chunked):
    """The server sends `100 Continue` when it starts to read the body."""
    body_requested = asyncio.Event()

    async def generate_body():
        body_requested.set()
        yield b'{"format": "mao-session/1"}'

    async def generate_blocked_body():
        yield b'{"format": "mao-session/1", "messages": [{"role": "USER", "content": "a"}]}'

    async def send_import():
        return await user.post(
            "/sessions/import", data=generate_body(), headers={"Expect": "100-continue"}
        )

    async with asyncio.TaskGroup() as group, lock_table(database_url, "body"):
        if is_chunked:  # it counts as large, so only one is admitted
            slot_count = 1
            group.create_task(user.post("/sessions/import", data=generate_blocked_body()))
        else:
            slot_count = quotas.IMPORT_QUOTA.per_user
            for _ in range(slot_count):
                group.create_task(user.import_session(messages=[{"role": "USER", "content": "a"}]))
        waiters_query = "SELECT FROM pg_locks WHERE NOT granted HAVING count(*) = $1"
        await wait_until(lambda: run_sql(waiters_query, slot_count))
        group.create_task(send_import())
        for _ in range(10):
            await user.get("/users/me")
        assert not body_requested.is_set()
    assert body_requested.is_set()


async def test_stalled_upload_times_out(monkeypatch):
    monkeypatch.setattr(web, "BODY_IDLE_SECONDS", 0.01)
    handler = SimpleNamespace(resolve_request_max_body_size=lambda: None)
    scope = {"type": "http", "query_string": b"", "headers": [], "route_handler": handler}
    request = web.WireRequest(scope, receive=asyncio.Event().wait)
    with pytest.raises(ApiError, match="body is incomplete"):
        await anext(request.stream())


async def test_import_is_freed_without_garbage_collection(user, database_url):
    """Full collections are rare, so a reference cycle would retain many documents."""
    document = SessionExport("mao-session/1", messages=[Message("USER", "a")])
    initial_count = sys.getrefcount(document)
    async with open_pools(database_url):
        gc.disable()
        try:
            await import_session(user.id, document, b"", None)
            assert sys.getrefcount(document) == initial_count
        finally:
            gc.enable()
