"""The panel base class, and list selection with scrolling."""

import asyncio
import unicodedata
from abc import ABC, abstractmethod

from mao_agent.output.i18n import _
from mao_agent.output.styled import StyledLine, pad_line, truncate_line, wrap_line
from mao_agent.output.theme import ACCENT, BOLD, DIM

_PAGE_SIZE = 8
CURSOR_SPAN = ("[SetCursorPosition]", "")
CLOSE_KEYS = ("escape", "c-c")
_KEY_OFFSETS = {"up": -1, "k": -1, "down": 1, "j": 1, "pageup": -_PAGE_SIZE, "pagedown": _PAGE_SIZE}


class Panel[T](ABC):
    """A modal box. A `key` is a character or a key name such as "enter"."""

    is_unsolicited = False  # opens without user action, so it must not take keys typed ahead
    is_editing = False  # a text field of the panel has the cursor
    is_full_screen = False  # drawn on the alternate screen
    # The shortcuts that need no Enter. Any letter may start a word, so they must be harmless.
    delayed_shortcuts: tuple[str, ...] = ()

    def __init__(self) -> None:
        self.result: asyncio.Future[T | None] = asyncio.get_running_loop().create_future()

    @property
    def shortcuts(self) -> dict[str, str]:
        """The label of each letter that performs an action. `ReplyTracker` handles these keys."""
        return {}

    def find_shortcut(self, reply: str) -> str | None:
        """Return the shortcut that `reply` consists of, possibly repeated, or spells out."""
        reply = unicodedata.normalize("NFKC", reply).lower()
        letter = {"yes": "y", "no": "n"}.get(reply) or "".join(set(reply))
        return letter if letter in self.shortcuts else None

    def describe_reply(self, reply: str) -> str | None:
        """Return the footer text for `reply`, or None if it is no answer to this panel."""
        letter = self.find_shortcut(reply)
        return letter and _("{action} · Enter confirms", action=self.shortcuts[letter])

    def handle_reply(self, reply: str) -> None:
        if letter := self.find_shortcut(reply):
            self.handle_key(letter)

    def set_result(self, value: T | None) -> None:
        if not self.result.done():
            self.result.set_result(value)

    @abstractmethod
    def handle_key(self, key: str) -> bool:
        """Return True if `key` was handled."""

    def insert_text(self, text: str) -> None:  # noqa: B027 (optional hook)
        """Receive typed or pasted `text` while `is_editing`."""

    @abstractmethod
    def render_title(self) -> StyledLine: ...

    @abstractmethod
    def render_body(self, width: int, height: int) -> list[StyledLine]: ...

    @abstractmethod
    def render_footer(self, width: int) -> StyledLine: ...

    def render_rows(
        self, column_count: int, height: int, footer: StyledLine | None = None
    ) -> list[StyledLine]:
        """As `height` shrinks, drop wrapped rows, then the border, then title and footer."""
        width = max(min(column_count, 110) - 4, 4)
        max_rows = 1 if height < 9 else 2 if height < 16 else 4
        title_rows = _wrap_to_height(self.render_title(), width, max_rows)
        footer_rows = _wrap_to_height(footer or self.render_footer(width), width, max_rows)
        has_border = height >= 6
        body_height = max(height - len(title_rows) - len(footer_rows) - 2 * has_border, 1)
        body_rows = self.render_body(width, body_height)[:body_height]
        rows = title_rows + body_rows + footer_rows if height > 2 else body_rows
        rows = [truncate_line(row, width) for row in rows]
        if not has_border:
            return rows
        border = "─" * (width + 2)
        inner_rows = [[(DIM, "│ "), *pad_line(row, width), (DIM, " │")] for row in rows]
        return [[(DIM, f"╭{border}╮")], *inner_rows, [(DIM, f"╰{border}╯")]]


def _wrap_to_height(line: StyledLine, width: int, max_rows: int) -> list[StyledLine]:
    rows = wrap_line(line, width, by_phrase=True)
    last_row = [span for row in rows[max_rows - 1 :] for span in (*row, ("", " "))][:-1]
    return [row for row in (*rows[: max_rows - 1], last_row) if row]


class ListSelection:
    def __init__(self) -> None:
        self.index = 0
        self._top_index = 0

    def handle_key(self, key: str, row_count: int) -> bool:
        offset = {**_KEY_OFFSETS, "home": -row_count, "end": row_count}.get(key)
        self.index = max(min(self.index + (offset or 0), row_count - 1), 0)
        return offset is not None

    def get_visible_range(self, row_count: int, height: int) -> range:
        """Return the visible indexes, scrolling only as far as the selection requires."""
        page_size = max(min(height, _PAGE_SIZE, row_count), 1)
        top_index = min(self._top_index, self.index, row_count - page_size)
        self._top_index = max(top_index, self.index - page_size + 1, 0)
        return range(self._top_index, min(self._top_index + page_size, row_count))

    def render_row(self, index: int, row: StyledLine, pointer: str = "❯ ") -> StyledLine:
        if index != self.index:
            return [("", "  "), *row]
        return [(style or f"{BOLD} {ACCENT}", text) for style, text in (("", pointer), *row)]


def apply_edit_key(text: str, key: str) -> str:
    """Return the content of a single-line field after the editing `key`."""
    results = {"backspace": text[:-1], "c-u": "", "c-w": text.rstrip().rpartition(" ")[0]}
    return results.get(key, text)
