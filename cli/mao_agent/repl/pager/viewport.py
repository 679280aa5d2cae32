"""The scroll position in the loaded blocks. A block is rendered when it is first needed."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import islice
from operator import attrgetter

from mao_agent.client.history import HistoryWindow, get_json_safe_part
from mao_agent.output.history import Block, BlockKey, build_blocks, render_block
from mao_agent.output.matching import compile_pattern, find_matching_rows, highlight_matches
from mao_agent.output.styled import StyledLine, get_line_width, is_verbatim, wrap_line
from mao_protocol.search import contains_terms

type Position = tuple[int, int]  # the index of a block, and of a row in it
_SELECTED_STYLE = "underline bold"


class Viewport:
    def __init__(self, width: int, height: int) -> None:
        self._width, self.height = width, height
        self.window = HistoryWindow([], 0, 0)
        self.blocks: list[Block] = []
        self.top: Position = 0, 0
        self.pattern: re.Pattern[str] | None = None  # the text to highlight
        self._selected_key: BlockKey | None = None
        self._is_all_expanded = False
        self._toggled_keys: set[BlockKey] = set()  # the exceptions to `_is_all_expanded`
        self._rows: dict[tuple[int, bool], list[StyledLine]] = {}

    def set_window(self, window: HistoryWindow) -> None:
        """Keep the top row, if `window` contains it."""
        top_key = self.blocks[self.top[0]].key if self.blocks else (0, 0)
        self.window, self._rows = window, {}
        self.blocks = build_blocks(window.messages, window.earlier_round_count)
        self.top = self.find_block(top_key), self.top[1]

    def set_size(self, width: int, height: int) -> None:
        if width != self._width and self.blocks:
            (index, row), old_count = self.top, len(self._get_rows(self.top[0]))
            self._width, self._rows = width, {}
            self.top = index, row * len(self._get_rows(index)) // old_count
        self._width, self.height = width, height

    def find_block(self, key: BlockKey) -> int:
        """Return the index of the first block at or after `key`, or else of the last block."""
        index = bisect_left(self.blocks, key, key=attrgetter("key"))
        return max(min(index, len(self.blocks) - 1), 0)

    def scroll_rows(self, count: int) -> None:
        """Scroll by `count` rows, but not past either end of the session."""
        if self.blocks:
            self.top = self._offset_position(self.top, count)
            if self.window.next_id is None:
                bottom = self._offset_position(self.top, self.height - 1)
                self.top = self._offset_position(bottom, 1 - self.height)

    def show_end(self) -> None:
        if self.blocks:
            self.top = len(self.blocks) - 1, len(self._get_rows(len(self.blocks) - 1))
            self.scroll_rows(0)

    def show_round(self, number: int) -> None:
        index = bisect_left(self.blocks, number, key=attrgetter("round_number"))
        self.top = min(index, max(len(self.blocks) - 1, 0)), 0
        self.scroll_rows(0)

    def center_position(self, position: Position) -> None:
        self.top = position
        self.scroll_rows(-(self.height // 2))

    def list_visible_positions(self) -> list[Position]:
        return list(islice(self._iter_positions(), self.height))

    def render_rows(self) -> list[StyledLine]:
        self.scroll_rows(0)
        rows = []
        for index, row in self.list_visible_positions():
            line = self._get_rows(index)[row]
            if row == 0 and self.blocks[index].key == self._selected_key:
                line = [(f"{style} {_SELECTED_STYLE}", text) for style, text in line]
                line[0] = line[0][0], "→" + line[0][1][1:]
            rows.append(line)
        return highlight_matches(rows, self.pattern) if self.pattern else rows

    def move_selection(self, step: int) -> None:
        """Select the next (`step` 1) or previous (-1) expandable block, and scroll to it."""
        if not (visible := self.list_visible_positions()):
            return
        start = visible[0][0] + bool(visible[0][1]) if step > 0 else visible[-1][0]
        if (selected := self._find_selection()) is not None:
            start = selected + step
        for index in range(start, len(self.blocks) if step > 0 else -1, step):
            if self.blocks[index].is_expandable:
                self._selected_key = self.blocks[index].key
                if (index, 0) not in visible:
                    self.center_position((index, 0))
                return

    def toggle_selection(self) -> None:
        """Expand or collapse the selected block, or else the first visible expandable one."""
        visible = (index for index, _row in self.list_visible_positions())
        if (index := self._find_selection()) is None:
            index = next((i for i in visible if self.blocks[i].is_expandable), None)
        if index is not None:
            self._selected_key = self.blocks[index].key
            self._toggled_keys ^= {self._selected_key}
            overflow = len(self._get_rows(index)) - self.height
            if (index, 0) in (positions := self.list_visible_positions()):
                offset = positions.index((index, 0))
                self.scroll_rows(min(max(offset + overflow, 0), offset))
            else:
                self.top = index, 0

    def toggle_all(self) -> None:
        self._is_all_expanded, self._toggled_keys = not self._is_all_expanded, set()
        if self.blocks and self.blocks[self.top[0]].is_expandable:
            self.top = self.top[0], 0

    def find_text(self, text: str, start: Position, is_backward: bool) -> Position | None:
        """Return the nearest match beyond `start` in the loaded blocks, expanding its block."""
        pattern, terms = compile_pattern([text]), [get_json_safe_part(text)]
        for index in range(start[0], -1, -1) if is_backward else range(start[0], len(self.blocks)):
            if index < len(self.blocks) and contains_terms(self.blocks[index].source_text, terms):
                rows = find_matching_rows(self._get_rows(index, force_expansion=True), pattern)
                positions = [(index, row) for row in rows]
                found = [p for p in positions if (p < start if is_backward else p > start)]
                if found:
                    position = found[-1 if is_backward else 0]
                    if position[1] and not self._is_expanded(index):
                        self._toggled_keys ^= {self.blocks[index].key}
                    return position
        return None

    def _find_selection(self) -> int | None:
        visible = (index for index, _row in self.list_visible_positions())
        return next((i for i in visible if self.blocks[i].key == self._selected_key), None)

    def _is_expanded(self, index: int) -> bool:
        block = self.blocks[index]
        return not block.is_expandable or self._is_all_expanded != (block.key in self._toggled_keys)

    def _get_rows(self, index: int, *, force_expansion: bool = False) -> list[StyledLine]:
        key = index, force_expansion or self._is_expanded(index)
        if key not in self._rows:
            rows = render_block(self.blocks[index], self._width, is_expanded=key[1])
            self._rows[key] = [part for row in rows for part in _fit_row(row, self._width)]
        return self._rows[key]

    def _iter_positions(self) -> Iterator[Position]:
        top_index, top_row = self.top
        for index in range(top_index, len(self.blocks)):
            for row in range(top_row if index == top_index else 0, len(self._get_rows(index))):
                yield index, row

    def _offset_position(self, position: Position, count: int) -> Position:
        index, row = position
        row = min(row, len(self._get_rows(index)) - 1) + count
        while row < 0 and index > 0:
            index -= 1
            row += len(self._get_rows(index))
        while row >= len(self._get_rows(index)) and index < len(self.blocks) - 1:
            row -= len(self._get_rows(index))
            index += 1
        return index, max(min(row, len(self._get_rows(index)) - 1), 0)


def _fit_row(row: StyledLine, width: int) -> list[StyledLine]:
    """Wrap a verbatim row, which the terminal would wrap in the scrollback."""
    row = [(style, text.expandtabs(4)) for style, text in row[is_verbatim(row) :]]
    return wrap_line(row, width) if get_line_width(row) > width else [row]
