"""The HTTP and WebSocket server, which journals traffic and injects faults for any backend."""

import asyncio
import itertools
import time
from contextlib import suppress

from aiohttp import WSCloseCode, WSMsgType, web
from aiohttp.web import WebSocketResponse

from mao_mock import faults
from mao_mock.backend import Backend, GateRegistry, HttpRequest, HttpResponse, SocketConnection
from mao_mock.journal import JournalEntry
from mao_mock.secrets import redact_credentials
from mao_protocol import limits
from mao_protocol.address import SOCKET_PATH
from mao_protocol.errors import ErrorReason

_REASON_BY_STATUS = {
    401: ErrorReason.UNAUTHENTICATED,
    429: ErrorReason.RATE_LIMITED,
    503: ErrorReason.SHUTTING_DOWN,
}


class MockServer:
    def __init__(self, backend: Backend) -> None:
        self.backend = backend
        self.journal: list[JournalEntry] = []
        self.journal_changed = asyncio.Event()
        self.gates = GateRegistry(self.append_entry)
        self.faults = faults.FaultRegistry()
        self.connections: set[SocketConnection] = set()
        self._ref_counter = itertools.count(1)
        self._start_time = time.monotonic()
        self._reset_ref = 0  # requests and sockets up to this ref began before the last reset
        self._socket_tasks: set[asyncio.Task[None]] = set()

    def reset_state(self) -> None:
        self._reset_ref, self._start_time = next(self._ref_counter), time.monotonic()
        for connection in self.connections:
            connection.close(WSCloseCode.SERVICE_RESTART)
        for task in self._socket_tasks:
            task.cancel()
        self.journal.clear()
        self.faults.clear_faults()
        self.gates.reset_gates()
        self.backend.reset_state(self.gates)

    async def drain_sockets(self, timeout: float) -> None:
        """Wait until the backend has handled the last frames of clients that have exited."""
        if self._socket_tasks:
            await asyncio.wait(self._socket_tasks, timeout=timeout)

    def append_entry(self, entry: JournalEntry) -> None:
        if 0 < entry.ref <= self._reset_ref:
            return
        entry.at = round((time.monotonic() - self._start_time) * 1000)
        self.journal.append(redact_credentials(entry))
        self.journal_changed.set()
        self.journal_changed = asyncio.Event()

    def inject_fault(self, fault: faults.Fault) -> None:
        if isinstance(fault, faults.DropSocket) and not fault.after:
            for connection in self.connections:
                connection.close(fault.code or WSCloseCode.ABNORMAL_CLOSURE)
        else:
            self.faults.add_fault(fault)

    async def handle_request(self, raw_request: web.Request) -> web.StreamResponse:
        is_socket = raw_request.path == SOCKET_PATH
        content = await raw_request.read()
        entry = JournalEntry.from_payload(
            "open" if is_socket else "request",
            content,
            ref=next(self._ref_counter),
            method=raw_request.method,
            path=raw_request.path,
            query=dict(raw_request.query),
        )
        request = HttpRequest(entry, raw_request.rel_url.raw_path_qs, raw_request.headers, content)
        self.append_entry(entry)
        await self._apply_delay(entry)
        if entry.ref <= self._reset_ref:
            response = HttpResponse.from_error(ErrorReason.SHUTTING_DOWN, "The mock was reset.")
        elif fault := self.faults.consume_fault(faults.Status, entry):
            if fault.handled and not is_socket:
                await self.backend.handle_request(request)
            reason = _REASON_BY_STATUS.get(fault.status, ErrorReason.INTERNAL)
            response = HttpResponse.from_error(reason, "An injected fault.", fault.status)
        elif is_socket:
            return await self._handle_socket(raw_request, SocketConnection(request))
        else:
            response = await self.backend.handle_request(request)
        self.append_entry(response.to_entry(entry.ref))
        headers = {"Content-Type": response.content_type}
        return web.Response(body=response.content, status=response.status, headers=headers)

    async def _apply_delay(self, entry: JournalEntry) -> None:
        if delay := self.faults.consume_fault(faults.Delay, entry):
            await asyncio.sleep(delay.seconds)
            if delay.gate:
                await self.gates.wait_for_release(delay.gate)

    async def _handle_socket(
        self, raw_request: web.Request, connection: SocketConnection
    ) -> WebSocketResponse:
        socket = WebSocketResponse(max_msg_size=limits.FRAME_BYTES, compress=False, timeout=1)

        async def write_until_closed() -> None:
            try:
                code = await self._send_frames(socket, connection)
            except ConnectionError:
                return
            self.connections.discard(connection)
            self.append_entry(JournalEntry("close", ref=connection.ref, status=code))
            if code != WSCloseCode.ABNORMAL_CLOSURE:
                await socket.close(code=code)
            elif raw_request.transport:
                # A full close would answer the client's next frame with a TCP reset, which
                # discards the frames that the client has not read yet.
                with suppress(OSError):
                    raw_request.transport.write_eof()
                connection.inbox.put_nowait(None)

        await socket.prepare(raw_request)
        self.connections.add(connection)
        async with asyncio.TaskGroup() as tasks:
            handler = tasks.create_task(self.backend.handle_connection(connection))
            self._socket_tasks.add(handler)
            handler.add_done_callback(self._socket_tasks.discard)
            writer = tasks.create_task(write_until_closed())
            async for message in socket:
                if message.type is WSMsgType.TEXT and connection in self.connections:
                    self.append_entry(connection.build_entry("client", message.data))
                    connection.inbox.put_nowait(message.data)
            connection.inbox.put_nowait(None)
            if connection in self.connections:  # closed by the client
                self.connections.discard(connection)
                writer.cancel()
                self.append_entry(JournalEntry("close", ref=connection.ref))
        return socket

    async def _send_frames(self, socket: WebSocketResponse, connection: SocketConnection) -> int:
        """Send queued frames until the connection must close. Return the close code."""
        while isinstance(text := await connection.outbox.get(), str):
            entry = connection.build_entry("server", text)
            if entry.type == "pong":
                await socket.send_str(text)
                continue
            is_snapshot = entry.type == "session_snapshot"
            if is_snapshot and self.faults.consume_fault(faults.MissingSnapshot, entry):
                continue
            await self._apply_delay(entry)
            if self.faults.consume_fault(faults.BrokenFrame, entry):
                text = text[: len(text) // 2]
                entry = JournalEntry("server", ref=entry.ref, text=text)
            self.append_entry(entry)
            self.faults.frame_count += 1
            await socket.send_str(text)
            if drop_fault := self.faults.consume_fault(faults.DropSocket, entry):
                return drop_fault.code or WSCloseCode.ABNORMAL_CLOSURE
        return text
