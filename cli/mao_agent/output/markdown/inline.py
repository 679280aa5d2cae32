"""Emphasis, code spans and links within one line."""

import re
from functools import cache

lazy from markdown_it import MarkdownIt
lazy from markdown_it.token import Token

from mao_agent.output.sanitize import sanitize_line, strip_controls
from mao_agent.output.styled import CJK_RANGES, StyledLine, get_plain_text
from mao_agent.output.theme import ACCENT, BOLD, DIM

_MARKUP_CHARACTER = re.compile(r"[*_`~\[\\&<]")
_TAG_STYLES = {"strong": BOLD, "em": "italic", "s": "strike", "a": "underline"}
_CODE_STYLE = f"{ACCENT} nobold"
# Delimiters that a later delta could complete.
_OPEN_DELIMITER = re.compile(r"[*~]\S|(?<!\w)_\S|`|\[[^]]*$|]\(")
# CommonMark parses `**注意：**这里` as emphasis only with punctuation on both sides of `**`.
_CJK_SENTINEL = "\u2e31"
_CJK_EDGE = re.compile(rf"(?<=[^\w\s*]\*\*)(?=[{CJK_RANGES}])|(?<=[{CJK_RANGES}])(?=\*\*[^\w\s*])")
# It parses emphasis in `2*3*4`, `x**2 + y**2` and `a/*.py b/*.py`, and would drop the asterisks.
_STAR_SENTINEL = "\ufdd0"
_LITERAL_STAR = re.compile(r"(?<=[\w)])(?:\*(?=[\w(])|\*\*(?=\d))|(?<=/)\*(?!\*)", re.ASCII)
# It would also drop the backslashes of LaTeX, regular expressions and Windows paths.
_ESCAPE_SENTINEL = "\ufdd1"
_LITERAL_BACKSLASH = re.compile(r"\b[A-Za-z]:\\\S*|\\(?![*_`~$])")
# It would parse emphasis and entities inside a URL. Trailing delimiters close the text around it.
_URL = re.compile(r"://[!#-;=?-\\^_a-~]*[A-Za-z0-9/=]")
_URL_SENTINELS = {"*": _STAR_SENTINEL, "_": "\ufdd2", "~": "\ufdd3", "&": "\ufdd4"}
_PROTECT_TABLE = str.maketrans(_URL_SENTINELS)
_RESTORE_TABLE = str.maketrans(
    {_CJK_SENTINEL: "", _ESCAPE_SENTINEL: "\\"}
    | {sentinel: character for character, sentinel in _URL_SENTINELS.items()}
)


@cache
def get_parser() -> MarkdownIt:
    markdown = MarkdownIt("commonmark", {"html": False}).enable("strikethrough")
    markdown.normalizeLink = str  # type: ignore[method-assign,assignment]  # display only
    return markdown


def parse_inline(source: str, style: str = "") -> StyledLine:
    if not _MARKUP_CHARACTER.search(source):
        return [(style, source)]
    source = _URL.sub(lambda match: match[0].translate(_PROTECT_TABLE), source)
    source = _LITERAL_STAR.sub(lambda match: _STAR_SENTINEL * len(match[0]), source)
    source = _LITERAL_BACKSLASH.sub(lambda match: match[0].replace("\\", _ESCAPE_SENTINEL), source)
    [block] = get_parser().parseInline(_CJK_EDGE.sub(_CJK_SENTINEL, source))
    line: StyledLine = []
    styles, links = [style], []
    for token in block.children or []:
        if token.type == "link_open":
            links.append((token, len(line)))
        elif token.type == "link_close":
            link, start = links.pop()
            line += _render_url(link, get_plain_text(line[start:]))
        if token.markup == "__":  # far more often `__init__` than bold text
            line.append((styles[-1], token.markup))
        elif token.nesting > 0:
            styles.append(f"{styles[-1]} {_TAG_STYLES[token.tag]}")
        elif token.nesting < 0:
            styles.pop()
        else:
            line += _render_token(token, styles[-1])
    return [(style, text.translate(_RESTORE_TABLE)) for style, text in line]


def is_final(line: StyledLine) -> bool:
    """Return True if no subsequent text can change how `line` is parsed."""
    text_outside_code = "".join(text for style, text in line if _CODE_STYLE not in style)
    return not _OPEN_DELIMITER.search(text_outside_code)


def _render_token(token: Token, style: str) -> StyledLine:
    # Entities such as `&#13;` decode to control characters.
    text = re.sub("[\t\n]", " ", strip_controls(token.content))
    if token.type == "code_inline":
        return [(f"{style} {_CODE_STYLE}", text)]
    return [(style, text), *(_render_url(token, text) if token.type == "image" else [])]


def _render_url(token: Token, label: str) -> StyledLine:
    url = sanitize_line(str(token.attrGet("href") or token.attrGet("src") or ""))
    return [] if url in ("", label, f"mailto:{label}") else [(DIM, f" ({url})")]
