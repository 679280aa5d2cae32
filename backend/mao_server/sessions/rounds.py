"""Round numbers. Round N starts with the Nth user message; round 1 includes what precedes it."""

from mao_protocol.errors import ApiError, ErrorReason
from mao_server.db.statement import Statement

_ROUND_STARTS = "FROM message WHERE session = $session AND role = 'USER'"
_SELECT_START = Statement(f"SELECT position {_ROUND_STARTS} ORDER BY position OFFSET $skip LIMIT 1")
_COUNT_STARTS = Statement(f"""
    SELECT count(*) {_ROUND_STARTS} AND position >= $first AND position < $before
""")
POSITION_MAX = 2**31 - 1


async def count_rounds(session_id: int, first: int = 1, before: int = POSITION_MAX) -> int:
    """Count the rounds that start at a position in `range(first, before)`."""
    return int(await _COUNT_STARTS.fetch_value(session=session_id, first=first, before=before))


async def get_round_start(session_id: int, number: int, parameter_name: str) -> int:
    """Return the position of the user message that starts round `number`, counted from 1."""
    position = await _SELECT_START.fetch_value(session=session_id, skip=number - 1)
    if position is None:
        count = await count_rounds(session_id)
        message = f"{parameter_name}: session #{session_id} has {count} rounds, not {number}"
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    return int(position)
