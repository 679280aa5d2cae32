"""Saved logins, against the real server."""

import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from mao_agent.client.rest import RestClient
from mao_agent.client.server import get_configured_server
from mao_agent.client.websocket import WebSocketClient
from mao_agent.config.options import Options
from mao_agent.config.state import ensure_state_directory, get_device_id
from mao_server.accounts import users
from mao_server.db.engine import open_pools
from tests.support.command import run_mao_agent
from tests.support.model import generate_marker
from tests.support.server import run_sync
from tests.support.terminal import serve_scenario


@pytest.fixture
def username(server):
    async def add_user():
        async with open_pools(server.database_url):
            await users.add_user(username, "correct horse")

    username = generate_marker("user")
    run_sync(add_user())
    login_arguments = "login", "--base-url", server.url, "--username", username
    assert run_mao_agent(*login_arguments, stdin_bytes=b"wrong") == (
        1,
        "",
        "Wrong user name or password.\n",
    )
    assert run_mao_agent(*login_arguments, stdin_bytes=b"correct horse\r\n").exit_code == 0
    return username


def overwrite_saved_tokens(**tokens):
    server = get_configured_server(Options())
    server.save_login(replace(server.read_login(), **tokens))


def test_saved_login_is_private_per_server_and_removed_at_logout(username, server):
    assert run_mao_agent("status").stdout == f"Logged in to {server.url} as {username}.\n"
    assert run_mao_agent("ls").exit_code == 0
    directory = ensure_state_directory()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in directory.iterdir()}
    assert (modes, stat.S_IMODE(directory.stat().st_mode)) == ({0o600}, 0o700)
    with serve_scenario("") as other_server:
        assert "mao-agent login" in run_mao_agent("ls", "--base-url", other_server.url).stderr
        assert not other_server.get_journal()
    token = get_configured_server(Options()).read_login().access_token
    check_arguments = "status", "--check", "--base-url", server.url, f"--token={token}"
    assert f"accepts it, as user {username}" in run_mao_agent(*check_arguments).stdout
    assert run_mao_agent("logout").exit_code == 0
    result = run_mao_agent(*check_arguments)
    assert (result.exit_code, result.stdout, "refused the token" in result.stderr) == (1, "", True)
    assert "personal server" in run_mao_agent("status").stdout
    assert (
        "refused the token"
        in run_mao_agent("ls", "--base-url", server.url, f"--token={token}").stderr
    )


async def test_expired_token_is_refreshed_once_for_concurrent_clients(username):
    overwrite_saved_tokens(access_token="expired")
    request_log = []
    rest_clients = [RestClient(Options(debug=True), request_log.append) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        assert {user.username for user in pool.map(RestClient.get_current_user, rest_clients)} == {
            username
        }
    assert request_log.count("POST /auth/refresh 200") == 1
    overwrite_saved_tokens(access_token="expired")
    websocket_client = WebSocketClient(
        rest_clients[0], Options(), lambda frame: None, lambda: None, print
    )
    await websocket_client.wait_until_online()
    await websocket_client.close()
    assert request_log.count("POST /auth/refresh 200") == 2
    overwrite_saved_tokens(access_token="expired", refresh_token="expired")
    assert "Run mao-agent login" in run_mao_agent("ls").stderr


def test_concurrent_clients_get_same_device_id():
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(lambda _: get_device_id(), range(8)))) == 1
