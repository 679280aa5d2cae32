import pytest
from websockets.asyncio.server import serve

from mao_agent.client.rest import RestClient
from mao_agent.client.websocket import WebSocketClient
from mao_agent.config.options import Options
from mao_agent.errors import CliError


async def test_redirect_of_handshake_is_not_followed():
    paths = []

    def redirect_handshake(connection, request):
        paths.append(request.path)
        response = connection.respond(307, "")
        response.headers["Location"] = "/elsewhere"
        return response

    async with serve(None, "127.0.0.1", 0, process_request=redirect_handshake) as server:
        options = Options(
            base_url=f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}", token="t"
        )
        client = WebSocketClient(RestClient(options), options, print, lambda: None, print)
        with pytest.raises(CliError, match="307"):
            await client.wait_until_online()
        await client.close()
    assert set(paths) == {"/api/ws/stream?client=cli"}
