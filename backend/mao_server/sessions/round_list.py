"""Reading the rounds of a session, and the messages of its undone rounds."""

from mao_protocol import limits
from mao_protocol.branches import PREVIEW_CHARS, Rewind, Round, RoundList
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import MessagePage
from mao_server.db.statement import Statement
from mao_server.sessions.history import FULL_COLUMNS, build_message
from mao_server.sessions.locking import fetch_owned_row, require_session
from mao_server.sessions.rewinds import CAN_REDO

_UNDONE_MESSAGES = "unnest(roles, bodies, times) WITH ORDINALITY item (role, body, time, ordinal)"
_PREVIEW = f"(SELECT substr(content, 1, {PREVIEW_CHARS}) FROM body WHERE body.id = item.body)"
# One statement, so that `last_message` describes the same snapshot as the rounds.
_SELECT_ROUNDS = Statement(f"""
    SELECT ARRAY(
        SELECT ROW(created_at, {_PREVIEW}, id) FROM message item
        WHERE session = session.id AND role = 'USER' ORDER BY position
    ) AS rounds, ARRAY(
        SELECT ROW(rewind.id, ARRAY(
            SELECT ROW(time, {_PREVIEW}) FROM {_UNDONE_MESSAGES}
            WHERE role = 'USER' ORDER BY ordinal
        ), position, previous_time, {CAN_REDO})
        FROM rewind WHERE rewind.session = session.id ORDER BY rewind.id
    ) AS rewinds, coalesce((
        SELECT id FROM message WHERE session = session.id AND position = message_count
    ), 0) AS last_message
    FROM session WHERE id = $session AND owner = $owner AND deleted_at IS NULL
""")
_SIZE = " + ".join(f"coalesce(octet_length({name}), 0)" for name in (*FULL_COLUMNS, "metadata"))
_SELECT_UNDONE = Statement(f"""
    SELECT * FROM (
        SELECT role, content, 0, time, thinking, images, tool_calls, tool_call_id, file_changes,
            metadata, token_count, false, ordinal, message_count,
            sum({_SIZE}) OVER (ORDER BY ordinal) - ({_SIZE}) AS preceding_bytes
        FROM (
            SELECT item.*, cardinality(bodies) AS message_count FROM rewind, {_UNDONE_MESSAGES}
            WHERE id = $rewind AND session = $session
                AND ordinal BETWEEN $skip::bigint + 1 AND $skip + {limits.MESSAGES_PER_PAGE}
            OFFSET 0
        ) item, LATERAL (SELECT * FROM body WHERE id = item.body OFFSET 0) body
    ) page WHERE preceding_bytes < {limits.PAGE_BYTES} ORDER BY ordinal
""")


async def list_rounds(owner_id: int, session_id: int) -> RoundList:
    row = await fetch_owned_row(_SELECT_ROUNDS, owner_id, session_id)
    rounds = [Round(*fields) for fields in row["rounds"]]
    rewinds = [
        Rewind(rewind_id, [Round(*fields) for fields in undone_rounds], *other_fields)
        for rewind_id, undone_rounds, *other_fields in row["rewinds"]
    ]
    return RoundList(rounds, rewinds, row["last_message"])


async def read_undone_page(
    owner_id: int, session_id: int, rewind_id: int, offset: int
) -> MessagePage:
    await require_session(owner_id, session_id)
    rows = await _SELECT_UNDONE.fetch_rows(session=session_id, rewind=rewind_id, skip=offset)
    if not rows:
        message = f"Session #{session_id} has no rewind {rewind_id} with over {offset} messages."
        raise ApiError(ErrorReason.REWIND_NOT_FOUND, message)
    has_more = rows[-1]["ordinal"] < rows[-1]["message_count"]
    return MessagePage([build_message(row) for row in rows], has_more)
