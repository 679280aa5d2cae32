"""Parsing of session ids in user input."""

import unicodedata

from mao_agent.errors import create_server_error
from mao_protocol.limits import ID_MAX


def parse_session_id(text: str) -> int | None:
    """Parse `2270`, `#2270` or a full-width form. Return None if `text` is not a number."""
    digits = text.strip().lstrip("#＃")
    if not digits.isdecimal():
        return None
    digits = unicodedata.normalize("NFKC", digits).lstrip("0") or "0"
    if len(digits) > len(str(ID_MAX)) or not 0 < int(digits) <= ID_MAX:
        raise create_server_error("session_not_found")
    return int(digits)
