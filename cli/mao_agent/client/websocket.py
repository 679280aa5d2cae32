"""The client's WebSocket connection: authentication, heartbeat and reconnection with backoff."""

import asyncio
import os
import random
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import msgspec
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, WebSocketException

from mao_agent.client.proxy import find_proxy
from mao_agent.client.rest import RestClient
from mao_agent.client.rest_transport import create_unreachable_error
from mao_agent.client.threads import run_in_thread
from mao_agent.config.options import Options
from mao_agent.config.state import get_device_id
from mao_agent.errors import CliError, create_size_error
from mao_agent.output.i18n import _
from mao_protocol import events, limits
from mao_protocol.address import AUTH_FAILED_CLOSE_CODE, SOCKET_PATH
from mao_protocol.commands import Auth, Command, Device, Ping

_PING_INTERVAL_SECONDS = 5.0
_MIN_DELAY_SECONDS, _MAX_DELAY_SECONDS = 0.05, 10.0


class _AuthRejectedError(Exception):
    pass


class _DirectConnect(connect):
    def process_redirect(self, exc: Exception) -> Exception:
        """Follow no redirect, because the token would go to its target."""
        return exc


def get_local_device() -> Device:
    return Device(get_device_id(), os.uname().nodename[:128] or "terminal", sys.platform)


