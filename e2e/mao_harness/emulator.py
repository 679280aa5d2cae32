"""pyte's screen, with a scrollback, an alternate screen, and wide and zero-width characters."""

import copy
import re
from collections.abc import Callable
from typing import Any

import pyte

# pyte discards the rest of a write after one of these; a real terminal skips only the character.
_ZERO_WIDTH = re.compile("[\u200b-\u200f\ufe00-\ufe0f]")
_CURSOR_SAVING_MODE = 1049
_ALTERNATE_SCREEN_MODES = {47, 1047, _CURSOR_SAVING_MODE}


class Screen(pyte.Screen):
    def __init__(self, columns: int, rows: int, write_reply: Callable[[str], None]) -> None:
        self.scrollback: list[str] = []
        self._write_reply = write_reply
        self._primary: tuple[dict[int, Any], pyte.screens.Cursor] | None = None  # while hidden
        super().__init__(columns, rows)

    def write_process_input(self, data: str) -> None:
        """Answer a query. A program that requests the cursor position blocks until then."""
        self._write_reply(data)

    def get_row_text(self, index: int) -> str:
        line = self.buffer[index]
        return "".join(line[column].data for column in range(self.columns)).rstrip()

    def draw(self, data: str) -> None:
        super().draw(_ZERO_WIDTH.sub("", data))

    def set_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE_SCREEN_MODES & set(modes) and not self._primary:
            self._primary = dict(self.buffer), copy.copy(self.cursor)
            self.buffer.clear()
        super().set_mode(*modes, **kwargs)

    def reset_mode(self, *modes: int, **kwargs: Any) -> None:
        if kwargs.get("private") and _ALTERNATE_SCREEN_MODES & set(modes) and self._primary:
            (rows, cursor), self._primary = self._primary, None
            self.buffer.clear()
            self.buffer.update(rows)
            if _CURSOR_SAVING_MODE in modes:
                self.cursor = cursor
                self.ensure_hbounds()  # the screen may have been resized since
                self.ensure_vbounds()
        super().reset_mode(*modes, **kwargs)

    def index(self) -> None:
        if self.cursor.y == self.lines - 1 and not self._primary:
            self.scrollback.append(self.get_row_text(0))
        super().index()

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        if how == 3:
            self.scrollback.clear()
        else:
            super().erase_in_display(how, *args, **kwargs)
