"""Unified diffs in bounded time."""

from difflib import Match, SequenceMatcher
from itertools import groupby, takewhile
from typing import NamedTuple

from mao_agent.local.deadline import DeadlineExceededError, enforce_timeout
from mao_agent.local.reading import split_lines

_MATCH_TIMEOUT_SECONDS = 1.0


class Diff(NamedTuple):
    text: str
    added_count: int
    deleted_count: int


class _Matcher(SequenceMatcher[str]):
    """Skips the common prefix and suffix, because difflib can take cubic time."""

    def __init__(self, old: list[str], new: list[str]) -> None:
        super().__init__()
        prefix = _count_common_lines(old, new)
        suffix = _count_common_lines(old[prefix:][::-1], new[prefix:][::-1])
        middle = _find_matches(old[prefix : len(old) - suffix], new[prefix : len(new) - suffix])
        self._blocks = [
            Match(0, 0, prefix),
            *(Match(a + prefix, b + prefix, size) for a, b, size in middle),
            Match(len(old) - suffix, len(new) - suffix, suffix),
            Match(len(old), len(new), 0),
        ]

    def get_matching_blocks(self) -> list[Match]:
        return self._blocks


def _find_matches(old: list[str], new: list[str]) -> list[Match]:
    """Return the larger of difflib's matching and the matching by line index.

    difflib skips frequent lines and may time out; the diff is then longer but still correct.
    """
    by_index, index = [], 0
    for is_equal, group in groupby(map(str.__eq__, old, new, strict=False)):
        size = len(list(group))
        by_index += [Match(index, index, size)] * is_equal
        index += size
    try:
        with enforce_timeout(_MATCH_TIMEOUT_SECONDS):
            by_content = SequenceMatcher(None, old, new).get_matching_blocks()[:-1]
    except DeadlineExceededError:
        return by_index
    return max(by_content, by_index, key=lambda blocks: sum(block.size for block in blocks))


def _count_common_lines(old: list[str], new: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, old, new, strict=False)))


def build_unified_diff(path: str, before: str | None, after: str) -> Diff:
    old, new = split_lines(before or ""), split_lines(after)
    body = []
    for hunk in _Matcher(old, new).get_grouped_opcodes():
        first, last = hunk[0], hunk[-1]
        old_range, new_range = _format_range(first[1], last[2]), _format_range(first[3], last[4])
        body.append(f"@@ -{old_range} +{new_range} @@\n")
        for tag, old_start, old_end, new_start, new_end in hunk:
            body += [(" " if tag == "equal" else "-") + line for line in old[old_start:old_end]]
            if tag != "equal":
                body += ["+" + line for line in new[new_start:new_end]]
    name = path.lstrip("/")
    header = f"--- {'/dev/null' if before is None else f'a/{name}'}\n+++ b/{name}\n"
    rows = (row if row[-1] == "\n" else row + "\n\\ No newline at end of file\n" for row in body)
    prefixes = [row[0] for row in body]
    return Diff(header + "".join(rows), prefixes.count("+"), prefixes.count("-"))


def _format_range(start: int, stop: int) -> str:
    return f"{start + (stop > start)},{stop - start}"
