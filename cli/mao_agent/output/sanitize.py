"""Removes or escapes terminal control sequences in untrusted text."""

import re

# Controls except tab and newline; line separators, bidirectional controls and surrogates.
_CONTROL_CLASS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
_CONTROL_CHARACTER = re.compile(_CONTROL_CLASS)
# An unterminated string sequence ends at the newline, so that it cannot consume a whole answer.
_CONTROL_SEQUENCE = re.compile(
    rf"""
      (?P<csi>\x1b\[|\x9b) [ -?]* (?:(?P<open_csi>\Z)|[@-~])?
    | (?P<string>\x1b[]PX^_]|[\x90\x98\x9d-\x9f]) [^\x07\x1b\x9c\n]* (?P<open_string>\Z)?
    | (?P<escape>\x1b[ -/]?) [ -/]* (?:(?P<open_escape>\Z)|[0-~])?
    | {_CONTROL_CLASS}
    """,
    re.VERBOSE,
)


def strip_controls(text: str) -> str:
    """Remove escape sequences and control characters, except newline and tab."""
    return _CONTROL_SEQUENCE.sub("", text)


def sanitize_line(text: str) -> str:
    """Strip controls and collapse each whitespace run to one space, for titles and summaries."""
    return " ".join(strip_controls(text).split())


def escape_controls(text: str) -> str:
    """Replace control characters with backslash escapes, so that an approval hides nothing."""
    return _CONTROL_CHARACTER.sub(lambda match: ascii(match[0])[1:-1], text)


class StreamSanitizer:
    """Incremental `strip_controls`, for a stream that may split a sequence across deltas."""

    def __init__(self) -> None:
        self._pending_prefix = ""

    def feed_delta(self, delta: str) -> str:
        text, self._pending_prefix = self._pending_prefix + delta, ""
        return _CONTROL_SEQUENCE.sub(self._remove_sequence, text)

    def _remove_sequence(self, match: re.Match[str]) -> str:
        for group_name in ("csi", "string", "escape"):
            if match[f"open_{group_name}"] is not None:
                self._pending_prefix = match[group_name]
        return ""
