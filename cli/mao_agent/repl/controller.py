"""Connects the screen to the session logic, and handles submitted lines one at a time."""

import asyncio
import signal
import sys
from collections import deque
from collections.abc import Callable
from shlex import quote

from mao_agent.config.options import Options
from mao_agent.config.process import is_signal_ignored
from mao_agent.errors import CliError, ExitCode
from mao_agent.output.i18n import _
from mao_agent.output.markdown.inline import get_parser
from mao_agent.output.recap import render_user_message
from mao_agent.output.sanitize import sanitize_line, strip_controls
from mao_agent.output.theme import DIM, ERROR, WARNING
from mao_agent.output.title import format_title
from mao_agent.repl.commands.context import CommandContext, report_cancelled
from mao_agent.repl.commands.registry import Command, find_command
from mao_agent.repl.editor import edit_text
from mao_agent.repl.history import InputHistory
from mao_agent.repl.input_box import InputBox
from mao_agent.repl.interface import ReplInterface
from mao_agent.repl.keys import Keyboard
from mao_agent.repl.live_region import LiveRegion
from mao_agent.repl.notifier import Notifier
from mao_agent.repl.palette import Palette
from mao_agent.repl.panels.confirm import ConfirmPanel
from mao_agent.repl.printer import Printer
from mao_agent.repl.routing import parse_command, parse_shell_command
from mao_agent.repl.screen import Screen
from mao_agent.repl.status import Status
from mao_agent.repl.user_tools import UserTools
from mao_agent.session.attachment import AttachedSession
from mao_agent.session.chat import ChatClient
from mao_agent.session.inbox import Inbox
from mao_agent.session.registry import is_cancelled_at_exit

_SHELL_COMMAND = "!"
_IMMEDIATE_COMMANDS = ("cancel", "exit", "quit")
# They change server state.
_UNINTERRUPTIBLE_COMMANDS = ("side", "promote", "new", "rewind", "undo", "redo", "fork", "merge")


