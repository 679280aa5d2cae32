"""Finds and highlights text in wrapped rows."""

import re
from itertools import groupby

from mao_agent.output.styled import StyledLine, get_plain_text

_MATCH_STYLE = "reverse"
_ROW_BREAK = r"\n[ │]*"  # with the next row's margin


def compile_pattern(terms: list[str]) -> re.Pattern[str]:
    """Match any of `terms`, ignoring case, also where it is wrapped."""

    def build_alternative(term: str) -> str:
        words = (f"(?:{_ROW_BREAK})?".join(map(re.escape, word)) for word in term.split())
        return f"(?: *{_ROW_BREAK}| +)".join(words)

    alternatives = map(build_alternative, sorted(terms, key=len, reverse=True))
    return re.compile("|".join(alternatives), re.IGNORECASE)


def find_matching_rows(rows: list[StyledLine], pattern: re.Pattern[str]) -> list[int]:
    """Return the indexes of the rows in which a match starts."""
    text, indexes, index, offset = "\n".join(map(get_plain_text, rows)), [], 0, 0
    for match in pattern.finditer(text):
        index, offset = index + text.count("\n", offset, match.start()), match.start()
        indexes.append(index)
    return list(dict.fromkeys(indexes))


def highlight_matches(rows: list[StyledLine], pattern: re.Pattern[str]) -> list[StyledLine]:
    matches = pattern.finditer("\n".join(map(get_plain_text, rows)))
    offsets = {offset for match in matches for offset in range(*match.span())}
    highlighted_rows: list[StyledLine] = []
    start = 0
    for row in rows:
        highlighted_rows.append([])
        for style, text in row:
            for is_match, run in groupby(range(start, start + len(text)), offsets.__contains__):
                part = "".join(text[offset - start] for offset in run)
                highlighted_rows[-1].append(
                    (f"{style} {_MATCH_STYLE}" if is_match else style, part)
                )
            start += len(text)
        start += 1
    return highlighted_rows
