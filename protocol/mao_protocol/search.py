"""The search syntax and the snippet format."""

import re

CJK_RANGES = "\u2e80-\u9fff\uac00-\ud7a3"  # as in the SQL function `list_cjk_characters`
# The characters on each side of a snippet's match.
KEYWORD_CONTEXT_CHARS, TERMS_CONTEXT_CHARS = 25, 40

_TERM = re.compile(r'["“”]([^"“”]*)["“”]|(\S+)')
_LETTER = rf"[^\W{CJK_RANGES}]"
# Compiled on first use, since the client needs neither.
_LEADING_FRAGMENT = rf"\A{_LETTER}{{0,30}}(?!{_LETTER})\s*"
_TRAILING_FRAGMENT = rf"\s*(?<!{_LETTER}){_LETTER}{{0,30}}\Z"


def split_terms(query: str) -> list[str]:
    """Return the words and quoted phrases of `query`. An unpaired quote is part of its word."""
    terms = (phrase or word for phrase, word in _TERM.findall(query))
    return list(dict.fromkeys(term for term in terms if term.strip()))


def contains_terms(text: str, terms: list[str]) -> bool:
    folded_text = text.casefold()
    return all(term.casefold() in folded_text for term in terms)


def format_snippet(text: str, has_prefix: bool, has_suffix: bool, *, is_word_aligned: bool) -> str:
    """Add an ellipsis to each end at which `text` was truncated."""
    if has_prefix:
        text = "…" + (re.sub(_LEADING_FRAGMENT, "", text) if is_word_aligned else text)
    if has_suffix:
        text = (re.sub(_TRAILING_FRAGMENT, "", text) if is_word_aligned else text) + "…"
    return text
