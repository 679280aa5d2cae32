"""Authenticated REST requests with retries, over pooled connections. Thread-safe."""

import os
import select
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPConnection, HTTPException
from typing import Any
from urllib.parse import urlencode, urlsplit

import msgspec

from mao_agent.client.proxy import create_http_connection, find_proxy
from mao_agent.client.server import Server, get_configured_server
from mao_agent.config.options import Options
from mao_agent.errors import TRANSIENT_REASONS, UNREACHABLE, CliError, create_server_error
from mao_agent.output.i18n import _
from mao_protocol import objects
from mao_protocol.bodies import RefreshRequest
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import LoginResult
from mao_protocol.wire import decode_json, encode_json, sanitize_text
lazy from mao_agent.client.personal import ensure_server

IMPORT_PATH, CHUNK_PATH = "/sessions/import", "/imports"
_IMPORT_TIMEOUT_SECONDS = 3600  # the server is silent while it stores a large document
_RETRY_DELAYS_SECONDS = (0.05, 0.2)
_BUSY_DELAY_SECONDS = 1
# Mao sends no `reason`, and returns "forbidden" for another user's session.
_REASONS_BY_CODE = {
    1001: ErrorReason.UNAUTHENTICATED,
    1002: ErrorReason.SESSION_NOT_FOUND,
    1003: ErrorReason.REFRESH_EXPIRED,
    1004: ErrorReason.REFRESH_EXPIRED,
    1005: ErrorReason.WRONG_PASSWORD,
    1006: ErrorReason.ACCOUNT_DISABLED,
    2001: ErrorReason.INVALID_PARAMETER,
    2002: ErrorReason.MISSING_PARAMETER,
    3002: ErrorReason.SESSION_NOT_FOUND,
}


def _print_to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


