"""Sends to one session: the message queue, the in-flight message, and the run that it started.

A message leaves the channel in one of two ways: the server stores it, or it is returned.
"""

import asyncio
import time
import uuid
from collections import deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from mao_agent.errors import TRANSIENT_REASONS, CliError, create_server_error
from mao_agent.output.i18n import _
from mao_agent.output.run_errors import format_model_notice
from mao_agent.session import updates
from mao_agent.session.subscription import SessionListener, SessionSubscription, is_generic_error
from mao_agent.session.transport import Transport
from mao_agent.session.updates import PendingMessage
from mao_protocol import commands, events
from mao_protocol.events import Frame
from mao_protocol.objects import Message, Session
from mao_protocol.phases import BUSY_PHASES, TERMINAL_PHASES
from mao_protocol.view import SessionView, get_run_id, truncate_history

ALREADY_RUNNING = "session_already_running"
_RETRY_DELAY = 0.25


@dataclass
class _InFlightMessage:
    """An unacknowledged message, or an unacknowledged retry if `message` is None."""

    message: PendingMessage | None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    sent_at: float = field(default_factory=time.monotonic)
    is_in_doubt: bool = False  # the acknowledgement may have been lost
    is_undelivered: bool = False  # the server reported that it never arrived


class SessionChannel(SessionSubscription):
    def __init__(self, session: Session, transport: Transport, listener: SessionListener) -> None:
        super().__init__(session, transport, listener)
        self.model_id = session.model_id
        self.queue: deque[PendingMessage] = deque()
        self.is_owned = False  # this process started the live run
        self.is_cancelling = False
        self.own_run_id: str | None = None  # the latest run that this channel started
        self._in_flight: _InFlightMessage | None = None
        self._duration_timer: asyncio.TimerHandle | None = None

    @property
    def is_busy(self) -> bool:
        return bool(self.is_owned or self._in_flight or (self.queue and not self.view.live_run))

    @property
    def is_watching(self) -> bool:
        return self.view.live_run is not None and not self.is_owned

    @property
    def _is_idle(self) -> bool:
        return not (self._in_flight or self.is_owned or self.view.live_run)

    @property
    def unsent_messages(self) -> list[PendingMessage]:
        message = self._in_flight and self._in_flight.message
        return [*([message] if message else []), *self.queue]

    def check_size(self, message: PendingMessage) -> None:
        self._socket.check_size(self._build_command(_InFlightMessage(message)))

    def submit_message(self, message: PendingMessage) -> None:
        is_blocked = self.queue or not self._is_idle
        if is_blocked and self._options.no_queue:
            raise CliError(_("A run is under way, and --no-queue is set."))
        self.queue.append(message)
        if is_blocked:
            self._listener.show_update(updates.MessageQueued(message.text))
        self._send_next_message()

    def retry_run(self) -> None:
        self._in_flight = _InFlightMessage(None)
        self._send_in_flight()

    def cancel_run(self) -> None:
        """The command is resent after a reconnect, so it names the run and ends no later one."""
        run = self.view.live_run
        if self._in_flight and not self._socket.is_online:
            self._return_unacknowledged_message()
        elif not self._is_idle:
            self.is_cancelling = True
            run_id = self._in_flight.id if self._in_flight else run.id if run else None
            self._socket.send_command(commands.Cancel(self.id, run_id or None))
            self._listener.stop_tools()

    def resubscribe(self) -> None:
        """Subscribe after a reconnect. Buffered frames are ahead of the cursor and void it."""
        cursor = commands.Cursor(self._in_flight.id, 0) if self._in_flight else self.view.cursor
        is_buffering = self._buffer is not None or self._join_snapshot is not None
        self.subscribe(cursor if self._socket.has_cursors and not is_buffering else None)

    def subscribe(self, after: commands.Cursor | None = None) -> None:
        if self._in_flight:
            self._in_flight.is_in_doubt = True
        super().subscribe(after)

    def check_timeouts(self) -> None:
        super().check_timeouts()
        in_flight, error = self._in_flight, self.sync_error or self._socket.last_error
        if in_flight and time.monotonic() - in_flight.sent_at > self._options.timeout:
            self._return_unacknowledged_message()
        elif error and self.queue and self._is_idle:
            self._return_messages(error)

    def _apply_frame(self, frame: Frame, history: list[Message] | None = None) -> None:
        event, in_flight = frame.event, self._in_flight
        if in_flight and self._update_in_flight(in_flight, event):
            return
        super()._apply_frame(frame, history)
        if isinstance(event, events.SessionSnapshot):
            self._resend_commands()
        elif in_flight and self.is_owned and self._socket.has_cursors and frame.seq is None:
            self.subscribe()  # a repeated acknowledgement is not followed by the run's frames
        elif isinstance(event, events.ModelNotice):
            text = format_model_notice(event.message, event.reason)
            self._listener.show_update(updates.Notice(text, "warn"))
        self._listener.handle_event(event)
        self._send_next_message()

    def _update_in_flight(self, in_flight: _InFlightMessage, event: events.Event) -> bool:
        """Update `in_flight` from `event`. Return True if `event` needs no further handling."""
        is_match = get_run_id(event) == in_flight.id
        match event:
            case events.UserMessageSaved() if is_match:
                # The run must begin even if the history has already included its message.
                last_id = min(self.view.last_message_id, event.message_id - 1)
                self.view = replace(self.view, last_message_id=last_id)
                self._claim_run(in_flight.id)
            case events.SessionStatus() if is_match and in_flight.message and in_flight.is_in_doubt:
                return True  # the acknowledgement was lost: the run begins in `_apply_history`
            case events.SessionStatus() if event.phase in BUSY_PHASES and event.execution_id:
                if is_match or (in_flight.message is None and not self._socket.has_cursors):
                    self._claim_run(event.execution_id)
            case events.HistoryReload(phase=None) if is_match:
                in_flight.is_undelivered = True
            case events.SessionAlreadyRunning():
                self._requeue_message(in_flight.message)
                return True
            case events.Error() if is_match and event.reason in TRANSIENT_REASONS:
                asyncio.get_running_loop().call_later(_RETRY_DELAY, self._send_in_flight, in_flight)
                return True
            case events.Error() if is_match or is_generic_error(event):
                self._return_messages(create_server_error(event.reason, event.message))
                return True
        return False

    def _apply_history(self, frame: Frame, history: list[Message]) -> None:
        """Search `history` for an in-flight message whose acknowledgement was lost."""
        pending = self._in_flight
        if pending and pending.message and pending.is_in_doubt and not pending.is_undelivered:
            text = pending.message.text.strip()
            for stored in truncate_history(frame.event, history):
                is_match = stored.role == "USER" and stored.content.strip() == text
                if is_match and stored.id > self.view.last_message_id:
                    super()._apply_history(frame, [m for m in history if m.id < stored.id])
                    self._claim_run(pending.id)
                    saved = events.UserMessageSaved(stored.id, execution_id=pending.id)
                    self._set_view(self.view.apply_frame(Frame(self.id, saved)))
                    break
        super()._apply_history(frame, history)

    def _resend_commands(self) -> None:
        """Resend the message or cancel that a dropped connection may have lost."""
        in_flight = self._in_flight
        if in_flight and in_flight.is_in_doubt and self.is_cancelling:
            self._return_messages(None)
        elif in_flight and in_flight.is_in_doubt:
            in_flight.is_in_doubt = in_flight.is_undelivered = False
            self._send_in_flight()
        elif self.is_cancelling:
            self.cancel_run()

    def _flush_buffer(self) -> None:
        super()._flush_buffer()
        self._send_next_message()

    def _set_view(self, view: SessionView) -> None:
        has_ended = view.phase in TERMINAL_PHASES and self.view.phase not in TERMINAL_PHASES
        self.view, was_owned = view, self.is_owned
        if has_ended:
            self.is_owned = False
            self.is_cancelling = self.is_cancelling and self._in_flight is not None
            if self._duration_timer:
                self._duration_timer.cancel()
        self._listener.handle_view_change(was_owned, has_ended)

    def _handle_fatal_error(self, error: CliError) -> None:
        super()._handle_fatal_error(error)
        self.is_owned = False
        self._return_messages(error)

    def _send_next_message(self) -> None:
        if self.queue and self._is_idle and self.is_synchronized:
            self._in_flight = _InFlightMessage(message := self.queue.popleft())
            self._listener.show_update(updates.MessageSent(message.text))
            self._send_in_flight()

    def _send_in_flight(self, expected: _InFlightMessage | None = None) -> None:
        in_flight = self._in_flight
        if in_flight and (expected is None or (expected is in_flight and self.is_synchronized)):
            self._socket.send_command(self._build_command(in_flight))

    def _build_command(self, in_flight: _InFlightMessage) -> commands.Command:
        instructions = self._listener.read_instructions()
        if (message := in_flight.message) is None:
            retry = commands.RetryOptions(in_flight.id, instructions)
            return commands.RetryExecution(self.id, retry)
        images = list(message.images) or None
        prompt = commands.Prompt(message.text, in_flight.id, images, self.model_id, instructions)
        return commands.SendMessage(self.id, prompt)

    def _claim_run(self, run_id: str) -> None:
        self._in_flight, self.is_owned, self.own_run_id = None, True, run_id
        if seconds := self._options.max_duration:
            self._duration_timer = asyncio.get_running_loop().call_later(seconds, self._expire_run)
        if self.is_cancelling and not self._socket.has_cursors:  # Mao ignores an earlier cancel
            self._socket.send_command(commands.Cancel(self.id, run_id))

    def _expire_run(self) -> None:
        text = _("The run is over --max-duration; cancelling it.")
        self._listener.show_update(updates.Notice(text, "warn"))
        self.cancel_run()

    def _requeue_message(self, message: PendingMessage | None) -> None:
        if message is None or self.is_cancelling or self._options.if_running == "fail":
            error = CliError(_("Another client's run is under way."), ALREADY_RUNNING)
            self._return_messages(error)
            return
        self._in_flight = None
        self.queue.appendleft(message)
        self._listener.show_update(updates.MessageQueued(message.text))
        if not self.view.live_run:  # no frame of the other run has arrived; request a snapshot
            self._subscribed_at = time.monotonic()
            asyncio.get_running_loop().call_later(_RETRY_DELAY, self.subscribe)

    def _return_messages(self, error: CliError | None) -> None:
        messages, self._in_flight, self.is_cancelling = self.unsent_messages, None, False
        self.queue.clear()
        self._listener.show_update(updates.MessagesReturned(messages, error))
        self._set_view(self.view)

    def _return_unacknowledged_message(self) -> None:
        cause = self.sync_error or self._socket.last_error
        text = _("The server has not acknowledged the message; it may or may not have it.")
        self._return_messages(CliError(f"{cause} {text}" if cause else text))
