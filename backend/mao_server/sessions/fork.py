"""Copying a locked session's history into a new session. The copies share the message bodies."""

from typing import Any

from mao_protocol import objects
from mao_protocol.branches import derive_fork_title
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.sessions import todos
from mao_server.sessions.creation import get_inherited_settings, insert_child, insert_session
from mao_server.sessions.idempotency import change_session_once
from mao_server.sessions.locking import lock_idle_session
from mao_server.sessions.rounds import get_round_start

COPY_MESSAGES = Statement("""
    INSERT INTO message (session, position, role, body, created_at)
    SELECT $target, position, role, body, created_at
    FROM message WHERE session = $source AND position <= $through ORDER BY position
""")
_SELECT_ROUND_END = Statement("""
    SELECT position - 1 FROM message WHERE session = $session AND position > $start
        AND role = 'USER' ORDER BY position LIMIT 1
""")
_COPY_TODOS = Statement("""
    INSERT INTO todo (session, position, content, status)
    SELECT $target, position, content, status FROM todo WHERE session = $source ORDER BY position
""")


async def fork_session(
    source: Row, last_position: int, *, is_side_task: bool, **columns: Any
) -> Row:
    """Insert a session with `columns` and the messages of `source` up to `last_position`.

    A side task is a child of `source` and keeps a compaction that ends within the copy.
    Any other fork is a root session and keeps the title, the summary and the todos.
    """
    columns |= {"message_count": last_position, "inherited_summary": source["inherited_summary"]}
    if is_side_task:
        if source["compacted_through"] <= last_position:
            columns |= {name: source[name] for name in ("compacted_through", "compaction_summary")}
        target = await insert_child(source, "SIDE_TASK", inherited_through=last_position, **columns)
    else:
        description = {"title": source["title"], "summary": source["summary"]}
        target = await insert_session(**get_inherited_settings(source) | description | columns)
    session_ids = {"source": source["id"], "target": target["id"]}
    if last_position:
        await COPY_MESSAGES.fetch_rows(**session_ids, through=last_position)
    if not is_side_task:
        await _COPY_TODOS.fetch_rows(**session_ids)
    return target


async def fork_at_round(
    owner_id: int, source_id: int, round_number: int | None, key: str | None
) -> objects.Session:
    """Create a root session that ends after round `round_number`, or else where the source ends."""

    async def copy_rounds() -> int:
        source = await lock_idle_session(owner_id, source_id)
        end = source["message_count"]
        if round_number:
            start = await get_round_start(source_id, round_number, "round")
            end = await _SELECT_ROUND_END.fetch_value(session=source_id, start=start) or end
        title = derive_fork_title(source["title"])
        target = await fork_session(source, end, is_side_task=False, title=title)
        if (earlier_todos := await todos.find_earlier_todos(source_id, end)) is not None:
            await todos.update_todos(target["id"], lambda _: earlier_todos)
        return int(target["id"])

    fingerprint = ("fork", source_id, round_number)
    return await change_session_once(owner_id, key, fingerprint, copy_rounds)
