"""The HTTP transport that adapters share."""

import asyncio
from contextlib import suppress
from functools import cache
from typing import Any

import aiohttp
from yarl import URL

from mao_protocol.proxy import find_proxy_url
from mao_server.providers import errors
from mao_server.providers.base import ModelEndpoint
from mao_server.providers.errors import InvalidStreamError
from mao_server.providers.stream_parser import StreamParser

READ_TIMEOUT_SECONDS = 300  # reasoning, or local prompt processing, can take minutes
_MAX_ERROR_BYTES = 64 * 1024


def create_http_session(read_timeout: float = READ_TIMEOUT_SECONDS) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=read_timeout),
        cookie_jar=aiohttp.DummyCookieJar(),  # the session is shared by all users
    )


async def post_request(
    http: aiohttp.ClientSession,
    endpoint: ModelEndpoint,
    path: str,
    headers: dict[str, str],
    body: bytes,
    parser: StreamParser[Any],
) -> None:
    """POST `body` to `path` under `endpoint.base_url`, and feed the response to `parser`."""
    headers = {"Content-Type": "application/json", "Accept": "text/event-stream"} | headers
    data = aiohttp.BytesPayload(body)
    try:
        url, proxy = resolve_url_and_proxy(endpoint.base_url, path)
        async with http.post(
            url, data=data, headers=headers, proxy=proxy, allow_redirects=False
        ) as response:
            await _read_response(endpoint, response, parser)
    except (aiohttp.ClientError, TimeoutError, ValueError, InvalidStreamError) as error:
        raise errors.convert_exception(endpoint, error, http.timeout.sock_read) from None


async def _read_response(
    endpoint: ModelEndpoint, response: aiohttp.ClientResponse, parser: StreamParser[Any]
) -> None:
    content = response.content
    if response.status != 200:
        body = await read_body(response, _MAX_ERROR_BYTES)
        raise errors.parse_error_response(endpoint, response.status, body, response.headers)
    while not parser.is_done and (data := await content.readany()):
        parser.feed_bytes(data)
    if not parser.is_done:
        if not parser.event_count and response.content_type != "text/event-stream":
            raise InvalidStreamError("it is not an event stream")
        with suppress(InvalidStreamError):  # an unterminated last line may be a truncated event
            parser.feed_bytes(b"")
    if parser.error:
        raise errors.parse_error_event(endpoint, parser.error)
    if not (parser.is_done or parser.response.stop_reason):
        raise aiohttp.ClientPayloadError
    if not content.is_eof():
        # The connection is reused only if the body has been read to EOF.
        with suppress(aiohttp.ClientError, TimeoutError):
            async with asyncio.timeout(0.1):
                await content.wait_eof()


async def read_body(response: aiohttp.ClientResponse, max_bytes: int) -> bytes:
    try:
        return await response.content.readexactly(max_bytes)
    except asyncio.IncompleteReadError as short_read:
        return short_read.partial


@cache
def resolve_url_and_proxy(base_url: str, path: str) -> tuple[URL, str | None]:
    """Replaces aiohttp's `trust_env`, which uses a thread for every request."""
    url = URL(base_url.strip())
    base_path = url.path.rstrip("/").removesuffix(path)
    if path.startswith("/v1/"):
        base_path = base_path.removesuffix("/v1")
    return url.with_path(base_path + path, keep_query=True), find_proxy_url(str(url))
