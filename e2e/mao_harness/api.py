"""The harness's own REST requests and socket commands, as opposed to those of the client."""

import os
import re
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from http.client import HTTPException
from typing import Any
from urllib.parse import urlencode

import msgspec
from websockets.exceptions import WebSocketException
from websockets.sync.client import ClientConnection, connect

from mao_harness.errors import HarnessError
from mao_harness.terminal import TIMEOUT_SECONDS
from mao_mock.http_client import send_http_request
from mao_protocol import commands
from mao_protocol.address import SOCKET_PATH, parse_site_root
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Envelope
from mao_protocol.phases import BUSY_PHASES
from mao_protocol.proxy import find_proxy_url
from mao_protocol.wire import decode_json


class RejectedRequestError(HarnessError):
    def __init__(self, request: str, envelope: Envelope[Any]) -> None:
        super().__init__(f"{request} failed: {envelope.message}")
        self.code = envelope.code


class ApiClient:
    def __init__(self, url: str, token: str) -> None:
        self.url, self.token = url, token

    def send_request(self, method: str, path: str, **query: object) -> Any:
        """Return the `data` of the response. `path` is relative to /api/v1."""
        url = f"{self.url}/api/v1{path}?{urlencode(query)}".removesuffix("?")
        try:
            status, content = send_http_request(method, url, self.token, TIMEOUT_SECONDS)
            envelope = decode_json(content, Envelope[Any])
        except (OSError, HTTPException) as error:
            cause = getattr(error, "strerror", None) or repr(error)
            route = " through the proxy in HTTP(S)_PROXY" if find_proxy_url(url) else ""
            raise HarnessError(
                f"Cannot reach {self.url}{route}: {cause}. "
                "Check the URL and that the server is running."
            ) from None
        except msgspec.DecodeError:
            raise HarnessError(
                f"{self.url} answered {method} /api/v1{path} with HTTP {status} and no "
                "API envelope. Check the URL and any reverse proxy in front of the server."
            ) from None
        if envelope.code:
            raise RejectedRequestError(f"{method} /api/v1{path}", envelope)
        return envelope.data

    @contextmanager
    def open_socket(self) -> Iterator[ClientConnection]:
        socket_url = f"ws{self.url.removeprefix('http')}{SOCKET_PATH}"
        try:
            with connect(socket_url, max_queue=None, proxy=find_proxy_url(self.url)) as socket:
                socket.send(commands.Auth(self.token).encode())
                socket.recv(TIMEOUT_SECONDS)  # the `connected` frame
                yield socket
        except (OSError, WebSocketException) as error:
            raise HarnessError(
                f"The WebSocket {socket_url} failed: {error}. "
                "Check that any reverse proxy forwards the Upgrade header."
            ) from None

    def list_sessions(self, keyword: str = "", **query: object) -> list[Any]:
        """Return the main sessions whose title contains `keyword`."""
        sessions = self.send_request("GET", "/sessions", keyword=keyword, **query)
        # The result is purged, so do not rely on the server's filter alone.
        return [session for session in sessions if keyword in session["title"]]

    def list_session_ids(self, keyword: str = "") -> list[int]:
        """Like `list_sessions`, with archived sessions included."""
        pages = (self.list_sessions(keyword, status=status) for status in ("ACTIVE", "ARCHIVED"))
        return [session["id"] for page in pages for session in page]

    def purge_sessions(self, session_ids: Iterable[int]) -> None:
        """Erase each session and its descendants, cancelling their runs first."""
        for session_id in session_ids:
            deadline = time.monotonic() + TIMEOUT_SECONDS
            while True:
                try:
                    self.send_request("DELETE", f"/sessions/{session_id}", purge=1)
                    break
                except RejectedRequestError as error:
                    if error.code == ErrorReason.SESSION_NOT_FOUND.code:
                        break
                    if time.monotonic() > deadline:
                        raise
                self._cancel_runs(session_id)
                time.sleep(0.1)

    def _cancel_runs(self, session_id: int) -> None:
        path = f"/sessions/{session_id}"
        side_tasks = self.send_request("GET", f"{path}/side-tasks", recursive=1)
        with self.open_socket() as socket:
            socket.send(commands.Cancel(session_id).encode())
            for task in side_tasks:
                if task["phase"] in BUSY_PHASES:
                    socket.send(commands.CancelSideTask(task["id"]).encode())
            socket.send(commands.Ping().encode())
            socket.recv(TIMEOUT_SECONDS)  # a server may drop the commands of a closed socket


def connect_api(url: str, token_variable: str) -> ApiClient:
    """Return a client for `url`, after checking REST and the socket with the variable's token."""
    if not (root := parse_site_root(url)):
        raise HarnessError("The server URL is invalid. Pass http://HOST:PORT or https://HOST.")
    # A value that does not look like a name may be the token itself, passed by mistake.
    is_name = re.fullmatch("[A-Z_][A-Z0-9_]*", token_variable) or token_variable in os.environ
    variable = token_variable if is_name else "The variable that --token-env names"
    advice = "Set it to the output of `mao-server token USER`."
    token = os.environ.get(token_variable, "").strip()
    if not re.fullmatch("[!-~]+", token):
        raise HarnessError(f"{variable} {'holds no token' if token else 'is not set'}. {advice}")
    api = ApiClient(root, token)
    try:
        api.send_request("GET", "/users/me")
    except RejectedRequestError as error:
        if error.code == ErrorReason.UNAUTHENTICATED.code:
            raise HarnessError(f"{root} rejected the token in {variable}. {advice}") from None
        raise HarnessError(f"{root}: {error} Check the URL and the server's log.") from None
    with api.open_socket():
        return api
