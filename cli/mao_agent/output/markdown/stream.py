"""Splits streamed Markdown into lines and dispatches each to its block's renderer."""

import re

from mao_agent.output.markdown.code import CodeBlock
from mao_agent.output.markdown.prose import ProseLine
from mao_agent.output.markdown.table import Table, is_table_start
from mao_agent.output.sanitize import StreamSanitizer
from mao_agent.output.styled import VERBATIM, StyledLine, wrap_line
from mao_agent.output.theme import DIM
from mao_protocol.step import ChunkedText

_CHUNK = re.compile(r"[^\n]{1,256}|\n")  # bounds the work per step
_FENCE = re.compile(
    r"[ >]*(?P<item>(?:[-*+]|\d{1,9}[.)]) +)?"
    r"(?P<fence>`{3,}(?!.*`)|~{3,}) *(?P<language>[\w+#.-]*)"
)
_THEMATIC_BREAK = re.compile(r" *([-*_])(?: *\1){2,} *")
_AMBIGUOUS = re.compile(r" *\||[-:|`~#* ]*$")  # a table row, or only markers so far
_PREVIEW_LENGTH = 400


class MarkdownRenderer:
    """`feed_delta` and `close` return final rows; `render_preview` returns the pending rows."""

    def __init__(self, *, highlight: bool = True) -> None:
        self._highlight = highlight
        self._sanitizer = StreamSanitizer()
        self._line = ChunkedText()  # the incomplete line, until `_prose` takes it
        self._prose: ProseLine | None = None
        self._code: CodeBlock | None = None
        self._table: Table | None = None
        self._header: str | None = None  # a line that starts a table if a delimiter row follows
        self._has_output = False
        self._has_pending_blank = False  # a blank row must precede the next row

    def feed_delta(self, delta: str, width: int) -> list[StyledLine]:
        rows: list[StyledLine] = []
        for chunk in _CHUNK.findall(self._sanitizer.feed_delta(delta)):
            rows += self._end_line(width) if chunk == "\n" else self._append_text(chunk, width)
        return self._normalize_spacing(rows)

    def close(self, width: int) -> list[StyledLine]:
        rows = self._end_line(width) if self._line or self._prose else []
        return self._normalize_spacing(rows + self._end_table(width))

    def render_preview(self, width: int) -> list[StyledLine]:
        tail = self._line.get_suffix(max(len(self._line) - _PREVIEW_LENGTH, 0))
        if self._prose:
            rows = self._prose.render_pending(width)
        elif self._table:
            rows = self._table.render_pending(width, max_rows=6)
        elif self._code:
            rows = wrap_line([("", tail.expandtabs())], width) if tail.strip(" >`~") else []
            rows = [[VERBATIM, *row] for row in rows]
        else:
            lines = ((self._header or "")[-_PREVIEW_LENGTH:], tail)
            texts = [line for line in lines if not (_AMBIGUOUS.match(line) or _FENCE.match(line))]
            rows = [row for text in texts for row in ProseLine(text).render_pending(width)]
        return [[], *rows] if rows and self._has_pending_blank else rows

    def _append_text(self, text: str, width: int) -> list[StyledLine]:
        text = text if self._code else text.replace("\t", "    ")
        if self._prose:
            return self._prose.feed_text(text, width)
        was_short = len(self._line) <= _PREVIEW_LENGTH // 2
        self._line += text
        if self._code or not was_short or len(self._line) <= _PREVIEW_LENGTH // 2:
            return []
        source = str(self._line)
        can_be_row = "|" in source and (self._table or self._header)
        if can_be_row or source.lstrip().startswith("|") or _FENCE.match(source):
            return []
        self._prose, self._line = ProseLine(source), ChunkedText()
        return self._end_table(width) + self._prose.feed_text("", width)

    def _end_line(self, width: int) -> list[StyledLine]:
        source, prose = str(self._line), self._prose
        self._line, self._prose = ChunkedText(), None
        if prose:
            return prose.render_pending(width)
        if code := self._code:
            text = code.strip_quote_markers(source)
            if text is not None and not code.is_closed_by(text):
                return [code.render_line(text)]
            self._code, source = None, source.replace("\t", "    ")
            return [[], *(self._start_block(source, width) if text is None else [])]
        if self._table and "|" in source:
            return self._table.feed_row(source, width)
        if self._header and is_table_start(self._header, source):
            self._table, self._header = Table(self._header, source), None
            return []
        return self._end_table(width) + self._start_block(source, width)

    def _start_block(self, source: str, width: int) -> list[StyledLine]:
        if fence := _FENCE.match(source):
            prefix = source[: fence.start("fence")]
            language = fence["language"] if self._highlight else ""
            self._code = CodeBlock(prefix, fence["fence"], language)
            return _render_prose(prefix, width) if fence["item"] else [[]]
        if _THEMATIC_BREAK.fullmatch(source):
            return [[(DIM, "─" * min(width, 40))]]
        if "|" in source:
            self._header = source
            return []
        return _render_prose(source, width)

    def _end_table(self, width: int) -> list[StyledLine]:
        table, header = self._table, self._header
        self._table = self._header = None
        if table:
            return table.render_pending(width)
        return _render_prose(header, width) if header else []

    def _normalize_spacing(self, rows: list[StyledLine]) -> list[StyledLine]:
        """Keep one blank row between blocks, and none at the start or end of the document."""
        spaced_rows: list[StyledLine] = []
        for row in rows:
            if row:
                spaced_rows += [[], row] if self._has_pending_blank else [row]
                self._has_output = True
            self._has_pending_blank = self._has_output and not row
        return spaced_rows


def _render_prose(source: str, width: int) -> list[StyledLine]:
    first_chunk, *chunks = _CHUNK.findall(source) or [""]
    prose = ProseLine(first_chunk)
    rows = [row for chunk in chunks for row in prose.feed_text(chunk, width)]
    return rows + prose.render_pending(width)
