"""Replay of a cassette in causal order.

Playback sends the server's frames and blocks at each barrier: a gate, until it is released, or a
client write, until the client repeats it. Reads are not barriers: a read is answered once playback
has reached its response.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from aiohttp import WSCloseCode
from msgspec.structs import replace

from mao_mock.backend import Backend, GateRegistry, HttpRequest, HttpResponse, SocketConnection
from mao_mock.journal import JournalEntry
from mao_mock.recording.cassette import CassetteLine
from mao_mock.recording.expectations import Expectations, is_read, is_write
from mao_mock.secrets import SecretRedactor
from mao_protocol import events
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import MessagePage

_WRITE_TIMEOUT = 10  # seconds that a request waits for the writes recorded before it
_RECONNECT_DELAY = 0.1  # seconds for a client to apply a history response before it resubscribes


class Replayer(Backend):
    """`on_mismatch` is called on the server's event loop with each new mismatch.

    With `is_terse`, the client's error omits the details, because they share its terminal.
    """

    def __init__(
        self,
        lines: list[CassetteLine],
        *,
        is_paced: bool = False,
        is_terse: bool = False,
        on_mismatch: Callable[[str], object] | None = None,
    ) -> None:
        super().__init__(on_mismatch)
        self._lines, self._is_paced, self._is_terse = lines, is_paced, is_terse
        self._playback = _Playback(lines, self.report_mismatch)

    @asynccontextmanager
    async def run_lifespan(self, gates: GateRegistry) -> AsyncIterator[None]:
        self._start_playback(gates)
        try:
            yield
        finally:
            self._task.cancel()

    def reset_state(self, gates: GateRegistry) -> None:
        super().reset_state(gates)
        self._task.cancel()
        self._playback.is_abandoned = True
        self._playback = _Playback(self._lines, self.report_mismatch)
        self._start_playback(gates)

    def handle_gate_release(self, gate: str) -> None:
        self._playback.expected.released_gates.add(gate)

    def get_problems(self) -> list[str]:
        lines = self._playback.expected.list_unmatched_lines()
        missing = [f"{line.location}: never asked for: {line.entry}" for line in lines]
        return self.get_mismatches() + missing

    async def handle_request(self, request: HttpRequest) -> HttpResponse:
        try:
            return await self._playback.answer_request(request)
        except ApiError as error:
            return HttpResponse.from_error(error.reason, self._format_error(error))

    async def handle_connection(self, connection: SocketConnection) -> None:
        try:
            await self._playback.serve_connection(connection)
        except ApiError as error:
            connection.send_text(
                events.Frame(None, events.Error(self._format_error(error))).encode()
            )
            connection.close(WSCloseCode.POLICY_VIOLATION)

    def _format_error(self, error: ApiError) -> str:
        return "The cassette has no such request." if self._is_terse else error.message

    def _start_playback(self, gates: GateRegistry) -> None:
        self._task = asyncio.create_task(self._playback.play_lines(gates, is_paced=self._is_paced))


class _Playback:
    """The state of one pass through the cassette."""

    def __init__(self, lines: list[CassetteLine], report_mismatch: Callable[[str], None]) -> None:
        self.expected = Expectations(lines)
        self.is_abandoned = False  # replaced by a reset
        self._lines, self._report_mismatch = lines, report_mismatch
        self._responses = {line.entry.ref: line for line in lines if line.entry.kind == "response"}
        self._position = 0  # index of the next line to play
        self._progress = asyncio.Event()
        self._redactor = SecretRedactor()
        self._connections: dict[int, SocketConnection] = {}  # by recorded ref, until closed

    async def answer_request(self, request: HttpRequest) -> HttpResponse:
        self._redactor.add_secret(request.bearer_token)
        if self.expected.is_read_before_purge(request.entry):
            return HttpResponse.from_data(MessagePage([]))
        line = self._match_entry(request.entry)
        if (response := self._responses.get(line.entry.ref)) is None:
            message = f"{line.location}: the cassette has no response"
            return HttpResponse.from_error(ErrorReason.INTERNAL, message, 504)
        await self._wait_for_response(response, request.entry)
        recorded = self.expected.bindings.substitute_values(response.entry)
        return HttpResponse(recorded.status, recorded.payload.encode())

    async def serve_connection(self, connection: SocketConnection) -> None:
        ref = self._match_entry(connection.handshake.entry).entry.ref
        self._connections[ref] = connection
        async for text in connection.receive_frames():
            entry = JournalEntry.from_payload("client", text, ref=ref)
            if entry.type == "ping":
                connection.send_text(events.Frame(None, events.Pong()).encode())
            elif ref in self._connections and not self.expected.is_lost_in_disconnect(entry):
                self._match_entry(entry)

    async def play_lines(self, gates: GateRegistry, *, is_paced: bool) -> None:
        previous_ms, is_disconnected = 0, False
        for line in self._lines:
            entry = line.entry
            if is_write(entry):
                await self._wait_for_match(line)
            elif entry.kind == "release":
                await gates.wait_for_release(entry.gate)
            elif is_paced and entry.kind != "request":
                await asyncio.sleep(min(max(entry.at - previous_ms, 0), 3_600_000) / 1000)
            if entry.kind == "server" and entry.type == "connected" and is_disconnected:
                await self._wait_for_history_reads()
                self._send_frame(entry, entry.ref)
                self._repeat_tool_requests(entry.ref)
                is_disconnected = False
            elif entry.kind == "server":
                self._send_frame(entry, entry.ref)
            elif entry.kind == "close" and entry.status:
                self._connections.pop(entry.ref).close(entry.status)
                is_disconnected = True
            previous_ms = entry.at
            self._position += 1
            self._notify_waiters()

    def _send_frame(self, frame: JournalEntry, ref: int) -> None:
        self._connections[ref].send_text(self.expected.bindings.substitute_values(frame).payload)

    def _repeat_tool_requests(self, ref: int) -> None:
        """Ask again for the replies that were lost while the client was offline, as a server does.

        The recorded repeats do not suffice: other replies may have been lost in this run.
        """
        for line in self._lines[: self._position]:
            is_cut_off = (
                line.entry.type == "tool_execute" and line.entry.ref not in self._connections
            )
            if is_cut_off and self.expected.has_pending_reply(line.entry):
                self._send_frame(line.entry, ref)

    async def _wait_for_history_reads(self) -> None:
        """A client that is still loading history has no cursor, and would reconnect differently."""
        for line in self._lines[: self._position]:
            if is_read(line.entry) and line.entry.path.endswith("/messages"):
                with suppress(TimeoutError):  # the read is then reported as never asked for
                    await asyncio.wait_for(self._wait_for_match(line), _WRITE_TIMEOUT)
        await asyncio.sleep(_RECONNECT_DELAY)

    async def _wait_for_match(self, line: CassetteLine) -> None:
        while line not in self.expected.matched:
            await self._progress.wait()

    async def _wait_for_response(self, response: CassetteLine, request: JournalEntry) -> None:
        while self._position <= self.expected.indexes[response]:
            try:
                async with asyncio.timeout(_WRITE_TIMEOUT):
                    await self._progress.wait()
            except TimeoutError:
                if self.is_abandoned or is_write(self._lines[self._position].entry):
                    barrier = self._lines[self._position]
                    cause = f"it was recorded after {barrier.location}: {barrier.entry}"
                    raise self._build_error(
                        f"Too early: {self._redact_entry(request)}", cause
                    ) from None

    def _match_entry(self, entry: JournalEntry) -> CassetteLine:
        self._redactor.collect_secrets(entry)
        match_entry = self.expected.match_read if is_read(entry) else self.expected.match_write
        if (line := match_entry(entry)) is None:
            entry = self._redact_entry(entry)
            raise self._build_error(f"Unexpected {entry}", *self.expected.describe_mismatch(entry))
        self._notify_waiters()
        return line

    def _notify_waiters(self) -> None:
        self._progress.set()
        self._progress.clear()

    def _build_error(self, *lines: str) -> ApiError:
        mismatch = "\n  ".join(lines)
        if not self.is_abandoned:
            self._report_mismatch(mismatch)
        return ApiError(ErrorReason.MALFORMED_REQUEST, mismatch)

    def _redact_entry(self, entry: JournalEntry) -> JournalEntry:
        return self._redactor.redact_entry(replace(entry, ref=0))
