"""A table. The first `_SAMPLE_ROWS` rows set the column widths; later rows are streamed."""

import re
from itertools import chain, zip_longest

from mao_agent.output.markdown.inline import parse_inline
from mao_agent.output.styled import (
    StyledLine,
    get_line_width,
    get_plain_text,
    pad_line,
    rstrip_line,
    wrap_line,
)
from mao_agent.output.theme import BOLD, DIM
from mao_agent.output.width import normalize_emoji

_SAMPLE_ROWS = 30
_MIN_COLUMN_WIDTH = 6
_MAX_PARSED_LENGTH = 2000  # a longer cell is rendered verbatim
_DELIMITER_CELL = re.compile(r":?-+:?")
_CODE_SPAN = re.compile(r"`[^`]*`")
_PIPE = re.compile(r"(?<!\\)\|")
_LINE_BREAK = re.compile(r"<br ?/?>(?!`)")

type _Row = list[list[StyledLine]]  # the lines of each cell


def _split_cells(source: str) -> list[str]:
    cells = _PIPE.split(source.strip().removeprefix("|"))
    return [cell.strip().replace("\\|", "|") for cell in cells[: None if cells[-1] else -1]]


def is_table_start(header: str, delimiter_row: str) -> bool:
    delimiters = _split_cells(delimiter_row)
    has_same_columns = "|" in delimiter_row and len(delimiters) == len(_split_cells(header)) > 0
    return has_same_columns and all(map(_DELIMITER_CELL.fullmatch, delimiters))


class Table:
    def __init__(self, header: str, delimiter_row: str) -> None:
        # Per column, the fraction of the padding that goes on the left.
        delimiters = _split_cells(delimiter_row)
        self._alignments = [cell.endswith(":") / (1 + cell.startswith(":")) for cell in delimiters]
        self._header = self._parse_row(header, BOLD)
        self._pending_rows: list[_Row] = []
        self._widths: list[int] | None = None

    def feed_row(self, source: str, width: int) -> list[StyledLine]:
        """Append the row `source` and return the lines that became final."""
        row = self._parse_row(source)
        if self._widths is not None:
            self._widths = _shrink_columns(self._widths, width)  # the terminal may have shrunk
            return self._render_row(row, self._widths, width)
        self._pending_rows.append(row)
        if len(self._pending_rows) < _SAMPLE_ROWS:
            return []
        self._widths = self._get_widths(width, padding=2)
        return self._render_table(self._pending_rows, self._widths, width)

    def render_pending(self, width: int, max_rows: int = _SAMPLE_ROWS) -> list[StyledLine]:
        """Render the last `max_rows` pending rows as if the table ended here."""
        if self._widths is not None:
            return []
        return self._render_table(self._pending_rows[-max_rows:], self._get_widths(width), width)

    def _parse_row(self, source: str, style: str = "") -> _Row:
        source, column_count = normalize_emoji(source), len(self._alignments)
        if len(texts := _split_cells(source)) > column_count:  # as in `str | None`
            texts = _split_cells(_CODE_SPAN.sub(lambda code: _PIPE.sub(r"\\|", code[0]), source))
        texts[column_count - 1 :] = [" | ".join(texts[column_count - 1 :])]  # keep surplus cells
        texts += [""] * (column_count - len(texts))
        return [_parse_cell(text, style) for text in texts]

    def _get_widths(self, width: int, padding: int = 0) -> list[int]:
        columns = zip(self._header, *self._pending_rows, strict=True)
        widths = [max(2, *map(get_line_width, chain(*column))) + padding for column in columns]
        return _shrink_columns(widths, width)

    def _render_table(self, rows: list[_Row], widths: list[int], width: int) -> list[StyledLine]:
        lines = [line for row in rows for line in self._render_row(row, widths, width)]
        if _get_table_width(widths) > width and lines:
            return lines
        rule = "─┼─".join("─" * column_width for column_width in widths)[:width]
        return [*self._render_row(self._header, widths, width), [(DIM, rule)], *lines]

    def _render_row(self, row: _Row, widths: list[int], width: int) -> list[StyledLine]:
        # If the table or a URL is too wide: one "name: value" line per column.
        if _get_table_width(widths) > width or any(map(_has_wider_url, row, widths, strict=True)):
            record: list[StyledLine] = []
            for name, (first_line, *other_lines) in zip(self._header, row, strict=True):
                record += [[*chain(*name), (DIM, ": "), *first_line], *other_lines]
            return [*_wrap_lines(record, width, keep_words=True), []]
        lines = []
        for parts in zip_longest(*map(_wrap_lines, row, widths, strict=True), fillvalue=[]):
            cells = map(_align_cell, parts, widths, self._alignments, strict=True)
            lines.append(rstrip_line([*chain(*cells)][1:]))
        return lines


def _parse_cell(text: str, style: str) -> list[StyledLine]:
    return [
        parse_inline(line, style) if len(line) < _MAX_PARSED_LENGTH else [(style, line)]
        for line in _LINE_BREAK.split(text)
    ]


def _align_cell(line: StyledLine, column_width: int, alignment: float) -> StyledLine:
    padding = int((column_width - get_line_width(line)) * alignment)
    return [(DIM, " │ "), *pad_line([("", " " * padding), *line], column_width)]


def _has_wider_url(cell: list[StyledLine], column_width: int) -> bool:
    words = (word for line in cell for word in get_plain_text(line).split())
    return any("://" in word and len(word) > column_width for word in words)


def _wrap_lines(
    lines: list[StyledLine], width: int, *, keep_words: bool = False
) -> list[StyledLine]:
    rows = (row for line in lines for row in wrap_line(line, width, keep_words=keep_words))
    return list(map(rstrip_line, rows))


def _get_table_width(widths: list[int]) -> int:
    return sum(widths) + 3 * (len(widths) - 1)


def _shrink_columns(widths: list[int], width: int) -> list[int]:
    """Shrink the widest columns until the table fits or they reach `_MIN_COLUMN_WIDTH`."""
    limit = min(max(widths), width)
    while limit > _MIN_COLUMN_WIDTH and _get_table_width([min(w, limit) for w in widths]) > width:
        limit -= 1
    return [min(column_width, limit) for column_width in widths]
