"""The WebSocket route: authenticate, then process commands in order until either side closes."""

import asyncio
import uuid
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
from litestar import WebSocket, websocket
from litestar.exceptions import WebSocketDisconnect

from mao_protocol import commands, events
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts.tokens import authenticate_token
from mao_server.background import spawn_task
from mao_server.db.engine import DatabaseUnavailableError
from mao_server.node import Node
from mao_server.stream.connection import (
    IDLE_TIMEOUT_SECONDS,
    ClientConnection,
    CloseStatus,
    qualify_process_id,
)
from mao_server.websocket.dispatch import dispatch_command
from mao_server.websocket.errors import reject_command

Socket = WebSocket[Any, Any, Any]

_HANDSHAKE_TIMEOUT_SECONDS = 5
# uvicorn raises RuntimeError for a send after close.
_DISCONNECT_ERRORS = WebSocketDisconnect, OSError, RuntimeError


@websocket("/ws/stream")
async def handle_socket(socket: Socket) -> None:
    await socket.accept()
    try:
        async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
            client = await _authenticate_client(socket)
    except DatabaseUnavailableError:
        status = CloseStatus.RESYNC
    except TimeoutError, msgspec.DecodeError, ApiError:
        status = CloseStatus.UNAUTHENTICATED
    except WebSocketDisconnect:
        return
    else:
        status = await _serve_client(socket.app.state.node, socket, client)
    with suppress(*_DISCONNECT_ERRORS):  # includes the TimeoutError of a stalled peer
        async with asyncio.timeout(_HANDSHAKE_TIMEOUT_SECONDS):
            await socket.close(*status.value)


async def _receive_command(socket: Socket) -> commands.Command | None:
    message = await socket.receive()
    if message["type"] != "websocket.receive":
        raise WebSocketDisconnect(detail="closed by the client")
    return commands.decode_command(message.get("text") or message.get("bytes") or "")


async def _authenticate_client(socket: Socket) -> ClientConnection:
    token = socket.query_params.get("token")
    auth = commands.Auth(token) if token else await _receive_command(socket)
    if not isinstance(auth, commands.Auth):
        raise ApiError(ErrorReason.UNAUTHENTICATED, "The first frame must be `auth`.")
    identity = socket.scope["auth"] = await authenticate_token(auth.token)
    client_type = auth.client or socket.query_params.get("client")
    offset = (auth.time_zone or "").strip()
    return ClientConnection(
        identity.user_id,
        identity.login_id,
        process_id=qualify_process_id(identity.user_id, auth.process_id or str(uuid.uuid4())),
        device=auth.device if auth.device and auth.device.id else None,
        can_run_tools=client_type in ("cli", "electron") if auth.local is None else auth.local,
        has_url_token=bool(token),
        time_zone=datetime.strptime(offset, "%z").tzinfo if offset else None,
    )


async def _serve_client(node: Node, socket: Socket, client: ClientConnection) -> CloseStatus:
    node.hub.add_client(client)
    client.send_event(
        None, events.Connected(client.user_id, cursors=True, inbox=True, usage=True, worktrees=True)
    )
    if client.can_run_tools:
        node.broker.dispatcher.schedule_run()
    reader = spawn_task(_read_commands(node, socket, client))
    writer = spawn_task(client.write_outbox(partial(_write_frame, socket)))
    for task in reader, writer:
        task.add_done_callback(lambda _: client.close(CloseStatus.RESYNC))
    try:
        return await asyncio.shield(client.close_status)
    finally:
        client.close(CloseStatus.RESYNC)
        node.hub.remove_client(client)
        for task in reader, writer:
            task.cancel()


async def _write_frame(socket: Socket, text: str) -> None:
    try:
        await socket.send_text(text)
    except _DISCONNECT_ERRORS:
        return  # the reader closes the connection after it has executed the received commands


async def _read_commands(node: Node, socket: Socket, client: ClientConnection) -> None:
    while True:
        try:
            async with asyncio.timeout(IDLE_TIMEOUT_SECONDS):
                command = await _receive_command(socket)
        except commands.InvalidCommandError as error:
            api_error = ApiError(ErrorReason.INVALID_PARAMETER, str(error))
            reject_command(client, error.fields, api_error)
        except msgspec.DecodeError as error:
            api_error = ApiError(ErrorReason.MALFORMED_REQUEST, f"Malformed frame: {error}")
            reject_command(client, {}, api_error)
        except TimeoutError, WebSocketDisconnect:
            client.close(CloseStatus.IDLE)
            return
        else:
            if isinstance(command, commands.Ping):
                client.send_event(None, events.Pong())
            elif command:
                # Shielded: an accepted message must start its run even if the socket closes.
                await asyncio.shield(spawn_task(dispatch_command(node, client, command)))
