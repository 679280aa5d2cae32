"""A reverse proxy that records the traffic to a real server in a cassette."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import aiohttp
from msgspec.structs import replace
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from yarl import URL

from mao_mock.backend import Backend, GateRegistry, HttpRequest, HttpResponse, SocketConnection
from mao_mock.journal import JournalEntry
from mao_mock.recording.cassette import create_private_file
from mao_mock.recording.writer import CassetteWriter
from mao_mock.secrets import SecretRedactor
from mao_mock.upload import parse_server_url
from mao_protocol.errors import ErrorReason
from mao_protocol.proxy import find_proxy_url

# Origin is forwarded so that the upstream server's cross-origin check still applies.
_FORWARDED_HEADERS = "Authorization", "Content-Type", "Idempotency-Key", "Accept-Language", "Origin"


class Recorder(Backend):
    def __init__(self, upstream: str, cassette: Path, secrets: Iterable[str] = ()) -> None:
        super().__init__()
        self._upstream, self._cassette = parse_server_url(upstream), cassette
        self._proxy_url = find_proxy_url(self._upstream)
        self.redactor = SecretRedactor(secrets)
        self._start_time = time.monotonic()

    @asynccontextmanager
    async def run_lifespan(self, gates: GateRegistry) -> AsyncIterator[None]:
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, proxy=self._proxy_url) as self._http:
            with create_private_file(self._cassette) as file:
                self._writer = CassetteWriter(file, self.redactor)
                with closing(self._writer):
                    yield

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        url, headers = self._prepare_request(request)
        self._write_entry(request.entry)
        try:
            async with self._http.request(
                request.entry.method,
                url,
                data=request.content or None,
                headers=headers,
                allow_redirects=False,
                skip_auto_headers=["Content-Type"],
            ) as upstream:
                content_type = upstream.headers.get("Content-Type", "application/json")
                response = HttpResponse(upstream.status, await upstream.read(), content_type)
        except (aiohttp.ClientError, TimeoutError) as error:
            problem = self._report_unreachable(error)
            response = HttpResponse.from_error(ErrorReason.INTERNAL, problem, 502)
        self._write_entry(response.to_entry(request.entry.ref))
        return response

    async def handle_connection(self, connection: SocketConnection) -> None:
        url, headers = self._prepare_request(connection.handshake)
        try:
            # aiohttp would not tunnel a ws:// URL through the proxy with CONNECT.
            socket = await connect(
                f"ws{str(url).removeprefix('http')}",
                additional_headers=headers,
                proxy=self._proxy_url,
                max_size=None,
                ping_interval=None,
                compression=None,
            )
        except (OSError, WebSocketException) as error:
            self._report_unreachable(error)
            connection.close(aiohttp.WSCloseCode.BAD_GATEWAY)
            return

        async def forward_client_frames() -> None:
            async for text in connection.receive_frames():
                self._write_entry(connection.build_entry("client", text))
                with suppress(ConnectionClosed):  # `forward_server_frames` reports the close
                    await socket.send(text)

        async def forward_server_frames() -> int:
            with suppress(ConnectionClosed):
                async for message in socket:
                    if isinstance(message, str):
                        self._write_entry(connection.build_entry("server", message))
                        connection.send_text(message)
            return socket.close_code or aiohttp.WSCloseCode.ABNORMAL_CLOSURE

        self._write_entry(connection.handshake.entry)
        async with socket:
            client_task = asyncio.create_task(forward_client_frames())
            server_task = asyncio.create_task(forward_server_frames())
            try:
                await asyncio.wait([client_task, server_task], return_when=asyncio.FIRST_COMPLETED)
                code = server_task.result() if server_task.done() else 0
            finally:
                client_task.cancel()
                server_task.cancel()
            self._write_entry(JournalEntry("close", ref=connection.ref, status=code))
            if code:
                connection.close(code)

    def handle_gate_release(self, gate: str) -> None:
        self._write_entry(JournalEntry("release", gate=gate))

    def _prepare_request(self, request: HttpRequest) -> tuple[URL, dict[str, str]]:
        self.redactor.add_secret(request.bearer_token)
        headers = {k: request.headers[k] for k in _FORWARDED_HEADERS if k in request.headers}
        return URL(self._upstream + request.target, encoded=True), headers

    def _report_unreachable(self, error: Exception) -> str:
        # `str(error)` may contain the URL, and with it a token.
        cause = getattr(error, "strerror", None) or getattr(error, "message", type(error).__name__)
        if isinstance(error, InvalidStatus):
            cause = f"the WebSocket handshake got HTTP {error.response.status_code}"
        problem = f"The recorder could not reach {self._upstream}: {cause}"
        self.report_mismatch(problem)
        return problem

    def _write_entry(self, entry: JournalEntry) -> None:
        if (entry.kind, entry.type) not in (("client", "ping"), ("server", "pong")):
            elapsed_ms = round((time.monotonic() - self._start_time) * 1000)
            self._writer.write_entry(replace(entry, at=elapsed_ms))
