"""Keeps the view of one subscribed session complete across joins and reconnects."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Protocol

from msgspec.structs import replace

from mao_agent.client.threads import run_in_thread
from mao_agent.errors import TRANSIENT_REASONS, CliError, create_server_error, create_timeout_error
from mao_agent.output.i18n import _
from mao_agent.session.transport import Transport
from mao_agent.session.updates import HistoryRewound, MessagesMissed, Update
from mao_protocol import events
from mao_protocol.commands import Cursor, Subscribe, Unsubscribe
from mao_protocol.errors import ErrorReason
from mao_protocol.events import Frame
from mao_protocol.objects import Message, Session
from mao_protocol.phases import BUSY_PHASES, Phase
from mao_protocol.view import SessionView, truncate_history

RECAP_ROUNDS = 3
_SNAPSHOT_TIMEOUT = 5.0
_IDLE_TIMEOUT = 15.0


class SessionListener(Protocol):
    def show_update(self, update: Update) -> None: ...
    def handle_event(self, event: events.Event) -> None: ...
    def handle_view_change(self, was_owned: bool, has_ended: bool) -> None: ...
    def read_instructions(self) -> str | None: ...
    def stop_tools(self) -> None: ...


class SessionSubscription:
    """Applies frames in order: while history is fetched for one, later frames are buffered."""

    def __init__(self, session: Session, transport: Transport, listener: SessionListener) -> None:
        self._transport, self._listener = transport, listener
        self._socket, self._options = transport.socket, transport.options
        self.id, self.view = session.id, SessionView(session.id, title=session.title)
        self.sync_error: CliError | None = None  # why `view` cannot be updated
        self.omitted_round_count: int | None = 0  # by the last recap; None if unknown
        self._subscribed_at: float | None = None  # None unless a snapshot is outstanding
        self._last_frame_at = time.monotonic()
        self._buffer: list[Frame] | None = None
        self._join_snapshot: asyncio.Future[Frame] | None = None
        self._view_changed = asyncio.Event()
        self._fetch_task: asyncio.Task[None] | None = None

    @property
    def is_synchronized(self) -> bool:
        return self._subscribed_at is None and self._buffer is None and self._socket.is_online

    def subscribe(self, after: Cursor | None = None) -> None:
        self._subscribed_at = time.monotonic()
        self._socket.send_command(Subscribe(self.id, after))
        if after is None and (self.view.live_run or self._buffer is not None):
            self.receive_frame(Frame(self.id, events.HistoryReload()))

    async def refresh_view(self) -> None:
        """Apply a fresh snapshot. On a timeout, `check_timeouts` goes on requesting one."""
        self.subscribe()
        with suppress(TimeoutError):
            async with asyncio.timeout(_SNAPSHOT_TIMEOUT):
                while not self.is_synchronized:
                    self._view_changed.clear()
                    await self._view_changed.wait()

    def unsubscribe(self) -> None:
        self._socket.send_command(Unsubscribe(self.id))
        if self._fetch_task:
            self._fetch_task.cancel()

    @asynccontextmanager
    async def join_stream(self, round_count: int) -> AsyncIterator[list[Message]]:
        """Yield the recap up to a fresh snapshot, and buffer frames until the block exits."""
        rest = self._transport.rest
        self._join_snapshot = snapshot = asyncio.get_running_loop().create_future()
        try:
            self.subscribe()
            await asyncio.wait([snapshot], timeout=min(_SNAPSHOT_TIMEOUT, self._options.timeout))
            if not snapshot.done():
                raise self._socket.last_error or create_timeout_error()
            frame = snapshot.result()
            if frame.event.todos is None:
                todos = await run_in_thread(rest.list_todos, self.id)
                frame = replace(frame, event=replace(frame.event, todos=todos))
            # A live run is rebuilt from the history, so it needs the full messages.
            is_brief = self._socket.has_cursors and not self.view.live_run
            page = await run_in_thread(
                rest.get_message_page,
                self.id,
                roundLimit=round_count,
                brief=is_brief,
                numbered=True,
            )
            history = page.messages
            self.omitted_round_count = page.earlier_round_count if page.has_more else 0
            assert self._buffer
            self._buffer.pop(0)
            self._apply_frame(frame, history)
            run = self.view.live_run
            last_id = run.after_message_id if run else self.view.last_message_id
            yield [m for m in truncate_history(frame.event, history) if m.id <= last_id]
        finally:
            self._join_snapshot = None
            if snapshot.done() and not snapshot.exception():
                self._flush_buffer()

    def receive_frame(self, frame: Frame) -> None:
        self._last_frame_at = time.monotonic()
        event, is_waiting = frame.event, self._subscribed_at is not None
        if isinstance(event, events.SessionSnapshot):
            if not is_waiting and not self._socket.has_cursors:
                return  # Mao broadcasts the snapshots that other sockets request
            self._subscribed_at = self.sync_error = None
        elif is_waiting and isinstance(event, events.Error) and is_generic_error(event):
            self._handle_rejection(create_server_error(event.reason, event.message))
            return
        self._process_frame(frame)

    def check_timeouts(self) -> None:
        """Called periodically, so that a lost frame cannot block the session indefinitely."""
        now, timeout = time.monotonic(), self._options.timeout
        if self._join_snapshot or not self._socket.is_online:
            return
        if self._subscribed_at and now - self._subscribed_at > min(_SNAPSHOT_TIMEOUT, timeout):
            self.sync_error = self.sync_error or create_timeout_error()
            self.subscribe()
        elif self.view.live_run and now - self._last_frame_at > min(_IDLE_TIMEOUT, timeout):
            self._last_frame_at = now
            self._transport.spawn_task(self._poll_phase())

    def _set_view(self, view: SessionView) -> None:
        self.view = view

    def _process_frame(self, frame: Frame) -> None:
        event, snapshot = frame.event, self._join_snapshot
        is_fresh_snapshot = isinstance(event, events.SessionSnapshot) and not event.resumed
        if self._buffer is not None:
            self._buffer.append(frame)
        elif snapshot and not snapshot.done() and is_fresh_snapshot:
            self._buffer = [frame]
            snapshot.set_result(frame)
        elif self.view.is_history_required(frame):
            self._buffer = []
            self._fetch_task = self._transport.spawn_task(self._recover_gap(frame))
        else:
            self._apply_frame(frame)
            self._view_changed.set()
            if self.view.is_snapshot_required(event):
                self.subscribe()

    def _flush_buffer(self) -> None:
        frames, self._buffer = self._buffer or [], None
        for frame in frames:
            self._process_frame(frame)
        self._set_view(self.view)
        self._view_changed.set()

    def _apply_frame(self, frame: Frame, history: list[Message] | None = None) -> None:
        if history is not None:
            self._apply_history(frame, history)
        self._set_view(self.view.apply_frame(frame))
        if history is not None and (run := self.view.live_run) and run.has_gap:
            self._set_view(self.view.repair_run(frame, history))

    def _apply_history(self, frame: Frame, history: list[Message]) -> None:
        self._set_view(self.view.repair_run(frame, history))
        if (kept := self.view.find_rewound_history(frame.event, history)) is not None:
            self.view = self.view.rewind_to(kept)
            self._listener.show_update(HistoryRewound(kept))
        if missed := self.view.get_missed_messages(frame.event, history):
            self.view = self.view.mark_messages_seen(missed)
            self._listener.show_update(MessagesMissed(missed))

    def _handle_rejection(self, error: CliError) -> None:
        if self._join_snapshot and not self._join_snapshot.done():
            self._join_snapshot.set_exception(error)
        elif error.reason in TRANSIENT_REASONS:
            self.sync_error = error  # `check_timeouts` subscribes again
        else:
            self._handle_fatal_error(error)

    def _handle_fatal_error(self, error: CliError) -> None:
        self._subscribed_at = self.sync_error = None
        if run := self.view.live_run:
            self._set_view(self.view.replace_run(run.mark_ended(Phase.FAILED, str(error))))

    async def _recover_gap(self, frame: Frame) -> None:
        retry_delay = 0.1
        while True:
            try:
                history = await self._fetch_history(frame)
            except CliError as error:
                if error.reason == ErrorReason.SESSION_NOT_FOUND:
                    self._handle_fatal_error(error)
                    break
                self.sync_error = error
                self._set_view(self.view)
                await asyncio.sleep(retry_delay := min(retry_delay * 2, 5))
            else:
                self.sync_error = None
                self._apply_frame(frame, history)
                break
        self._flush_buffer()

    async def _fetch_history(self, frame: Frame) -> list[Message]:
        rest, run = self._transport.rest, self.view.live_run
        known_id = (run.after_message_id if run else self.view.last_message_id) or None
        history = await run_in_thread(rest.get_history, self.id, RECAP_ROUNDS, back_to_id=known_id)
        repaired = self.view.repair_run(frame, history).run
        if run and repaired and repaired.phase is Phase.FAILED and not repaired.error:
            session = await run_in_thread(rest.get_session, self.id)
            error = session.last_error or _("Its answer could not be recovered.")
            reason = session.last_error_reason
            self.view = self.view.replace_run(replace(run, error=error, reason=reason))
        return history

    async def _poll_phase(self) -> None:
        frame_at = self._last_frame_at
        with suppress(CliError):
            phase = (await run_in_thread(self._transport.rest.get_session, self.id)).phase
            is_unchanged = self._last_frame_at == frame_at and self.is_synchronized
            if phase not in BUSY_PHASES and is_unchanged:
                self.subscribe()


def is_generic_error(event: events.Error) -> bool:
    return not (event.execution_id or event.code)
