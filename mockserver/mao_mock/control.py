"""The HTTP control API under /_mock/, usable from tests in any language."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Annotated, Any, cast

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler

from mao_mock.backend import Backend, MockConfigError
from mao_mock.faults import Fault
from mao_mock.peer import is_own_connection
from mao_mock.server import MockServer
from mao_protocol import limits
from mao_protocol.wire import decode_json, encode_json

_LOOPBACK_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1)(:\d+)?")


class _WaitQuery(msgspec.Struct, forbid_unknown_fields=True):
    wait: Annotated[float, msgspec.Meta(ge=0, le=3600)] = 0


class _JournalQuery(_WaitQuery):
    after: Annotated[int, msgspec.Meta(ge=0)] = 0


def _build_control_routes(server: MockServer) -> web.RouteTableDef:
    routes = web.RouteTableDef()

    @routes.get("/_mock/journal")
    async def get_journal(request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), _JournalQuery, strict=False)
        with suppress(TimeoutError):
            async with asyncio.timeout(query.wait):
                while len(server.journal) <= query.after:
                    await server.journal_changed.wait()
        return _build_json_response(server.journal[query.after :])

    @routes.post("/_mock/faults")
    async def add_fault(request: web.Request) -> web.Response:
        server.inject_fault(decode_json(await request.read(), cast(Any, Fault)))
        return _build_json_response({})

    @routes.delete("/_mock/faults")
    async def clear_faults(request: web.Request) -> web.Response:
        server.faults.clear_faults()
        return _build_json_response({})

    @routes.post("/_mock/gates/{name}")
    async def release_gate(request: web.Request) -> web.Response:
        name = request.match_info["name"]
        server.backend.handle_gate_release(name)
        server.gates.release_gate(name)
        return _build_json_response({})

    @routes.delete("/_mock/gates/{name}")
    async def close_gate(request: web.Request) -> web.Response:
        server.gates.close_gate(request.match_info["name"])
        return _build_json_response({})

    @routes.post("/_mock/frames")
    async def push_frame(request: web.Request) -> web.Response:
        text = (await request.read()).decode(errors="replace")
        for connection in server.connections:
            connection.send_text(text)
        return _build_json_response({})

    @routes.get("/_mock/problems")
    async def get_problems(request: web.Request) -> web.Response:
        return _build_json_response(server.backend.get_problems())

    @routes.get("/_mock/mismatches")
    async def get_mismatches(request: web.Request) -> web.Response:
        query = msgspec.convert(dict(request.query), _WaitQuery, strict=False)
        with suppress(TimeoutError):
            await asyncio.wait_for(server.backend.wait_for_mismatch(), query.wait)
        return _build_json_response(server.backend.get_mismatches())

    @routes.post("/_mock/reset")
    async def reset_state(request: web.Request) -> web.Response:
        server.reset_state()
        return _build_json_response({})

    return routes


def _build_json_response(data: object, status: int = 200) -> web.Response:
    return web.Response(body=encode_json(data), status=status, content_type="application/json")


def _is_own_request(request: web.Request) -> bool:
    client, server = map(request.get_extra_info, ("peername", "sockname"))
    return bool(client) and client[0] == "127.0.0.1" and is_own_connection(client[1], server[1])


@web.middleware
async def _validate_request(request: web.Request, handler: Handler) -> web.StreamResponse:
    # A web page could read a recorded conversation, or push a tool call to its client.
    origins = f"http://{request.host}", request.headers.get("Origin", "http://localhost")
    if request.path.startswith("/_mock/") and not all(map(_LOOPBACK_ORIGIN.fullmatch, origins)):
        return _build_json_response({"error": "Host and Origin must be localhost."}, 403)
    if request.path.startswith("/_mock/") and not _is_own_request(request):
        return _build_json_response(
            {"error": "Only the user who started the mock has access."}, 403
        )
    try:
        return await handler(request)
    except msgspec.DecodeError as error:
        return _build_json_response({"error": str(error)}, 400)


@asynccontextmanager
async def serve_backend(
    backend: Backend, port: int, drain_timeout: float = 0
) -> AsyncIterator[str]:
    """Serve `backend` on the loopback interface and yield the base URL.

    On exit, wait up to `drain_timeout` seconds for the open sockets to deliver their last frames.
    """
    server = MockServer(backend)
    app = web.Application(client_max_size=limits.IMPORT_BYTES, middlewares=[_validate_request])
    app.add_routes(_build_control_routes(server))
    app.router.add_route("*", "/{path:(?!_mock/).*}", server.handle_request)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
    except (OSError, OverflowError) as error:
        await runner.cleanup()
        raise MockConfigError(f"Cannot listen on port {port}: {error}. Try --port 0.") from None
    async with backend.run_lifespan(server.gates):
        try:
            yield f"http://127.0.0.1:{runner.addresses[0][1]}"
        finally:
            await server.drain_sockets(drain_timeout)
            await runner.cleanup()
