"""Styled lines, with wrapping and truncation."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby, islice

from mao_agent.output.sanitize import strip_controls
from mao_agent.output.theme import ACCENT, INDENT
from mao_agent.output.width import fit_text, get_text_width, split_graphemes, truncate_text

type Span = tuple[str, str]  # (style, text)
type StyledLine = list[Span]
type _Splitter = Callable[[str], list[str]]

# Starts a row that users copy. It gets no margin, and only the terminal wraps it.
VERBATIM: Span = ("[verbatim]", "")
CJK_RANGES = "\u2e80-\u9fff\uac00-\ud7af\uf900-\ufaff\uff00-\uffef"
# A row may end after a space or a CJK character, but not before closing punctuation.
_WORD = re.compile(f"[^ {CJK_RANGES}]*(?:[{CJK_RANGES}][，。、；：！？）」』》,.;:!?)]*)? *")
_PHRASE = re.compile(".*?(?: · |$)")
_SPLITTERS: list[_Splitter] = [_PHRASE.findall, _WORD.findall, split_graphemes]


def get_plain_text(line: StyledLine) -> str:
    return "".join(text for _style, text in line)


def is_verbatim(line: StyledLine) -> bool:
    return line[:1] == [VERBATIM]


def get_line_width(line: StyledLine) -> int:
    return get_text_width(get_plain_text(line))


def truncate_line(line: StyledLine, max_width: int) -> StyledLine:
    text = get_plain_text(line)
    is_too_wide = get_text_width(text) > max_width
    if not is_too_wide and truncate_text(text, max_width) == text:  # the usual case
        return line
    spans: StyledLine = []
    for style, text in line:
        if is_too_wide and get_text_width(text) >= max_width:
            return [*spans, (style, truncate_text(text + "…", max_width))]
        spans.append((style, truncate_text(text, max_width)))
        max_width -= get_text_width(text)
    return spans


def pad_line(line: StyledLine, min_width: int) -> StyledLine:
    return [*line, ("", " " * (min_width - get_line_width(line)))]


def wrap_line(
    line: StyledLine, max_width: int, *, by_phrase: bool = False, keep_words: bool = False
) -> list[StyledLine]:
    """Wrap `line` to `max_width` cells, preferably at " · " if `by_phrase`.

    With `keep_words`, a wider word gets a `VERBATIM` row and is not split. The last row keeps
    its trailing space, so that the caller can append to it.
    """
    rows: list[StyledLine] = [[]]
    row_width = 0
    splitters = _SPLITTERS[not by_phrase : -1 if keep_words else None]
    for word in _split_words(line, max_width := max(max_width, 2), splitters):
        text = get_plain_text(word)
        word_width = get_text_width(text.rstrip(" "))
        if row_width and row_width + word_width > max_width:
            rows[-1] = rstrip_line(rows[-1])
            rows.append([])
            row_width = 0
        rows[-1] += [VERBATIM, *word] if keep_words and word_width > max_width else word
        row_width += get_text_width(text)
    return rows


def rstrip_line(line: StyledLine) -> StyledLine:
    while line and not line[-1][1].strip(" "):
        line = line[:-1]
    return [*line[:-1], (line[-1][0], line[-1][1].rstrip(" "))] if line else []


def prefix_rows(rows: list[StyledLine], prefix: Span) -> list[StyledLine]:
    """Prepend `prefix` to the first row, and indent the other rows by its width."""
    return add_margins(rows, [prefix], [("", " " * get_text_width(prefix[1]))])


def add_margins(rows: list[StyledLine], first: StyledLine, other: StyledLine) -> list[StyledLine]:
    """Skip `VERBATIM` rows. If the first row is one, a bullet in `first` gets its own row."""
    if rows and is_verbatim(rows[0]) and rstrip_line(first) != rstrip_line(other):
        rows = [[], *rows]
    return [
        row if is_verbatim(row) else rstrip_line((other if index else first) + row)
        for index, row in enumerate(rows)
    ]


def wrap_text(text: str, max_width: int, style: str = "") -> list[StyledLine]:
    """Strip controls from untrusted `text`, and wrap each of its lines to `max_width` cells."""
    lines = strip_controls(text).expandtabs(4).split("\n")
    return [rstrip_line(row) for line in lines for row in wrap_line([(style, line)], max_width)]


def render_key_values(pairs: list[tuple[str, str]], max_width: int) -> list[StyledLine]:
    """Render each name beside its value, or above it if values would get under 24 cells."""
    name_width = max(get_text_width(name) for name, _value in pairs) + 2
    rows: list[StyledLine] = []
    for name, value in pairs:
        if max_width - name_width >= 24:
            label = (ACCENT, fit_text(name, name_width))
            rows += prefix_rows(wrap_text(value, max_width - name_width), label)
        else:
            rows += [[(ACCENT, name)], *prefix_rows(wrap_text(value, max_width - 2), INDENT)]
    return rows


def _split_words(
    line: StyledLine, max_width: int, splitters: list[_Splitter]
) -> Iterator[StyledLine]:
    """Split `line` with the first splitter, and a part wider than `max_width` with the next."""
    styles = (style for style, text in line for _character in text)
    for segment in _split_segments(get_plain_text(line), max_width, splitters):
        spans: StyledLine = []
        for style, style_run in groupby(islice(styles, len(segment))):
            length = len(list(style_run))
            spans.append((style, segment[:length]))
            segment = segment[length:]
        yield spans


def _split_segments(text: str, max_width: int, splitters: list[_Splitter]) -> Iterator[str]:
    split, *fallback_splitters = splitters
    for segment in filter(None, split(text)):
        if fallback_splitters and get_text_width(segment.rstrip(" ")) > max_width:
            yield from _split_segments(segment, max_width, fallback_splitters)
        else:
            yield segment