class RestTransport:
    """Paths are relative to `/api/v1`. Every failure raises `CliError`."""

    def __init__(self, options: Options, log: Callable[[str], None] = _print_to_stderr) -> None:
        self._options, self._log = options, log
        self.process_id = os.urandom(16).hex()
        self._server: Server | None = None
        self._personal_server: Server | None = None  # the latest, which may have exited
        self._server_lock = threading.Lock()
        self._idle_connections: list[tuple[str, HTTPConnection]] = []
        self.has_idempotency_keys = False  # True if the server honors Idempotency-Key
        self.has_usage = False  # True if the server reports `Session.usage`

    @property
    def server(self) -> Server:
        """The configured server, or else the personal server, which is started on demand."""
        with self._server_lock:
            self._server = self._server or get_configured_server(self._options)
            if not self._server:
                self._server = self._personal_server = ensure_server(
                    self._options.demo,
                    self._log,
                    self.process_id,
                    self._personal_server,
                    is_chat=self._options.command == "chat",
                )
            return self._server

    def reset_personal_server(self) -> None:
        """Call before connecting: another process may own the port of a dead personal server."""
        if self._server and self._server.is_personal:
            self._server = None

    def get_token(self) -> str:
        server = self.server
        if server.token:
            return server.token
        if login := server.read_login():
            return login.access_token
        raise create_server_error(ErrorReason.UNAUTHENTICATED)

    def _refresh_token(self, rejected_token: str) -> None:
        """Replace `rejected_token`, unless another process has already refreshed the login."""
        server = self.server
        if server.token:
            self.reset_personal_server()
            if self.get_token() != rejected_token:
                return
            message = _("The server refused the token. Check MAO_TOKEN or --token.")
            raise CliError(message, ErrorReason.UNAUTHENTICATED)
        with server.login_file.hold_lock():
            login = server.read_login()
            if login and login.access_token == rejected_token:
                body = RefreshRequest(login.refresh_token)
                try:
                    data = self._send_request("POST", "/auth/refresh", body)
                    server.save_login(decode_data(data, LoginResult))
                except CliError as error:
                    if error.reason == ErrorReason.REFRESH_EXPIRED:
                        raise create_server_error(ErrorReason.UNAUTHENTICATED) from None
                    raise

    def _get_data[T](self, path: str, data_type: type[T], **query: object) -> T:
        return decode_data(self._send_with_retry("GET", path + encode_query(query)), data_type)

    def _post_data[T](self, path: str, data_type: type[T], body: object = None, key: str = "") -> T:
        return decode_data(self._send_with_retry("POST", path, body, key), data_type)

    def close(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle_connections.pop()[1].close()

    def _send_with_retry(
        self, method: str, path: str, body: object = None, idempotency_key: str = ""
    ) -> bytes:
        """Send an authenticated request, with token refresh and retries."""
        if method == "POST" and not idempotency_key:
            idempotency_key = os.urandom(16).hex()
        retry_delays, has_refreshed = list(_RETRY_DELAYS_SECONDS), False
        deadline = time.monotonic() + self._get_timeout(path)
        while True:
            self._close_stale_connections()
            token = self.get_token()
            try:
                return self._send_request(method, path, body, token, idempotency_key)
            except CliError as error:
                if error.reason == ErrorReason.UNAUTHENTICATED and not has_refreshed:
                    has_refreshed = True
                    self._refresh_token(token)
                elif error.reason == ErrorReason.SERVER_BUSY and time.monotonic() < deadline:
                    time.sleep(_BUSY_DELAY_SECONDS)  # rejected before any processing
                elif retry_delays and self._can_retry(method, error):
                    time.sleep(retry_delays.pop(0))
                else:
                    raise

    def _get_timeout(self, path: str) -> float:
        is_import = path in (IMPORT_PATH, CHUNK_PATH)
        return _IMPORT_TIMEOUT_SECONDS if is_import else self._options.timeout

    def _can_retry(self, method: str, error: CliError) -> bool:
        """Retry a request that the server may have processed only if it is idempotent."""
        if error.reason not in TRANSIENT_REASONS or isinstance(error.__cause__, TimeoutError):
            return False
        if method == "POST" and (self.has_idempotency_keys or self.server.is_personal):
            return True
        is_unsent = isinstance(error.__cause__, ConnectionRefusedError)
        return is_unsent or method in ("GET", "PUT", "PATCH")

    def _send_request(
        self, method: str, path: str, body: object, token: str = "", idempotency_key: str = ""
    ) -> bytes:
        url = self.server.url
        headers = {"Idempotency-Key": idempotency_key} if idempotency_key else {}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        if body is not None:
            headers["Content-Type"] = "application/json"
        content = body if body is None or isinstance(body, bytes) else encode_json(body)
        connection = self._acquire_connection(url)
        try:
            if not connection.sock:
                connection.connect()
            connection.sock.settimeout(self._get_timeout(path))
            connection.request(method, f"{urlsplit(url).path}/api/v1{path}", content, headers)
            response = connection.getresponse()
            response_body = response.read()
        except (OSError, HTTPException) as error:
            connection.close()
            raise create_unreachable_error(url, error) from error
        self._idle_connections.append((url, connection))
        if self._options.debug:
            self._log(f"{method} {path} {response.status}")
        return _unwrap_envelope(response_body, response.status, url)

    def _close_stale_connections(self) -> None:
        """Clear the pool if its last socket is readable, which means the server closed it."""
        sockets = [connection.sock for _url, connection in self._idle_connections[-1:]]
        with suppress(OSError, TypeError, ValueError):  # the socket is already closed
            if sockets and not select.select(sockets, [], [], 0)[0]:
                return
        self.close()
        self.reset_personal_server()

    def _acquire_connection(self, url: str) -> HTTPConnection:
        with suppress(IndexError):
            connection_url, connection = self._idle_connections.pop()
            if connection_url == url:
                return connection
            connection.close()
        return create_http_connection(url, self._options.timeout)


def decode_data[T](data: bytes, data_type: type[T]) -> T:
    try:
        return msgspec.json.decode(data, type=data_type)  # already sanitized with its envelope
    except msgspec.DecodeError as error:
        message = _("Cannot decode the server's response: {cause}.", cause=error)
        raise CliError(message) from None


def create_unreachable_error(url: str, error: BaseException) -> CliError:
    cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
    if isinstance(error, ConnectionError) and error.errno:  # asyncio's message omits the cause
        cause = os.strerror(error.errno)
    if proxy := find_proxy(url):
        message = _(
            "Cannot reach the server at {url} through the proxy {proxy} ({cause}). "
            "Check {name} and NO_PROXY.",
            url=url,
            proxy=proxy.address,
            cause=cause,
            name=proxy.variable_name,
        )
        return CliError(message, UNREACHABLE)
    message = _(
        "Cannot reach the server at {url} ({cause}). Check its address and that it is running.",
        url=url,
        cause=cause,
    )
    return CliError(message, UNREACHABLE)


class _RawEnvelope(objects.Envelope[Any]):
    data: msgspec.Raw = msgspec.Raw(b"null")


def _unwrap_envelope(response_body: bytes, status: int, url: str) -> bytes:
    try:
        envelope = decode_json(response_body, _RawEnvelope)
    except msgspec.DecodeError:
        message = _(
            "{url} answered HTTP {status}: it is not a Mao server, or lacks this feature.",
            url=url,
            status=status,
        )
        raise CliError(message, UNREACHABLE if status in (502, 503, 504) else None) from None
    if envelope.code:
        reason = envelope.reason or _REASONS_BY_CODE.get(envelope.code)
        raise create_server_error(reason, envelope.message)
    return bytes(envelope.data)


def encode_query(parameters: dict[str, object]) -> str:
    encoded_values = {
        name: "1" if value is True else sanitize_text(str(value))
        for name, value in parameters.items()
        if value is not None and value is not False
    }
    return f"?{urlencode(encoded_values)}" if encoded_values else ""
