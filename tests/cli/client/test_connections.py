import asyncio
import json

import pytest
from websockets.asyncio.server import serve

from mao_agent.client import rest_transport
from mao_agent.client.rest import RestClient
from mao_agent.client.websocket import WebSocketClient
from mao_agent.config.options import Options
from mao_agent.errors import CliError
from mao_mock import server as mock_server
from mao_protocol.bodies import NewSession
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Session
from tests.support.terminal import serve_scenario


@pytest.fixture
def mock():
    with serve_scenario("sessions: [{id: 1, title: t}]") as server:
        yield server


@pytest.fixture
def api(mock):
    return RestClient(Options(base_url=mock.url, token="token"))


def test_get_is_retried_and_post_only_with_idempotency_keys(mock, api):
    mock.fault("status", status=503, times=2)
    assert api.get_session(1).title == "t"
    mock.fault("status", status=503, handled=True)
    with pytest.raises(CliError):
        api.create_session(NewSession(title="once"))
    api.has_idempotency_keys = True
    mock.fault("status", status=503, handled=True)
    api.create_session(NewSession(title="twice"))
    assert sorted(session.title for session in api.list_sessions("ACTIVE")) == [
        "once",
        "t",
        "twice",
    ]


def test_response_of_wrong_type_reports_expected_type(api):
    with pytest.raises(CliError, match="Expected `array`"):
        api._get_data("/sessions/1", list[Session])


async def create_server_and_client(handler, timeout_ms):
    """Return a WebSocket server whose REST routes accept any token, and a client for it."""

    def handle_rest_request(connection, request):
        body = '{"code":0,"data":{"id":1,"username":"u"}}'
        return connection.respond(200, body) if "/v1/" in request.path else None

    server = await serve(handler, "127.0.0.1", 0, process_request=handle_rest_request)
    url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    options = Options(base_url=url, token="secret", timeout_ms=timeout_ms)
    return server, WebSocketClient(
        RestClient(options), options, lambda frame: None, lambda: None, print
    )


CONNECTED_FRAME = json.dumps({"type": "connected", "data": {"userId": 1}})


async def test_token_is_sent_in_url_only_after_auth_frame_is_rejected():
    paths = []

    async def accept_url_token_only(socket):
        paths.append(socket.request.path)
        await (socket.send(CONNECTED_FRAME) if "token=secret" in paths[-1] else socket.close(1003))
        await socket.wait_closed()

    server, client = await create_server_and_client(accept_url_token_only, 30_000)
    async with server:
        await client.wait_until_online()
        await client.close()
    assert ["secret" in path for path in paths] == [False, True]


async def test_client_pings_unresponsive_server_then_reconnects():
    frame_types, reconnected = [], asyncio.Event()

    async def ignore_pings(socket):
        if frame_types:
            reconnected.set()
        await socket.send(CONNECTED_FRAME)
        async for frame in socket:
            frame_types.append(json.loads(frame)["type"])

    server, client = await create_server_and_client(ignore_pings, 600)
    async with server:
        await client.wait_until_online()
        await reconnected.wait()
        await client.close()
    assert frame_types[:2] == ["auth", "ping"]


def test_post_is_retried_while_server_is_busy(mock, api, monkeypatch):
    monkeypatch.setattr(rest_transport, "_BUSY_DELAY_SECONDS", 0)
    monkeypatch.setitem(mock_server._REASON_BY_STATUS, 429, ErrorReason.SERVER_BUSY)
    mock.fault("status", status=429, times=5)
    assert api.create_session(NewSession(title="queued")).title == "queued"
    mock.fault("status", status=429, times=1_000_000)
    short_timeout_api = RestClient(Options(base_url=mock.url, token="token", timeout_ms=1000))
    with pytest.raises(CliError, match="busy"):
        short_timeout_api.get_session(1)
