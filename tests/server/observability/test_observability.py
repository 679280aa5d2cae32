import asyncio

import aiohttp
import psutil
import pytest
from websockets.asyncio.client import connect

from tests.support.api import ApiResponseError, wait_until
from tests.support.observability import fetch_url, sum_metric, wait_for_log_lines
from tests.support.processes import wait_for_exit
from tests.support.server import fetch_rows


async def test_request_is_logged_once_with_response_request_id(server, user):
    url = f"{server.url}/api/v1/users/me"
    _, headers, _ = await fetch_url(url, Authorization=f"Bearer {user.token}")
    [line] = await wait_for_log_lines(server, request_id=headers["X-Request-Id"])
    assert (line["path"], line["status"], line["user"]) == ("/api/v1/users/me", 200, user.id)

    for request_id, is_preserved in ("from-the-proxy", True), ('"bad" id', False):
        _, headers, _ = await fetch_url(url, **{"X-Request-Id": request_id})
        assert (headers["X-Request-Id"] == request_id) == is_preserved
        assert await wait_for_log_lines(server, request_id=headers["X-Request-Id"], status=401)


async def test_api_error_with_status_200_is_logged_with_reason(server, user):
    with pytest.raises(ApiResponseError):
        await user.get("/sessions/999999999")
    await user.get("/agents")
    await wait_for_log_lines(server, user=user.id, status=200, refused="session_not_found")
    [line] = await wait_for_log_lines(server, user=user.id, path="/api/v1/agents")
    assert "refused" not in line


async def test_tokens_and_passwords_are_not_logged(server, user):
    await fetch_url(f"{server.url}/api/v1/users/me?token={user.token}")
    await fetch_url(f"{server.url}/nowhere?token={user.token}")
    credentials = {"username": "hunter2", "password": "hunter2"}
    async with aiohttp.request("POST", f"{server.url}/api/v1/auth/login", json=credentials):
        pass
    url = f"{server.url.replace('http', 'ws')}/api/ws/stream?token={user.token}"
    async with connect(url, proxy=None, additional_headers={"X-Request-Id": user.name}) as socket:
        assert "connected" in await socket.recv()
    await wait_for_log_lines(server, request_id=user.name)
    assert user.token not in server.log_path.read_text()
    assert "hunter2" not in server.log_path.read_text()


async def test_only_readiness_depends_on_database(start_server, fresh_database, cluster_url):
    server = start_server(fresh_database)
    [(name,)] = await fetch_rows(fresh_database, "SELECT current_database()")
    await fetch_rows(cluster_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    terminate_sql = (
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE datname = $1"
    )
    await fetch_rows(cluster_url, terminate_sql, name)
    assert (await fetch_url(f"{server.url}/api/ready"))[0] == 503
    assert (await fetch_url(f"{server.url}/api/health"))[0] == 200
    await fetch_rows(cluster_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert (await fetch_url(f"{server.url}/api/ready"))[0] == 200
    assert server.stop() == 0


async def test_workers_aggregate_metrics_and_exit_with_parent(
    start_server, database_url, user_factory, tmp_path
):
    server = start_server(database_url, "--workers", 2, env={"TMPDIR": str(tmp_path)})
    user = user_factory(server)
    sessions = await asyncio.gather(*(user.create_session() for _ in range(20)))
    await asyncio.gather(*(user.get(f"/sessions/{session['id']}") for session in sessions))
    await asyncio.gather(*(user.open_socket() for _ in range(6)))

    async def has_counted_all_sockets():
        return await sum_metric(server, "mao_open_sockets") == 6

    await wait_until(has_counted_all_sockets)
    for _ in range(10):  # scrapes reach different workers
        assert await sum_metric(server, "mao_requests_total", path="/api/v1/sessions/{id}") == 20

    workers = psutil.Process(server.pid).children()
    server.kill()
    await wait_for_exit(workers)
