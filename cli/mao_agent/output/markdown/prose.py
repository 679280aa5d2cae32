"""One source line of a paragraph, heading, list or block quote."""

import re

from mao_agent.output.markdown.inline import is_final, parse_inline
from mao_agent.output.styled import (
    CJK_RANGES,
    StyledLine,
    add_margins,
    get_plain_text,
    is_verbatim,
    rstrip_line,
    wrap_line,
)
from mao_agent.output.theme import ACCENT, BOLD, DIM
from mao_agent.output.width import get_text_width

_MAX_BUFFERED = 1000  # characters buffered for an unclosed `**` or link
_MAX_URL_LENGTH = 8192
_LINE_PREFIX = re.compile(
    r"(?P<indent> *)(?P<quote>(?:> ?)*)(?P<inner> *)"
    r"(?:(?<! {4})(?P<heading>#{1,6}) +"  # if indented more, it is a comment in indented code
    r"|(?P<item>[-*+]|\d{1,9}[.)]) +(?:\[(?P<task>[ xX])] +)?)?"
)
_LAST_BREAK = re.compile(rf".*(?: (?=\S)|(?<=[{CJK_RANGES}])(?<=\w)(?=[{CJK_RANGES}])(?=\w))")


class ProseLine:
    def __init__(self, source: str) -> None:
        prefix = _LINE_PREFIX.match(source)
        assert prefix  # every group is optional
        margin = prefix["indent"] + "│ " * prefix["quote"].count(">") + prefix["inner"]
        bullet = _format_bullet(prefix["item"], prefix["task"])
        self._first_margin: StyledLine = [(DIM, margin[:16]), (ACCENT, bullet)]
        self._continuation_margin: StyledLine = [(DIM, margin[:16]), ("", " " * len(bullet))]
        self._style = f"{BOLD} {ACCENT}" if prefix["heading"] else ""
        self._margin_width = get_text_width(margin[:16] + bullet)
        self._partial_row: StyledLine = []  # parsed, but not yet a full row
        self._source = source[prefix.end() :]

    def feed_text(self, text: str, width: int) -> list[StyledLine]:
        """Append `text` and return the rows that became final."""
        self._source += text
        match = _LAST_BREAK.match(self._source)
        split_index = match.end() if match else 0
        is_in_url = "://" in self._source[split_index:]
        is_full = len(self._source) > (_MAX_URL_LENGTH if is_in_url else _MAX_BUFFERED)
        if is_full and len(self._source) - split_index > _MAX_BUFFERED // 2:
            split_index = len(self._source)
        parsed = parse_inline(self._source[:split_index], self._style)
        if not (is_full or is_final(parsed)):
            return []
        self._source = self._source[split_index:]
        rows = wrap_line(self._partial_row + parsed, width - self._margin_width, keep_words=True)
        # Spaces and combining marks never fill a row, so its length is limited too.
        is_last_final = is_verbatim(rows[-1]) or len(get_plain_text(rows[-1])) > _MAX_BUFFERED
        self._partial_row = [] if is_last_final else rows.pop()
        if rows := self._add_margins(rows):
            self._first_margin = self._continuation_margin
        return rows

    def render_pending(self, width: int) -> list[StyledLine]:
        """Render the pending rows as if the line ended here."""
        line = self._partial_row + parse_inline(self._source, self._style)
        return self._add_margins(wrap_line(line, width - self._margin_width, keep_words=True))

    def _add_margins(self, rows: list[StyledLine]) -> list[StyledLine]:
        rows = [rstrip_line(row) for row in rows]
        return add_margins(rows, self._first_margin, self._continuation_margin)


def _format_bullet(list_marker: str | None, checkbox: str | None) -> str:
    if checkbox:
        return "○ " if checkbox == " " else "✓ "
    if not list_marker:
        return ""
    return "• " if list_marker in "-*+" else f"{list_marker} "
