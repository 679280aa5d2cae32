"""The rows around the input box that change with the session: activity, queue and status."""

import asyncio
import time
from collections.abc import Callable

from mao_agent.output.attachments import split_attachments
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine, truncate_line, wrap_text
from mao_agent.output.theme import DIM, WARNING
from mao_agent.repl.palette import Palette
from mao_agent.repl.printer import Printer
from mao_agent.repl.screen import Screen
from mao_agent.repl.status import (
    Status,
    describe_activity,
    describe_remote_approval,
    render_status_bar,
)
from mao_agent.repl.user_tools import UserTools

HINT_SECONDS = 2
_MAX_QUEUE_ROWS = 3
_OUTPUT_POLL_SECONDS = 0.2


class LiveRegion:
    def __init__(
        self,
        screen: Screen,
        printer: Printer,
        palette: Palette,
        user_tools: UserTools,
        get_status: Callable[[], Status],
    ) -> None:
        self._screen, self._printer, self._palette = screen, printer, palette
        self._get_status, self._hint, self._hint_deadline = get_status, "", 0.0
        self._user_tools = user_tools
        screen.render_live_rows = self._render_upper_rows
        screen.render_footer = self._render_lower_rows

    def show_hint(self, text: str) -> None:
        """Replace the status bar with `text` for `HINT_SECONDS`."""
        self._hint, self._hint_deadline = text, time.monotonic() + HINT_SECONDS
        asyncio.get_running_loop().call_later(HINT_SECONDS + 0.05, self._screen.request_redraw)

    async def run_redraw_timer(self) -> None:
        while True:
            await asyncio.sleep(1)
            if self._get_status().attached.run_started_at is not None:
                self._screen.schedule_redraw()

    def _render_upper_rows(self) -> list[StyledLine]:
        channel = self._get_status().attached.channel
        commands = self._user_tools.list_running_commands()
        rows = self._printer.render_pending_rows(commands)
        can_start_command = (
            self._printer.tools.pending_calls and not self._screen.panels.front_panel
        )
        if commands or can_start_command or self._user_tools.is_command_running:
            self._screen.schedule_redraw(_OUTPUT_POLL_SECONDS)
        if channel.is_busy or channel.is_watching:
            if notice := describe_remote_approval(self._get_status()):
                rows += [[], *wrap_text(notice, self._screen.column_count, WARNING)]
            elif not (rows or self._printer.is_streaming or self._screen.panels.front_panel):
                rows = [[], [(DIM, describe_activity(channel.view.live_run, channel.is_busy))]]
        rows.append([])
        for message in list(channel.queue)[-_MAX_QUEUE_ROWS:]:
            text = sanitize_line(split_attachments(message.text)[0][:500])
            rows.append([(DIM, _("queued: {text}", text=text))])
        return [truncate_line(row, self._screen.column_count) for row in rows]

    def _render_lower_rows(self) -> list[StyledLine]:
        if self._palette.matches and not self._screen.panels.focused_panel:
            return self._palette.render_rows(self._screen.row_count - 3)
        if time.monotonic() < self._hint_deadline:
            return [[(WARNING, self._hint)]]
        status = self._get_status()
        started_at = status.attached.run_started_at
        run_seconds = int(time.monotonic() - started_at) if started_at else 0
        return [render_status_bar(status, run_seconds, self._screen.column_count)]
