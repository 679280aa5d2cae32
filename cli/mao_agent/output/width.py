"""Measures, truncates and pads sanitized text in terminal cells."""

import re

lazy import wcwidth

# Terminals disagree on the width of an emoji with a joiner, a variation selector or a skin tone.
_EMOJI_MODIFIER = re.compile(
    "(?<=[\u2190-\u2bff\ufe0f\U0001f000-\U0001faff])\u200d|[\ufe0f\U0001f3fb-\U0001f3ff]"
)
# Bounds the work on long text, and on text that consists of zero-width characters.
_MAX_CODE_POINTS_PER_CELL = 8


def normalize_emoji(text: str) -> str:
    """Reduce emoji sequences to their base emoji, which have the same width in all terminals."""
    return _EMOJI_MODIFIER.sub("", text)


def get_text_width(text: str) -> int:
    if text.isascii():
        return len(text)
    return wcwidth.width(normalize_emoji(text), control_codes="ignore")


def split_graphemes(text: str) -> list[str]:
    return list(wcwidth.iter_graphemes(text))


def truncate_text(text: str, max_width: int, ellipsis: str = "…") -> str:
    """Normalize emoji, and truncate `text` at a grapheme boundary to at most `max_width` cells."""
    max_length = max_width * _MAX_CODE_POINTS_PER_CELL
    if len(text) <= max_length and get_text_width(text) <= max_width:
        return normalize_emoji(text)
    ellipsis = ellipsis[: max(max_width, 0)]
    free_width, prefix = max_width - len(ellipsis), ""
    for grapheme in wcwidth.iter_graphemes(text[: max(max_length, 0)]):
        if (free_width := free_width - get_text_width(grapheme)) < 0:
            break
        prefix += grapheme
    return normalize_emoji(prefix) + ellipsis


def fit_text(text: str, column_width: int) -> str:
    """Truncate or pad `text` to exactly `column_width` cells."""
    text = truncate_text(text, column_width)
    return text + " " * (column_width - get_text_width(text))
