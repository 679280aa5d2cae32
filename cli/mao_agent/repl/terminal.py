"""prompt_toolkit output, extended for inline rendering and for `TERM=dumb`."""

import os
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from prompt_toolkit.application import Application
from prompt_toolkit.data_structures import Point, Size
from prompt_toolkit.layout import Layout
from prompt_toolkit.output import ColorDepth
from prompt_toolkit.output.vt100 import Vt100_Output
from prompt_toolkit.renderer import Renderer
from prompt_toolkit.styles import Style
from prompt_toolkit.utils import is_dumb_terminal

from mao_agent.output.styled import StyledLine, get_plain_text, is_verbatim
from mao_agent.output.theme import ASCII_TRANSLATION
from mao_agent.output.width import get_text_width

_get_attributes = lru_cache(256)(Style([]).get_attrs_for_style_str)


class TerminalOutput(Vt100_Output):
    def __init__(self, *, ascii_only: bool, use_color: bool | None) -> None:
        if use_color is None:
            use_color = not os.environ.get("NO_COLOR")
        depth = ColorDepth.DEPTH_4_BIT if use_color else ColorDepth.DEPTH_1_BIT
        super().__init__(sys.stdout, _get_size, default_color_depth=depth, enable_cpr=False)
        self._is_ascii_only = ascii_only
        self.is_dumb = is_dumb_terminal()

    def flush(self) -> None:
        if self._is_ascii_only:  # not in `write`, which is called for each cell
            self._buffer = [text.translate(ASCII_TRANSLATION) for text in self._buffer]
        super().flush()

    def write_raw(self, data: str) -> None:
        if not self.is_dumb:  # every escape sequence is written through this method
            super().write_raw(data)


def _get_size() -> Size:
    columns, rows = os.get_terminal_size(sys.stdout.fileno())
    return Size(rows or 24, columns or 80)


class InlineRenderer(Renderer):
    """Prints `pending_lines` above the live region, in the same write that redraws it.

    prompt_toolkit's own printing would exit raw mode and bracketed paste each time.
    """

    def __init__(self, terminal: Vt100_Output) -> None:
        super().__init__(Style([]), terminal)
        self.pending_lines: list[StyledLine] = []
        self.is_suspended = False  # another program has the terminal
        self.overlay_rows: list[StyledLine] = []  # if any, the content of the alternate screen
        self._drawn_overlay: list[StyledLine] = []

    def render(self, app: Application[Any], layout: Layout, is_done: bool = False) -> None:
        if is_done or not self.overlay_rows:
            self._close_overlay()
        if not self._drawn_overlay:
            self._render_inline(app, layout, is_done)
        if self.overlay_rows and not is_done:
            self._draw_overlay()

    def _render_inline(self, app: Application[Any], layout: Layout, is_done: bool) -> None:
        size, last_screen = self.output.get_size(), self._last_screen
        height = layout.container.preferred_height(size.columns, size.rows).preferred
        is_resized = last_screen and (size != self._last_size or height < last_screen.height)
        if self.pending_lines or is_resized:
            self._print_pending_lines()
        super().render(app, layout, is_done)

    def erase(self, leave_alternate_screen: bool = True) -> None:
        if not self.is_suspended:
            self._close_overlay()
            self._print_pending_lines()
            super().erase(leave_alternate_screen)

    def _draw_overlay(self) -> None:
        """Write the rows that changed. `pending_lines` accumulates until the overlay closes."""
        output = self.output
        if not self._drawn_overlay:
            output.enter_alternate_screen()
            output.hide_cursor()
        output.disable_autowrap()
        for index, row in enumerate(self.overlay_rows):
            if self._drawn_overlay[index : index + 1] != [row]:
                output.cursor_goto(index + 1, 1)
                output.erase_end_of_line()
                self._write_line(row)
        output.enable_autowrap()
        output.flush()
        self._drawn_overlay = self.overlay_rows

    def _close_overlay(self) -> None:
        if self._drawn_overlay:
            self._drawn_overlay = []
            self.output.quit_alternate_screen()

    def _write_line(self, line: StyledLine) -> None:
        output, depth = self.output, self.output.get_default_color_depth()
        for style, text in line[is_verbatim(line) :]:
            if style:
                output.set_attributes(_get_attributes(style), depth)
            output.write(text)
            if style:
                output.reset_attributes()

    def _print_pending_lines(self) -> None:
        output = self.output
        output.hide_cursor()
        output.write_raw("\r")
        output.cursor_up(self._count_rows_above_cursor())
        # Row by row: tmux moves a screen that is erased from its top into the scrollback.
        output.write_raw("\x1b[2K\x1b7\x1b[B\x1b[J\x1b8")
        for line in self.pending_lines:
            self._write_line(line)
            output.write_raw("\r\n")
        self.pending_lines = []
        self._cursor_pos, self._last_screen, self._last_style = Point(0, 0), None, None

    def _count_rows_above_cursor(self) -> int:
        """Include the extra rows that reflow has created if the terminal became narrower."""
        (x, y), screen = self._cursor_pos, self._last_screen
        columns = self.output.get_size().columns
        can_reflow = "XTERM_VERSION" not in os.environ and os.environ.get("TERM") != "linux"
        if not (screen and self._last_size and columns < self._last_size.columns and can_reflow):
            return y
        row_count = x // columns
        for row in (screen.data_buffer[index] for index in range(y)):
            cell_ends = (column + cell.width for column, cell in row.items() if cell.char.strip())
            row_count += -(-max(cell_ends, default=1) // columns)
        return row_count


class PlainRenderer(InlineRenderer):
    """Redraws one row with carriage returns, and prints the menu rows whenever they change.

    `get_content` returns the menu rows, and the prompt row's text before and after the cursor.
    """

    def __init__(
        self, terminal: Vt100_Output, get_content: Callable[[], tuple[list[StyledLine], str, str]]
    ) -> None:
        super().__init__(terminal)
        self._get_content = get_content
        self._menu_rows: list[StyledLine] = []
        self._prompt = "", ""

    def render(self, app: Application[Any], layout: Layout, is_done: bool = False) -> None:
        menu_rows, before, after = ([], "", "") if is_done else self._get_content()
        if menu_rows != self._menu_rows:
            self._menu_rows = menu_rows
            self.pending_lines += menu_rows
        if self.pending_lines or (before, after) != self._prompt:
            self._print_pending_lines()
            self._prompt = before, after
            self.output.write(before + after + "\b" * get_text_width(after))
            self.output.flush()

    def _print_pending_lines(self) -> None:
        self.output.write("\r" + " " * get_text_width("".join(self._prompt)) + "\r")
        self.output.write("".join(f"{get_plain_text(line)}\r\n" for line in self.pending_lines))
        self.pending_lines, self._prompt = [], ("", "")
