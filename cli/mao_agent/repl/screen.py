"""The live region at the bottom of the terminal, and printing to the scrollback above it."""

import asyncio
import sys
import termios
import tty
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from prompt_toolkit.application import Application, in_terminal
from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.formatted_text import StyleAndTextTuples
from prompt_toolkit.key_binding import KeyBindings
from prompt_toolkit.layout import ConditionalContainer, Dimension, HSplit, Layout, Window
from prompt_toolkit.layout.controls import BufferControl, FormattedTextControl
from prompt_toolkit.layout.processors import TabsProcessor

from mao_agent.output.i18n import _
from mao_agent.output.styled import StyledLine, get_plain_text, truncate_line
from mao_agent.output.theme import DIM, INDENT, USER_PREFIX
from mao_agent.output.width import get_text_width, truncate_text
from mao_agent.repl.key_decoder import TerminalInput
from mao_agent.repl.panels.stack import PanelStack
from mao_agent.repl.terminal import InlineRenderer, PlainRenderer, TerminalOutput

_REDRAW_INTERVAL = 0.05
_MAX_LIVE_ROWS = 10


class Screen:
    """Layout from the top: the live rows, the front panel, the input box and the footer."""

    def __init__(self, terminal: TerminalOutput) -> None:
        self.render_live_rows: Callable[[], list[StyledLine]] = lambda: [[]]
        self.render_footer: Callable[[], list[StyledLine]] = lambda: [[(DIM, _("connecting"))]]
        self.buffer = Buffer(multiline=True)
        self.panels = PanelStack(lambda: bool(self.buffer.text), self.request_redraw)
        self.key_bindings = KeyBindings()
        self._upper_rows: list[StyledLine] = []
        self._panel_rows: list[StyledLine] = []
        self._footer_rows: list[StyledLine] = []
        self._last_block_type: str | None = None
        self._redraw_timer: asyncio.TimerHandle | None = None
        self.app: Application[None] = Application(
            self._build_layout(),
            key_bindings=self.key_bindings,
            input=TerminalInput(sys.stdin, is_dumb=terminal.is_dumb),
            output=terminal,
            erase_when_done=True,
            include_default_pygments_style=False,
            max_render_postpone_time=None,
            terminal_size_polling_interval=None,
            before_render=lambda _app: self._update_rows(),
        )
        self.app.renderer = self._renderer = (
            PlainRenderer(terminal, self._get_plain_content)
            if terminal.is_dumb
            else InlineRenderer(terminal)
        )
        # Several default bindings discard the draft or start a mode that nothing displays.
        self.app._default_bindings = KeyBindings()
        self.app.ttimeoutlen = 0.05

    @property
    def column_count(self) -> int:
        return self.app.output.get_size().columns

    @property
    def row_count(self) -> int:
        return self.app.output.get_size().rows

    @property
    def is_suspended(self) -> bool:
        return self._renderer.is_suspended

    @asynccontextmanager
    async def release_terminal(self) -> AsyncIterator[None]:
        """Let another program use the terminal. Output is buffered meanwhile."""
        async with in_terminal():
            self._renderer.is_suspended = True
            try:
                yield
            finally:
                self._renderer.is_suspended = False

    def restore_modes(self) -> None:
        """Handle SIGCONT: the shell may have reset the terminal and printed below the prompt."""
        with suppress(termios.error):  # the terminal was closed
            if not self.is_suspended and termios.tcgetattr(sys.stdin)[tty.LFLAG] & termios.ICANON:
                self.app.input.raw_mode().__enter__()
                self._renderer.reset()
                self.request_redraw()

    def print_lines(self, lines: list[StyledLine], block_type: str = "") -> None:
        """Print `lines` after a blank row, unless they continue a block of `block_type`."""
        if not lines:
            return
        is_continuation = block_type and self.is_last_block(block_type)
        if lines[0] and self._last_block_type is not None and not is_continuation:
            self._renderer.pending_lines.append([])
        self._renderer.pending_lines += lines
        self._last_block_type = block_type
        self.app.invalidate()

    def is_last_block(self, block_type: str) -> bool:
        return block_type == self._last_block_type

    def request_redraw(self) -> None:
        self._update_focus()
        self.app.invalidate()

    def schedule_redraw(self, delay: float = _REDRAW_INTERVAL) -> None:
        """Coalesce redraws to one per `delay` seconds, for streamed output."""
        if self._redraw_timer is None:
            loop = asyncio.get_running_loop()
            self._redraw_timer = loop.call_later(delay, self.request_redraw)

    def clear_terminal(self, *, include_scrollback: bool) -> None:
        self._renderer.clear()
        if include_scrollback:
            self.app.output.write_raw("\x1b[3J")
        self.request_redraw()

    def _update_focus(self) -> None:
        window = self._upper_window if self.panels.focused_panel else self._input_window
        self.app.layout.focus(window)

    def _update_rows(self) -> None:
        if self._redraw_timer:
            self._redraw_timer.cancel()
            self._redraw_timer = None
        self._update_focus()
        width, live_rows = self.column_count, self.render_live_rows()
        self._footer_rows = [truncate_line(row, width) for row in self.render_footer()]
        free_height = self.row_count - len(self._footer_rows) - self._is_input_visible()
        panel = None if isinstance(self._renderer, PlainRenderer) else self.panels.full_screen_panel
        self._renderer.overlay_rows = panel.render_rows(width, self.row_count) if panel else []
        self._panel_rows = panel_rows = (
            [] if panel else self.panels.render_rows(width, free_height - (free_height > 12))
        )
        free_height -= len(panel_rows) + self.buffer.text.count("\n")
        live_height = min(free_height, _MAX_LIVE_ROWS)
        self._upper_rows = [*(live_rows[-live_height:] if live_height > 0 else []), *panel_rows]

    def _is_input_visible(self) -> bool:
        return (panel := self.panels.focused_panel) is None or panel.is_unsolicited

    def _get_plain_content(self) -> tuple[list[StyledLine], str, str]:
        """The prompt row has the status bar's first segment and the cursor's line of the draft."""
        document, width = self.buffer.document, self.column_count - 1
        state = get_plain_text(self._footer_rows[0]).partition(" · ")[0]
        prefix = f"{truncate_text(state, width // 2)} {USER_PREFIX[1]}"
        before = document.current_line_before_cursor.replace("\t", " ")[-width:]
        while before and get_text_width(prefix + before) > width:
            before = before[1:]
        after = document.current_line_after_cursor.replace("\t", " ")
        after = truncate_text(after, width - get_text_width(prefix + before))
        # Skip a panel's transient footers, for which all of its rows would be printed again.
        is_settled = self.panels.focused_panel or (self.buffer.text and not self.panels.reply_hint)
        return self._panel_rows if is_settled else [], prefix + before, after

    def _build_layout(self) -> Layout:
        self._upper_window = Window(
            FormattedTextControl(lambda: _join_lines(self._upper_rows), focusable=True),
            height=lambda: len(self._upper_rows),
            always_hide_cursor=~Condition(lambda: self.panels.is_editing),
        )
        self._input_window = Window(
            BufferControl(self.buffer, [TabsProcessor(char1=" ", char2=" ")], False),
            height=lambda: Dimension(
                1, max(self.row_count - len(self._upper_rows + self._footer_rows), 1)
            ),
            dont_extend_height=True,
            wrap_lines=True,
            get_line_prefix=lambda line, row: [INDENT if line or row else USER_PREFIX],
        )
        footer_control = FormattedTextControl(lambda: _join_lines(self._footer_rows))
        footer_window = Window(footer_control, height=lambda: len(self._footer_rows))
        input_box = ConditionalContainer(self._input_window, Condition(self._is_input_visible))
        return Layout(HSplit([self._upper_window, input_box, footer_window]), self._input_window)


def _join_lines(lines: list[StyledLine]) -> StyleAndTextTuples:
    return [span for line in lines for span in (("", "\n"), *line)][1:]  # type: ignore[return-value]
