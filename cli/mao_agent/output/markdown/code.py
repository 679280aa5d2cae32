"""A fenced code block, highlighted line by line."""

import re
from functools import lru_cache

lazy from pygments.lexer import Lexer
lazy from pygments.lexers import get_lexer_by_name
lazy from pygments.util import ClassNotFound

from mao_agent.output.styled import VERBATIM, StyledLine, get_plain_text
from mao_agent.output.theme import ACCENT, BOLD, DIM, ERROR, SUCCESS, WARNING

_MAX_LEXED_LENGTH = 500  # a lexer's patterns can take quadratic time on a longer line
_TOKEN_STYLES = {
    "Token.Comment.Preproc": "ansimagenta",
    "Token.Comment": DIM,
    "Token.Keyword": "ansimagenta",
    "Token.Operator.Word": "ansimagenta",
    "Token.Literal.String": SUCCESS,
    "Token.Literal.Number": WARNING,
    "Token.Name.Builtin": ACCENT,
    "Token.Name.Tag": ACCENT,
    "Token.Name.Decorator": WARNING,
    "Token.Name.Function": "ansiblue",
    "Token.Name.Class": f"{BOLD} ansiblue",
    "Token.Generic.Inserted": SUCCESS,
    "Token.Generic.Deleted": ERROR,
    "Token.Generic.Subheading": ACCENT,
    "Token.Generic.Heading": BOLD,
}


class CodeBlock:
    def __init__(self, prefix: str, fence: str, language: str) -> None:
        """`prefix` is the text before `fence`: indentation, block quote and list markers."""
        self._fence, self._fence_column = fence, len(prefix)
        self._quote_pattern = re.compile(" *> ?" * prefix.count(">"))
        self._indent_pattern = re.compile(f" {{0,{len(re.sub('.*> ?', '', prefix))}}}")
        self._lexer = _get_lexer(language.lower()) if language else None
        self._opening_line = ""  # the first line of an unterminated string or comment

    def strip_quote_markers(self, source: str) -> str | None:
        """Return None if `source` lacks the markers of the enclosing block quote."""
        match = self._quote_pattern.match(source)
        return source[match.end() :] if match else None

    def is_closed_by(self, source: str) -> bool:
        """A fence indented 4 or more columns beyond the opening fence is content."""
        is_aligned = 0 <= source.expandtabs(4).find(self._fence) < self._fence_column + 4
        return is_aligned and not source.strip().strip(self._fence[0])

    def render_line(self, source: str) -> StyledLine:
        """Remove the fence's own indentation from `source`, and change nothing else."""
        return [VERBATIM, *self._highlight_line(self._indent_pattern.sub("", source, count=1))]

    def _highlight_line(self, source: str) -> StyledLine:
        if self._lexer is None or len(source) > _MAX_LEXED_LENGTH:
            return [("", source)]
        start, end = len(self._opening_line), len(self._opening_line) + len(source)
        line: StyledLine = []
        # Most lexers match a block comment only with its terminator, so one is appended.
        tokens = self._lexer.get_tokens_unprocessed(f"{self._opening_line}{source}\n*/\n")
        for offset, token_type, text in tokens:
            if part := text[max(start - offset, 0) : max(end - offset, 0)]:
                line.append((_get_style(str(token_type)), part))
            if offset + len(text) > end:
                is_open = "String" in str(token_type) or "Comment.Multiline" in str(token_type)
                self._opening_line = (self._opening_line or f"{source}\n") if is_open else ""
                break
        # A few lexers skip or reorder text; fall back to unstyled source.
        return line if get_plain_text(line) == source else [("", source)]


@lru_cache(256)
def _get_style(token_type: str) -> str:
    return next((style for name, style in _TOKEN_STYLES.items() if token_type.startswith(name)), "")


@lru_cache(64)
def _get_lexer(language: str) -> Lexer | None:
    try:
        return get_lexer_by_name(language)
    except ClassNotFound:
        return None
