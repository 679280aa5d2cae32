"""Pages of a session's history, read backward or forward."""

from typing import NamedTuple

from mao_protocol import limits
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import MessagePage
from mao_server.db.statement import Statement
from mao_server.sessions.history import (
    FULL_COLUMNS,
    build_message,
    build_select,
    get_message_position,
)
from mao_server.sessions.locking import require_session
from mao_server.sessions.rounds import POSITION_MAX, count_rounds, get_round_start

# Enough for a recap, which counts tool results, images and changed files but shows none of them.
_BRIEF_COLUMNS = {
    "content": "CASE WHEN body.tool_call_id IS NULL THEN body.content ELSE '' END",
    "thinking": "NULL",
    "images": "(SELECT json_agg(''::text) FROM json_array_elements(body.images::json))",
    "tool_calls": "NULL",
    "file_changes": """(
        SELECT json_agg(change - 'beforeContent' - 'afterContent' - 'patchContent')
        FROM jsonb_array_elements(body.file_changes::jsonb) change
    )""",
}
# The oldest page also includes the messages before the first user message. The lower bound limits
# the page's length, and the cost of a plan made before the table has statistics.
_PAGE_START_SQL = """greatest($after + 1, (
    SELECT CASE WHEN count(*) > $rounds::int
        THEN (array_agg(position ORDER BY position DESC))[$rounds] ELSE lowest END
    FROM (
        SELECT least(message_count + 1, $before) - $max_messages
        FROM session WHERE id = $session
    ) bound (lowest) LEFT JOIN LATERAL (
        SELECT position FROM message
        WHERE session = $session AND position >= lowest AND position < $before AND role = 'USER'
        ORDER BY position DESC LIMIT $rounds + 1
    ) user_messages ON true GROUP BY lowest
))"""
_SELECT_PAGE_END = Statement("""
    SELECT coalesce((
        SELECT position FROM message
        WHERE session = $session AND position > $first AND position < $highest AND role = 'USER'
        ORDER BY position OFFSET $rounds::int - 1 LIMIT 1
    ), $highest)
""")
_SELECT_ID = Statement("SELECT id FROM message WHERE session = $session AND position = $position")
# A fork copies a prefix, so a common body at the last inherited position covers all of it.
_COUNT_SHARED = Statement("""
    SELECT inherited_through FROM session WHERE id = $session
        AND (SELECT body FROM message WHERE session = $session AND position = inherited_through)
            = (SELECT body FROM message WHERE session = parent AND position = inherited_through)
""")


def _build_page_select(columns: dict[str, str], is_forward: bool) -> Statement:
    """Select messages in reading order until they reach `PAGE_BYTES`, at least one."""
    size = " + ".join(f"coalesce(octet_length({name}::text), 0)" for name in (*columns, "metadata"))
    first, order = ("$first", "ASC") if is_forward else (_PAGE_START_SQL, "DESC")
    return Statement(f"""
        SELECT * FROM (
            SELECT *, sum({size}) OVER (ORDER BY position {order}) - ({size}) AS preceding_bytes
            FROM ({build_select(columns, first)} OFFSET 0) page
        ) page WHERE preceding_bytes < {limits.PAGE_BYTES} ORDER BY position
    """)


_SELECT_PAGE = {
    (is_brief, is_forward): _build_page_select(columns, is_forward)
    for is_brief, columns in ((False, FULL_COLUMNS), (True, _BRIEF_COLUMNS))
    for is_forward in (False, True)
}


class PageRequest(NamedTuple):
    """At most one of `before_id`, `from_id` and `from_round` is set; none means the newest page."""

    round_limit: int
    message_limit: int
    before_id: int | None
    from_id: int | None
    from_round: int | None
    is_brief: bool
    is_numbered: bool
    omit_shared: bool  # skip the leading messages that the session shares with its parent


async def read_page(owner_id: int, session_id: int, request: PageRequest) -> MessagePage:
    if cursors := list(filter(None, (request.before_id, request.from_id, request.from_round))):
        if len(cursors) > 1:
            message = "beforeMessageId, fromMessageId and fromRound: pass at most one"
            raise ApiError(ErrorReason.INVALID_PARAMETER, message)
        await require_session(owner_id, session_id)
    shared_count = (
        request.omit_shared and await _COUNT_SHARED.fetch_value(session=session_id)
    ) or 0
    first, before = await _resolve_bounds(session_id, request, shared_count)
    rows = await _SELECT_PAGE[request.is_brief, first is not None].fetch_rows(
        owner=owner_id,
        session=session_id,
        rounds=request.round_limit,
        max_messages=request.message_limit,
        first=first,
        before=before,
        after=shared_count,
    )
    page = MessagePage([build_message(row) for row in rows], shared_message_count=shared_count)
    if rows:
        page.has_more = rows[0]["position"] > shared_count + 1
        page.next_before_message_id = rows[0]["id"]
    else:
        await require_session(owner_id, session_id)
    if not cursors:
        compacted_count = rows[0]["compacted_through"] if rows else 0
        page.compaction_events = [{"messageCount": compacted_count}] if compacted_count else []
    if rows and first:
        position = rows[-1]["position"] + 1
        page.next_from_message_id = await _SELECT_ID.fetch_value(
            session=session_id, position=position
        )
    if request.is_numbered:
        start = rows[0]["position"] if rows else first or before
        if request.from_round and not shared_count:
            page.earlier_round_count = request.from_round - 1
        else:
            page.earlier_round_count = await count_rounds(session_id, before=start)
        page.round_count = page.earlier_round_count + await count_rounds(session_id, start)
    return page


async def _resolve_bounds(
    session_id: int, request: PageRequest, shared_count: int
) -> tuple[int | None, int]:
    """Return the first position (None if reading backward) and the exclusive last one."""
    if request.before_id:
        return None, await get_message_position(session_id, request.before_id, "beforeMessageId")
    if request.from_id:
        first = await get_message_position(session_id, request.from_id, "fromMessageId")
    elif request.from_round == 1:
        first = 1
    elif request.from_round:
        first = await get_round_start(session_id, request.from_round, "fromRound")
    else:
        return None, POSITION_MAX
    first = max(first, shared_count + 1)
    return first, await _SELECT_PAGE_END.fetch_value(
        session=session_id,
        first=first,
        highest=first + request.message_limit,
        rounds=request.round_limit,
    )