class ReplController:
    def __init__(self, options: Options, screen: Screen) -> None:
        self._options, self._screen = options, screen
        self._printer, self._history = Printer(screen, options), InputHistory()
        self.input_box = InputBox(screen.buffer, lambda: self._chat.foreground.draft)
        self._user_tools = UserTools(self._printer, screen.panels, lambda: self._chat.registry)
        self._ui = ReplInterface(
            screen,
            self._printer,
            self.input_box,
            lambda: self._chat.registry,
            self._link_history,
            options.demo,
        )
        self._chat: ChatClient = ChatClient(options, self._ui)
        self._chat.registry.frame_listeners.add(self._ui.show_subagent_change)
        self._inbox = Inbox(self._chat.registry, self._chat.transport, screen.schedule_redraw)
        self._notifier = Notifier(screen.app.output, options)
        screen.app.before_render += self._update_notifier
        self._queued_lines: deque[str] = deque()
        self._line_submitted, self._exit_requested = asyncio.Event(), asyncio.Event()
        self._is_loading = True  # the start-up or a command is in progress
        self._abort_command: Callable[[], None] | None = None
        self._history_task: asyncio.Task[None] | None = None
        palette = Palette(self._user_tools.get_workspace)
        self._live_region = LiveRegion(
            screen, self._printer, palette, self._user_tools, self._get_status
        )
        Keyboard(
            screen, self.input_box, self._history, palette, self._live_region.show_hint, self
        ).bind_keys()

    async def run_until_exit(self, app_task: asyncio.Task[None]) -> int:
        loop = asyncio.get_running_loop()
        loop.add_signal_handler(signal.SIGCONT, self._screen.restore_modes)
        if not is_signal_ignored(signal.SIGTERM):
            loop.add_signal_handler(signal.SIGTERM, app_task.cancel)
        loops = self._process_lines(), self._live_region.run_redraw_timer(), self._wait_for_exit()
        tasks = [app_task, *map(asyncio.create_task, loops)]
        done, _pending = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        error = app_task in done and not app_task.cancelled() and app_task.exception()
        if isinstance(error, EOFError | OSError):  # the terminal was closed; runs continue
            return ExitCode.OK
        self._printer.end_stream()
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await self._close_client()
        for task in done:
            if not task.cancelled():
                task.result()
        return ExitCode.OK

    def submit_line(self, text: str) -> None:
        self._queued_lines.append(text)
        self._line_submitted.set()

    def submit_beside_draft(self, line: str) -> None:
        """Run the command `line`. The draft returns when its session is next in the foreground."""
        self.input_box.suspend_text()
        self.submit_line(line)

    def interrupt_operation(self) -> None:
        """Cancel a `!command`, else the owned run, else a command that waits for the server."""
        is_shell_running = self._user_tools.is_command_running
        if (is_shell_running or not self._chat.sender.cancel_run()) and self._abort_command:
            self._abort_command()

    def request_exit(self) -> None:
        self._exit_requested.set()

    def expand_output(self) -> None:
        if not self._printer.tools.print_truncated_block():
            self._live_region.show_hint(_("No truncated output is left."))

    def edit_draft(self) -> None:
        self._screen.app.create_background_task(self._run_editor())

    def open_history(self) -> None:
        """Run `/history` without an echo, and without waiting for the submitted lines."""
        if self._history_task:  # it is still loading, or its pager has just closed
            self._history_task.cancel()
        if command := find_command("history"):
            self._history_task = self._screen.app.create_background_task(
                self._run_unqueued(command)
            )

    async def _run_unqueued(self, command: Command) -> None:
        try:
            await command.handler(self._build_context(), "")
        except CliError as error:
            self._live_region.show_hint(sanitize_line(str(error)))
            self._screen.request_redraw()

    async def _run_editor(self) -> None:
        original_text = self.input_box.text
        try:
            async with self._screen.release_terminal():
                edited_text = await edit_text(original_text)
        except CliError as error:
            self._printer.print_text(str(error), ERROR)
        else:  # a message that was returned meanwhile precedes the draft
            returned_text = self.input_box.text.removesuffix(original_text).rstrip("\n")
            self.input_box.replace_text("\n".join(filter(None, [returned_text, edited_text])))
        if self._screen.panels.front_panel:
            self._screen.panels.restart_focus_timer()

    def _link_history(self, session_id: int) -> None:
        session = self._chat.transport.rest.server.identity, session_id
        self._history.link_session(session, is_foreground=session_id == self._chat.foreground.id)

    def _get_status(self) -> Status:
        is_loading = self._is_loading and not self._screen.panels.front_panel
        chat = self._chat
        attached, state, is_demo = chat.foreground, chat.connector.state, self._options.demo
        can_take_over = chat.registry.requests.can_execute_tools(attached)
        return Status(attached, state, is_loading, is_demo, self._inbox, can_take_over)

    def _update_notifier(self, _app: object) -> None:
        states, item = self._inbox.get_local_states(), self._inbox.get_foreground_item()
        self._notifier.update_states(states, self._chat.foreground, item.state if item else None)

    async def _process_lines(self) -> None:
        prompt = self._options.prompt or ""
        if prompt and "@" not in prompt:
            await self._send_message(prompt)
        await self._start_client()
        if "@" in prompt:  # its paths are relative to the workspace, which is known only now
            await self._send_message(prompt)
        while True:
            self._is_loading = bool(self._queued_lines)
            self._screen.request_redraw()
            if not self._queued_lines:
                self._line_submitted.clear()
                await self._line_submitted.wait()
            self._is_loading = True
            if not await self._handle_line(self._queued_lines.popleft()):
                # The later lines were typed on the assumption that the command succeeds.
                self.input_box.restore_text("\n".join(self._queued_lines))
                self._queued_lines.clear()

    async def _start_client(self) -> None:
        preload = asyncio.create_task(asyncio.to_thread(get_parser))  # speeds up the first switch
        try:
            await self._chat.start_session()
        except CliError as error:
            if error.is_fatal or self._options.resume is not None:
                raise
            self._printer.print_text(str(error), ERROR)
        else:
            self._ui.print_banner()
        await preload

    async def _handle_line(self, text: str) -> bool:
        """Return False if `text` failed or was cancelled."""
        invocation, shell_command = parse_command(text), parse_shell_command(text)
        if not (invocation or shell_command):
            return await self._send_message(text.strip("\n").rstrip())
        name, argument = invocation or (_SHELL_COMMAND, shell_command or "")
        if name not in _IMMEDIATE_COMMANDS:
            await self._chat.operations.wait_until_empty()  # earlier messages are sent first
        echo = render_user_message(text, self._screen.column_count, DIM)
        self._printer.print_lines([[], *echo], "note")
        if shell_command:
            shell = Command(name, "", "", lambda _context, line: self._user_tools.run_command(line))
            return await self._run_command(shell, argument)
        if command := find_command(name):
            return await self._run_command(command, argument)
        warning = _("Unknown command /{name}. /help lists them.", name=name)
        self._printer.print_text(warning, WARNING)
        return False

    async def _send_message(self, text: str) -> bool:
        try:
            message, images = await self._user_tools.build_message(text)
        except CliError as error:
            self._printer.print_text(str(error), ERROR)
            self.input_box.restore_text(text)
            return False
        draft = self._chat.foreground.draft
        images, draft.images = draft.images + images, []
        self._chat.sender.send_message(message, images)
        return True

    def _build_context(self) -> CommandContext:
        chat = self._chat
        return CommandContext(
            self._options,
            self._screen,
            self._printer,
            chat.transport.catalog,
            chat.sender,
            chat.finder,
            chat.side_tasks,
            chat.branches,
            lambda: chat.foreground,
            self.input_box.restore_text,
            self.request_exit,
            self._user_tools.build_message,
            self._link_history,
            chat.open_new_session,
            self._send_message,
            self._inbox,
        )

    async def _run_command(self, command: Command, argument: str) -> bool:
        context, timeout, origin = (
            self._build_context(),
            asyncio.timeout(None),
            self._chat.foreground,
        )

        def abort_command() -> None:
            if origin.is_foreground and not timeout.expired():
                timeout.reschedule(0)

        self._abort_command = None if command.name in _UNINTERRUPTIBLE_COMMANDS else abort_command
        try:
            async with timeout:
                return await command.handler(context, argument) is not False
        except TimeoutError:
            return report_cancelled(context)
        except CliError as error:
            self._printer.print_text(str(error), ERROR)
            return False
        finally:
            self._abort_command = None
            self._chat.foreground.restore_draft()

    async def _wait_for_exit(self) -> None:
        """Return once exit is requested, and confirmed if it would cancel a LOCAL run."""
        while True:
            await self._exit_requested.wait()
            self._exit_requested.clear()
            sessions = self._chat.registry.list_running_sessions()
            if not (runs := [attached for attached in sessions if attached.mode == "LOCAL"]):
                return
            prompt = _("Exit and cancel these runs? Their tools run in this terminal.")
            if all(attached.session.session_type == "SIDE_TASK" for attached in runs):
                prompt = _("Exit and cancel these side tasks? Their tools run in this terminal.")
            if await self._screen.panels.open_panel(ConfirmPanel(prompt, _format_sessions(runs))):
                return

    async def _close_client(self) -> None:
        sessions, session_id = self._chat.registry.list_running_sessions(), self._chat.foreground.id
        # A session whose message is not acknowledged yet is reported under "Not sent".
        running = [s for s in sessions if s.channel.is_owned and not is_cancelled_at_exit(s)]
        self._notifier.restore_title()
        await self._user_tools.close()
        draft_text = self.input_box.take_text()
        unsent = [*await self._chat.close(), *self._queued_lines, draft_text]
        if running:
            print(_("These keep running:"), _format_sessions(running), sep="\n")
        for text in filter(None, unsent):
            print(_("Not sent: {text}", text=strip_controls(text)), file=sys.stderr)
        if session_id:
            url = self._options.base_url
            flags = " --demo" if self._options.demo else f" --base-url {quote(url)}" if url else ""
            hint = _("To come back: mao-agent{flags} resume {id}", flags=flags, id=session_id)
            print(f"\n{hint}")


def _format_sessions(sessions: list[AttachedSession]) -> str:
    return "\n".join(f"#{item.id} {format_title(item.view.title)}" for item in sessions)
