"""Rewind and redo. Undone messages move from `message` into the arrays of one `rewind` row."""

from datetime import datetime
from typing import Any

import msgspec

from mao_protocol import objects
from mao_protocol.branches import RedoRequest, RewindRequest
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.wire import decode_json, encode_json
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.sessions import todos
from mao_server.sessions.idempotency import change_session_once
from mao_server.sessions.locking import lock_idle_session
from mao_server.sessions.rounds import get_round_start

# A condition on `rewind` and `session`. Timestamps identify a message across copies and imports.
CAN_REDO = """(
    rewind.position = session.message_count AND rewind.previous_time IS NOT DISTINCT FROM (
        SELECT created_at FROM message
        WHERE message.session = session.id AND message.position = session.message_count
    )
)"""


class _SessionState(msgspec.Struct):
    """The session columns and todos that a rewind changes and a redo restores."""

    phase: str = "IDLE"
    last_error: str | None = None
    inherited_through: int = 0
    compacted_through: int = 0
    compaction_summary: str | None = None
    context_tokens: int | None = None
    todos: list[objects.Todo] | None = None  # None if the rewind did not change them


_STATE_COLUMNS = _SessionState.__struct_fields__[:-1]

_SELECT_MESSAGE = Statement(
    "SELECT id, created_at FROM message WHERE session = $session AND position = $position"
)
_MOVE_TO_REWIND = Statement("""
    WITH undone AS (
        DELETE FROM message WHERE session = $session AND position > $after
        RETURNING position, role, body, created_at
    ), updated_session AS (UPDATE session SET message_count = $after WHERE id = $session)
    INSERT INTO rewind (
        session, owner, position, previous_time, roles, bodies, times, session_state
    )
    SELECT $session, $owner, $position, $previous_time,
        array_agg(role), array_agg(body), array_agg(created_at), $state
    FROM (SELECT * FROM undone ORDER BY position) undone
""")
_SELECT_NEXT_REDO = Statement(f"""
    SELECT rewind.id, session_state FROM rewind JOIN session ON session.id = rewind.session
    WHERE session.id = $session AND rewind.id = coalesce($rewind, rewind.id) AND {CAN_REDO}
    ORDER BY rewind.id DESC LIMIT 1
""")
_MOVE_TO_HISTORY = Statement("""
    WITH redone AS (DELETE FROM rewind WHERE id = $rewind RETURNING *), updated_session AS (
        UPDATE session SET message_count = position + cardinality(bodies)
        FROM redone WHERE session.id = redone.session
    )
    INSERT INTO message (session, position, role, body, created_at)
    SELECT session, position + ordinal, role, body, created_at
    FROM redone, unnest(roles, bodies, times) WITH ORDINALITY item (role, body, created_at, ordinal)
    ORDER BY ordinal
""")
_UPDATE_STATE = Statement(f"""
    UPDATE session SET {", ".join(f"{name} = ${name}" for name in _STATE_COLUMNS)},
        updated_at = clock_timestamp()
    WHERE id = $session
""")
# A promotion copies neither run state, nor compaction, nor the inherited range.
_TRANSFER_REWINDS = Statement("""
    UPDATE rewind SET session = $target,
        session_state = json_build_object('todos', session_state::json -> 'todos')
    WHERE session = $source
""")


async def rewind_session(
    owner_id: int, session_id: int, request: RewindRequest, key: str | None
) -> objects.Session:
    """Undo round `request.round` and all later rounds."""

    async def undo_rounds() -> int:
        session = await lock_idle_session(owner_id, session_id)
        if request.last_message_id is not None:
            await _require_last_message(session, request.last_message_id)
        position = await get_round_start(session_id, request.round, "round") - 1
        old_state = _SessionState(*(session[name] for name in _STATE_COLUMNS))
        state = _SessionState(inherited_through=min(session["inherited_through"], position))
        if session["compacted_through"] <= position:  # else the summary covers an undone message
            state.compacted_through = old_state.compacted_through
            state.compaction_summary = old_state.compaction_summary
        state.todos = await todos.find_earlier_todos(session_id, position)
        if state.todos is not None:
            old_state.todos = await todos.read_todos(session_id)
        previous = await _SELECT_MESSAGE.fetch_row(session=session_id, position=position)
        await move_to_rewind(
            session, position, position, previous["created_at"] if previous else None, old_state
        )
        await _write_state(session_id, state)
        return session_id

    return await change_session_once(owner_id, key, ("rewind", session_id, request), undo_rounds)


async def redo_rewind(
    owner_id: int, session_id: int, request: RedoRequest, key: str | None
) -> objects.Session:
    """Append the messages of a rewind to the history again. They get new ids."""

    async def restore_rounds() -> int:
        session = await lock_idle_session(owner_id, session_id)
        rewind = await _SELECT_NEXT_REDO.fetch_row(session=session_id, rewind=request.rewind_id)
        if rewind is None:
            message = f"Session #{session_id} has no undone rounds that follow its last message."
            raise ApiError(ErrorReason.NOTHING_TO_REDO, message)
        state = decode_json(rewind["session_state"] or "{}", _SessionState)
        state.inherited_through = max(state.inherited_through, session["inherited_through"])
        await _MOVE_TO_HISTORY.fetch_rows(rewind=rewind["id"])
        await _write_state(session_id, state)
        return session_id

    return await change_session_once(owner_id, key, ("redo", session_id, request), restore_rounds)


async def move_to_rewind(
    session: Row,
    after_position: int,
    position: int,
    previous_time: datetime | None,
    state: _SessionState | None = None,
) -> None:
    """Move the messages after `after_position` to a rewind that a redo appends at `position`."""
    await _MOVE_TO_REWIND.fetch_rows(
        session=session["id"],
        owner=session["owner"],
        after=after_position,
        position=position,
        previous_time=previous_time,
        state=state and encode_json(state).decode(),
    )


async def transfer_rewinds(source_id: int, target_id: int) -> None:
    await _TRANSFER_REWINDS.fetch_rows(source=source_id, target=target_id)


async def _require_last_message(session: Row, expected_id: int) -> None:
    row = await _SELECT_MESSAGE.fetch_row(session=session["id"], position=session["message_count"])
    if (last_id := row["id"] if row else 0) != expected_id:
        message = f"lastMessageId: session #{session['id']} ends with {last_id}, not {expected_id}"
        raise ApiError(ErrorReason.HISTORY_CHANGED, message)


async def _write_state(session_id: int, state: _SessionState) -> None:
    columns: dict[str, Any] = msgspec.structs.asdict(state)
    await _UPDATE_STATE.fetch_rows(session=session_id, **columns)
    if (new_todos := state.todos) is not None:
        await todos.update_todos(session_id, lambda _: new_todos)
