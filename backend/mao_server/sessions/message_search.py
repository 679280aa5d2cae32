"""Finding the next matching message within one session."""

from functools import lru_cache

from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import MessageMatch
from mao_server.db.statement import Statement
from mao_server.sessions import keywords
from mao_server.sessions.history import get_message_position
from mao_server.sessions.locking import require_session
from mao_server.sessions.rounds import POSITION_MAX

_SEARCHED_COLUMNS = "content", "thinking", "tool_calls", "file_changes"


@lru_cache
def _build_select(term: keywords.TermTraits, is_backward: bool) -> Statement:
    conditions = " OR ".join(
        f"({keywords.build_match_condition(column, [term], is_indexed=False)})"
        for column in _SEARCHED_COLUMNS
    )
    # OFFSET 0 keeps the sort below the condition, so that the scan stops at the first match.
    return Statement(f"""
        SELECT id FROM (
            SELECT id, body FROM message
            WHERE session = $session AND position {"<" if is_backward else ">"} $start
            ORDER BY position {"DESC" if is_backward else "ASC"} OFFSET 0
        ) message WHERE (SELECT {conditions} FROM body WHERE id = message.body) LIMIT 1
    """)


async def find_message(
    owner_id: int, session_id: int, keyword: str, start_id: int | None, is_backward: bool
) -> MessageMatch:
    """Search from the message `start_id`, exclusive, or else from the end where the scan starts."""
    await require_session(owner_id, session_id)
    if not keyword:
        raise ApiError(ErrorReason.MISSING_PARAMETER, "keyword: must not be empty")
    start = POSITION_MAX if is_backward else 0
    if start_id:
        start = await get_message_position(session_id, start_id, "startMessageId")
    statement = _build_select(keywords.classify_term(keyword), is_backward)
    patterns = [keywords.build_substring_pattern(keyword)]
    return MessageMatch(
        await statement.fetch_value(session=session_id, start=start, patterns=patterns)
    )