class WebSocketClient:
    """`on_frame` gets every frame, `connected` first, and None for a malformed frame.

    If it raises, `on_error` gets a message, and a new connection resynchronizes the sessions.
    """

    def __init__(
        self,
        api: RestClient,
        options: Options,
        on_frame: Callable[[events.Frame | None], None],
        on_state_change: Callable[[], None],
        on_error: Callable[[str], None],
    ) -> None:
        self._api, self._timeout = api, options.timeout
        self._on_frame, self._on_state_change = on_frame, on_state_change
        self._on_error = on_error
        self._is_token_in_url = False
        self._outbox: asyncio.Queue[str] | None = None
        self._connection_task: asyncio.Task[None] | None = None
        self._connect_requested = asyncio.Event()
        self._attempt_finished = asyncio.Event()
        self._has_received_frame = False
        self.is_local = False
        self.has_cursors = self.has_inbox = self.has_worktrees = False
        self.generation = 0  # the number of connections made so far
        self.last_error: CliError | None = None  # the error of the last connection attempt

    @property
    def is_online(self) -> bool:
        return self._outbox is not None

    async def wait_until_online(self) -> None:
        """Return once connected, or raise the error of one new connection attempt."""
        if self._connection_task is None:
            self._connection_task = asyncio.create_task(self._maintain_connection())
        while not self.is_online:
            self._attempt_finished.clear()
            self._connect_requested.set()
            await self._attempt_finished.wait()
            if self.last_error:
                raise self.last_error

    def send_command(self, command: Command) -> None:
        """Drop `command` while offline; callers resend after the `connected` frame."""
        if self._outbox is not None:
            self._outbox.put_nowait(command.encode())

    def check_size(self, command: Command) -> None:
        limit = limits.FRAME_BYTES if self.has_cursors else limits.MIB
        if len(command.encode().encode()) > limit:
            raise create_size_error(limit)

    async def close(self) -> None:
        if self._outbox is not None:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._outbox.join(), 1)
        if self._connection_task:
            self._connection_task.cancel()
            await asyncio.wait([self._connection_task])

    async def _maintain_connection(self) -> None:
        retry_delay, get_time = 0.0, asyncio.get_running_loop().time
        while True:
            try:
                socket, connected = await self._connect_and_authenticate()
            except CliError as error:
                self.last_error = error
                self._connect_requested.clear()
                self._attempt_finished.set()
                self._on_state_change()
            else:
                connected_at = get_time()
                try:
                    await self._receive_frames(socket, connected)
                except Exception as error:
                    message = _("Cannot handle a frame: {error}. Reconnecting.", error=repr(error))
                    self._on_error(message)
                retry_delay = 0.0 if get_time() - connected_at > 1 else retry_delay
            with suppress(TimeoutError):
                async with asyncio.timeout(retry_delay * random.uniform(0.5, 1)):
                    await self._connect_requested.wait()
            retry_delay = min(max(retry_delay * 2, _MIN_DELAY_SECONDS), _MAX_DELAY_SECONDS)

    async def _connect_and_authenticate(self) -> tuple[ClientConnection, events.Connected]:
        for _attempt in range(3):
            url, auth = await run_in_thread(self._get_credentials)
            try:
                async with asyncio.timeout(self._timeout):
                    return await self._open_socket(url, auth)
            except (OSError, WebSocketException) as error:
                raise create_unreachable_error(url, error) from None
            except _AuthRejectedError:
                await run_in_thread(self._api.get_current_user)  # refreshes an expired token
                # Older Mao servers accept a valid token only in the URL.
                is_token_valid = await run_in_thread(self._api.get_token) == auth.token
                self._is_token_in_url = is_token_valid and not self.has_cursors
        raise CliError(_("WebSocket authentication failed. Run mao-agent login."))

    def _get_credentials(self) -> tuple[str, Auth]:
        self._api.reset_personal_server()
        device = get_local_device() if self.is_local else None
        auth = Auth(self._api.get_token(), "cli", device, self._api.process_id, self.is_local)
        auth.time_zone = time.strftime("%z")
        return self._api.server.url, auth

    async def _open_socket(self, url: str, auth: Auth) -> tuple[ClientConnection, events.Connected]:
        socket_url = f"ws{url.removeprefix('http')}{SOCKET_PATH}?client=cli"
        socket = await _DirectConnect(
            socket_url + (f"&token={quote(auth.token)}" if self._is_token_in_url else ""),
            proxy=proxy.url if (proxy := find_proxy(url)) else None,
            compression=None,
            open_timeout=None,
            ping_interval=None,
            close_timeout=0.5,
            max_size=4 * limits.FRAME_BYTES,
        )
        try:
            await socket.send(auth.encode())
            while True:
                frame = _decode_frame(await socket.recv())
                if frame and isinstance(frame.event, events.Connected):
                    return socket, frame.event
        except BaseException as error:
            socket.transport.abort()
            if isinstance(error, ConnectionClosed) and socket.close_code == AUTH_FAILED_CLOSE_CODE:
                raise _AuthRejectedError from None
            raise

    async def _receive_frames(self, socket: ClientConnection, connected: events.Connected) -> None:
        self._outbox, self.last_error = asyncio.Queue(), None
        self.has_cursors = self._api.has_idempotency_keys = connected.cursors
        self.has_inbox, self.has_worktrees = connected.inbox, connected.worktrees
        self._api.has_usage = connected.usage
        self.generation += 1
        self._connect_requested.clear()
        self._attempt_finished.set()
        tasks = [
            asyncio.create_task(_send_frames(socket, self._outbox)),
            asyncio.create_task(self._send_pings(socket)),
        ]
        try:
            self._on_frame(events.Frame(None, connected))
            with suppress(ConnectionClosed):
                async for payload in socket:
                    self._has_received_frame = True
                    frame = _decode_frame(payload)
                    if frame is None or not isinstance(frame.event, events.Connected | events.Pong):
                        self._on_frame(frame)
        finally:
            self._outbox = None
            for task in tasks:
                task.cancel()
            self._on_state_change()
            await socket.close()

    async def _send_pings(self, socket: ClientConnection) -> None:
        interval, idle_seconds = min(_PING_INTERVAL_SECONDS, self._timeout / 3), 0.0
        while idle_seconds < self._timeout:
            self._has_received_frame = False
            await asyncio.sleep(interval)
            idle_seconds = 0 if self._has_received_frame else idle_seconds + interval
            self.send_command(Ping())
        socket.transport.abort()


async def _send_frames(socket: ClientConnection, outbox: asyncio.Queue[str]) -> None:
    while True:
        text = await outbox.get()
        with suppress(ConnectionClosed):
            await socket.send(text)
        outbox.task_done()


def _decode_frame(payload: str | bytes) -> events.Frame | None:
    """Return None if `payload` is malformed, and a `Pong` if its type is unknown."""
    try:
        return events.decode_frame(payload) or events.Frame(None, events.Pong())
    except msgspec.DecodeError:
        return None
