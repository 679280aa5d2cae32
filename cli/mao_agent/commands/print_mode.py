"""Print mode: one message, one answer, and an exit code for the outcome."""

import asyncio
import signal
import sys
from contextlib import suppress

from mao_agent.client.threads import run_in_thread
from mao_agent.commands import stdin
from mao_agent.commands.formats import OutputWriter
from mao_agent.commands.prompts import LinePrompts
from mao_agent.config.options import Options
from mao_agent.config.process import is_signal_ignored
from mao_agent.errors import CliError, ExitCode
from mao_agent.output.i18n import _
from mao_agent.output.run_errors import format_run_error
from mao_agent.output.sanitize import strip_controls
from mao_agent.session import updates
from mao_agent.session.channel import ALREADY_RUNNING
from mao_agent.session.chat import ChatClient
from mao_protocol.errors import ErrorReason
from mao_protocol.phases import Phase
from mao_protocol.run import RunState
from mao_protocol.transcript import RunEnded, TranscriptItem
lazy from mao_agent.session.ephemeral import purge_session

_CANCEL_TIMEOUT_SECONDS = 2.0
_EXIT_CODES = {Phase.COMPLETED: ExitCode.OK, Phase.FAILED: ExitCode.FAILED}


async def run_print_mode(options: Options) -> int:
    return await _PrintInterface(options).run_turn()


class _PrintInterface(LinePrompts):
    def __init__(self, options: Options) -> None:
        self._options, self._writer = options, OutputWriter(options)
        self._loop = asyncio.get_running_loop()
        self._chat = ChatClient(options, self)
        self._finished = asyncio.Event()
        self._stop_code: ExitCode | None = None  # set if this process stopped the run
        self._error: CliError | None = None
        self._outage_timer: asyncio.TimerHandle | None = None

    async def run_turn(self) -> int:
        for signal_number in signal.SIGINT, signal.SIGTERM, signal.SIGHUP:
            if not is_signal_ignored(signal_number):
                self._loop.add_signal_handler(signal_number, self._stop_run, ExitCode.CANCELLED)
        if seconds := self._options.max_duration:
            self._loop.call_later(seconds, self._stop_run, ExitCode.TIMEOUT)
        self._chat.transport.spawn_task(self._send_prompt())
        try:
            await self._finished.wait()
            return self._report_outcome()
        finally:
            await self._close_client()

    async def _close_client(self) -> None:
        chat = self._chat
        if self._options.ephemeral:  # a signal may have arrived while the session was being created
            with suppress(TimeoutError):
                await asyncio.wait_for(chat.operations.wait_until_empty(), _CANCEL_TIMEOUT_SECONDS)
        await chat.close()
        if self._options.ephemeral and chat.foreground.is_stored:
            await purge_session(chat.transport.rest, chat.foreground.id, self._options.timeout)

    def show_update(self, _session_id: int, update: updates.Update | TranscriptItem) -> None:
        if self._finished.is_set():
            return
        try:
            self._write_update(update)
        except OSError:  # standard output is closed or full
            self._stop_run(ExitCode.CANCELLED)
        self._check_connection()

    @property
    def _own_run(self) -> RunState | None:
        channel = self._chat.foreground.channel
        return run if (run := channel.view.run) and run.id == channel.own_run_id else None

    async def _send_prompt(self) -> None:
        try:
            text, is_input_unread = await run_in_thread(stdin.read_prompt, self._options)
            await self._chat.start_session()
            self._chat.sender.send_message(text)
            if is_input_unread:
                await self._watch_for_late_input()
        except CliError as error:
            self._abort_turn(error)
        except OSError as error:  # standard input is unreadable
            self._abort_turn(CliError(f"mao-agent: {error}"))

    async def _watch_for_late_input(self) -> None:
        """An answer that ignores part of its input must not look like a success."""
        try:
            await run_in_thread(stdin.check_late_input)
        except CliError as error:
            print(error, file=sys.stderr)
            self._error = error
            self._stop_run(error.exit_code)

    def _write_update(self, update: updates.Update | TranscriptItem) -> None:
        if run := self._own_run:
            self._writer.write_start(self._chat.foreground.id, run.id)
        match update:
            case RunEnded() if run:
                self._finished.set()
            case TranscriptItem() if run:
                self._writer.write_item(update)
            case updates.Reconnected():
                self._writer.write_reconnect()
            case updates.MessagesReturned(messages, error) if messages:
                self._abort_turn(error)
            case updates.MessageQueued():
                print(_("The session is running; waiting for that run to end."), file=sys.stderr)
            case updates.Notice(text):
                print(text, file=sys.stderr)

    def _check_connection(self) -> None:
        """Abort if an outage lasts longer than `--timeout-ms`."""
        error, attached = self._chat.connector.error, self._chat.foreground
        if error and error.reason == ErrorReason.UNAUTHENTICATED:
            self._abort_turn(error)
        elif attached.channel.is_synchronized:
            if self._outage_timer:
                self._outage_timer.cancel()
            self._outage_timer = None
        elif attached.is_stored and not self._outage_timer:
            text = _(
                "The connection was lost before the answer was complete. "
                "See the outcome with mao-agent resume {id}.",
                id=attached.id,
            )
            timeout = self._options.timeout
            self._outage_timer = self._loop.call_later(timeout, self._abort_turn, CliError(text))

    def _abort_turn(self, error: CliError | None) -> None:
        if not self._finished.is_set():
            self._error = error
            self._finished.set()

    def _stop_run(self, exit_code: ExitCode) -> None:
        """Cancel this client's run, never another client's. A second call finishes immediately."""
        is_repeated, self._stop_code = bool(self._stop_code), self._stop_code or exit_code
        if is_repeated or not self._chat.sender.cancel_run():
            self._finished.set()
        self._loop.call_later(_CANCEL_TIMEOUT_SECONDS, self._finished.set)

    def _report_outcome(self) -> int:
        run, error, stop_code = self._own_run, self._error, self._stop_code
        attached = self._chat.foreground
        if error and not (run or stop_code):
            if error.reason == ALREADY_RUNNING:
                requested_id = self._options.resume if isinstance(self._options.resume, int) else 0
                self._writer.write_result(attached.id or requested_id, "ALREADY_RUNNING", None)
            raise error
        default_phase = Phase.CANCELLED if stop_code else Phase.FAILED
        phase = run.phase if run and not run.is_live else default_phase
        if phase is Phase.FAILED:
            run_error, reason = (run.error, run.reason) if run else (None, None)
            message = str(error or run_error or _("no reason was given"))
            self._writer.write_event(type="error", message=message)
            print(error or strip_controls(format_run_error(run_error, reason)), file=sys.stderr)
        elif phase is Phase.CANCELLED:
            is_timeout = stop_code is ExitCode.TIMEOUT
            text = _("Stopped at --max-duration.") if is_timeout else _("Run cancelled.")
            print(text, file=sys.stderr)
        if attached.is_stored:
            self._writer.write_result(attached.id, phase, run)
        if attached.executor and attached.executor.has_denied_call:
            return ExitCode.REFUSED
        if self._chat.registry.requests.has_rejected_question:
            return ExitCode.QUESTION
        stop_code = None if phase is Phase.COMPLETED else stop_code
        phase_code = _EXIT_CODES.get(phase, ExitCode.CANCELLED)
        return stop_code or (error and error.exit_code) or phase_code
