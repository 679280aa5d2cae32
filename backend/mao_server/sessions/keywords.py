"""Literal, case-insensitive matching, for titles and message content.

Trigrams need three characters and most CJK words have two, so each searched column has two indexes:
the trigrams of its text without CJK characters, and the set of its CJK characters. Both start with
the owner, so that a search reads no other user's rows.
"""

import re
from collections.abc import Sequence
from typing import NamedTuple

from mao_protocol.search import CJK_RANGES
from mao_protocol.wire import sanitize_text


class TermTraits(NamedTuple):
    """The properties of a term that select its SQL conditions."""

    has_cjk: bool
    has_trigram: bool
    is_plain_ascii: bool
    is_ideographic: bool


def escape_like(text: str) -> str:
    return re.sub(r"[\\%_]", r"\\\g<0>", sanitize_text(text))


def build_substring_pattern(term: str) -> str:
    return f"%{escape_like(term)}%"


def classify_term(term: str) -> TermTraits:
    return TermTraits(
        has_cjk=bool(re.search(f"[{CJK_RANGES}]", term)),
        has_trigram=bool(re.search(rf"[^\W_{CJK_RANGES}]{{3}}", term)),
        is_plain_ascii=term.isascii() and term.isprintable(),
        is_ideographic=bool(re.fullmatch("[\u4e00-\u9fff]+", term)),
    )


def build_match_condition(column: str, terms: Sequence[TermTraits], *, is_indexed: bool) -> str:
    """Return SQL that is true if `column` matches every LIKE pattern in `$patterns`.

    With `is_indexed`, add the conditions that the column's indexes serve, which include `$owner`.
    Those need a custom plan.
    """
    conditions = ["ARRAY[owner] @> ARRAY[$owner::bigint]"] if is_indexed else []
    for number, term in enumerate(terms, 1):
        pattern = f"($patterns::text[])[{number}]"
        if term.is_plain_ascii and not (is_indexed and term.has_trigram):
            # A cheap necessary condition. Other characters fold only to these three ASCII letters.
            wildcards = f"translate(fold_text({pattern}), 'iks', '%%%')"
            conditions.append(f'lower({column} COLLATE "C") LIKE {wildcards}')
        if is_indexed and term.has_cjk:
            conditions.append(f"octet_length({column}) > length({column})")
            characters = f'list_cjk_characters({column}) COLLATE "C"'
            conditions.append(f"{characters} @> list_cjk_characters({pattern})")
        if is_indexed and term.has_trigram:
            conditions.append(f"fold_without_cjk({column}) LIKE fold_without_cjk({pattern})")
            if term.is_plain_ascii:
                continue  # that condition is already exact
        function = "" if term.is_ideographic else "fold_text"
        conditions.append(f"{function}({column}) LIKE {function}({pattern})")
    return " AND ".join(conditions)
