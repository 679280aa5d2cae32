"""The round that a run belongs to, under which the client records its file changes."""

from mao_protocol.round_ids import get_round_id
from mao_server.db.engine import Row
from mao_server.db.statement import Statement

_SELECT_ROUND_START = Statement("""
    SELECT created_at FROM message WHERE session = $session AND role = 'USER'
    ORDER BY position DESC LIMIT 1
""")


async def fetch_round_id(session: Row) -> str | None:
    """A subagent works within the last round of its parent."""
    session_id = session["parent"] if session["kind"] == "SUBAGENT" else session["id"]
    created_at = await _SELECT_ROUND_START.fetch_value(session=session_id)
    return get_round_id(created_at) if created_at else None
