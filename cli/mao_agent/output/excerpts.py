"""Diffs and tool output, shown in full or bounded to a number of rows."""

import re
from typing import NamedTuple

from mao_agent.output.i18n import ngettext
from mao_agent.output.sanitize import escape_controls, strip_controls
from mao_agent.output.styled import StyledLine, prefix_rows, wrap_line, wrap_text
from mao_agent.output.theme import ACCENT, DIM, ERROR, INDENT, SUCCESS

_FILE_HEADER = re.compile(r"\A--- .*\n\+\+\+ .*\n(?=@@)")
_LF_LINE = re.compile(r"^[-+ ].*(?<!\r)\n(?!\\)", re.MULTILINE)
_DIFF_STYLES = {"+": SUCCESS, "-": ERROR, "@": ACCENT, "\\": DIM}


class Excerpt(NamedTuple):
    rows: list[StyledLine]
    is_truncated: bool


def render_diff(patch: str) -> list[StyledLine]:
    """Render `patch` as marked lines, without its file header; the caller shows the path."""
    hunks = _FILE_HEADER.sub("", patch)
    if not _LF_LINE.search(hunks):  # CR is shown only where line endings differ
        hunks = hunks.replace("\r\n", "\n")
    hunks = escape_controls(hunks)
    lines = []
    for line in hunks.removesuffix("\n").split("\n") if hunks else ():
        style = _DIFF_STYLES.get(line[:1], "")
        lines.append([(style, line[:1]), (style, line[1:].expandtabs(4))])
    return lines


def render_output(text: str, style: str = "") -> list[StyledLine]:
    """Render untrusted `text` as marked lines."""
    text = strip_controls(text).expandtabs(4).strip("\n").rstrip()
    return [[(DIM, "│ "), (style, line)] for line in text.split("\n") if text]


def wrap_marked_line(line: StyledLine, width: int) -> list[StyledLine]:
    """The first span of `line` is its marker, which continuation rows do not repeat."""
    marker, *content = line
    return prefix_rows(wrap_line(content, width - len(marker[1])), marker)


def render_excerpt(
    lines: list[StyledLine], width: int, max_rows: int | None, *, from_end: bool = False
) -> Excerpt:
    """Wrap and indent marked `lines`. Beyond `max_rows`, add a row that counts the omitted ones."""
    rows: list[StyledLine] = []
    for index, (marker, (style, text)) in enumerate(reversed(lines) if from_end else lines):
        if max_rows is not None:  # bounds the work on a very long line
            text = text[-max_rows * width :] if from_end else text[: max_rows * width]
        line_rows = wrap_marked_line([marker, (style, text)], width - 2)
        rows += reversed(line_rows) if from_end else line_rows
        if max_rows is not None and len(rows) > max_rows:
            hint = ngettext(
                "… {count} more line · Ctrl+O shows all",
                "… {count} more lines · Ctrl+O shows all",
                len(lines) - index,
            )
            hint_rows = wrap_text(hint, width - 2, DIM)
            rows = hint_rows + rows[:max_rows][::-1] if from_end else rows[:max_rows] + hint_rows
            return Excerpt(prefix_rows(rows, INDENT), is_truncated=True)
    return Excerpt(prefix_rows(rows[::-1] if from_end else rows, INDENT), is_truncated=False)
