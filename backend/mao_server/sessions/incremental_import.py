"""Importing another agent's conversation in chunks, and again as it grows."""

import hashlib
from typing import Any

from msgspec.structs import replace

from mao_protocol import objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.import_chunks import ImportChunk, ImportState
from mao_protocol.phases import BUSY_PHASES
from mao_server.catalog.queries import resolve_agent
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement
from mao_server.sessions import creation, history, importing
from mao_server.sessions.deletion import LOCK_PURGE
from mao_server.sessions.locking import lock_session
from mao_server.sessions.tables import Session

_PLACEHOLDER_PARENT_TITLE = "Subagents of a session that was not imported"
_PLACEHOLDER_COLUMNS = (
    *("status", "execution_mode", "workspace", "project_key", "permission_level"),
    "created_at",
)

# Acquire before any row lock, a subagent's before its parent's.
_LOCK_ORIGIN = Statement(
    f"SELECT {importing.IMPORT_SETTINGS}, pg_advisory_xact_lock(hashtextextended($origin, $owner))"
)
# A rewind followed by new messages can restore the count, but not the last body.
_SELECT_STATES = """
    SELECT origin,
        CASE WHEN session.id IS NULL THEN 'deleted'
            WHEN session.message_count <> record.message_count OR phase = ANY($busy_phases)
                OR EXISTS (SELECT FROM rewind WHERE rewind.session = session.id)
                OR last_body IS DISTINCT FROM (
                    SELECT body FROM message
                    WHERE message.session = session.id AND position = record.message_count
                ) THEN 'continued'
            ELSE 'current' END,
        session.id, version, record.message_count, digest, updated_at, title_digest
    FROM import_record record
    LEFT JOIN session ON session.id = record.session AND deleted_at IS NULL
    WHERE record.owner = $owner
"""
_SELECT_ALL = Statement(_SELECT_STATES)
_SELECT_ONE = Statement(_SELECT_STATES + "AND origin = $origin")
_SAVE_RECORD = Statement("""
    INSERT INTO import_record (
        owner, origin, session, version, digest, title_digest, message_count, last_body
    ) VALUES (
        $owner, $origin, $session, $version, $digest, $title_digest, $count,
        (SELECT body FROM message WHERE session = $session AND position = $count)
    )
    ON CONFLICT (owner, origin) DO UPDATE
    SET (session, version, digest, title_digest, message_count, last_body) = (
        excluded.session, excluded.version, excluded.digest, excluded.title_digest,
        excluded.message_count, excluded.last_body
    )
""")
_DELETE_MESSAGES = Statement("""
    WITH deleted AS (DELETE FROM message WHERE session = $session RETURNING body)
    DELETE FROM body WHERE id = ANY(ARRAY(SELECT body FROM deleted)) AND NOT EXISTS (
        SELECT FROM message WHERE message.body = body.id AND session <> $session OFFSET 0
    )
""")


async def list_import_states(owner_id: int) -> list[ImportState]:
    rows = await _SELECT_ALL.fetch_rows(owner=owner_id, busy_phases=list(BUSY_PHASES))
    return [ImportState(*row[:-1]) for row in rows]


async def import_chunk(owner_id: int, chunk: ImportChunk) -> ImportState:
    """Store `chunk`, which must come from `parse_import_chunk`. A repeat adds no messages."""
    async with DB.transaction():
        if chunk.replace:
            await LOCK_PURGE.fetch_rows()
        await _LOCK_ORIGIN.fetch_rows(owner=owner_id, origin=chunk.origin)
        record, session = await _lock_record(owner_id, chunk.origin)
        if record and session:
            state = ImportState(*record[:-1])
            if state.status == "continued":
                return state
            if state.digest not in (chunk.base_digest, chunk.digest):
                return replace(state, status="conflict")
            is_repeat = state.digest == chunk.digest
            chunk = _remove_messages(chunk) if is_repeat else chunk
            return await _update_session(session, chunk, record)
        if (record and not chunk.restore) or chunk.base_digest:
            return ImportState(chunk.origin, "deleted")
        return await _create_session(owner_id, chunk)


def _remove_messages(chunk: ImportChunk) -> ImportChunk:
    return replace(chunk, document=replace(chunk.document, messages=[]), replace=False)


async def _lock_record(owner_id: int, origin: str) -> tuple[Row | None, Row | None]:
    """Return the record of `origin` and its locked session, which is None if it was deleted."""
    parameters = {"owner": owner_id, "origin": origin, "busy_phases": list(BUSY_PHASES)}
    record = await _SELECT_ONE.fetch_row(**parameters)
    if not (record and record["id"]):
        return record, None
    try:
        session = await lock_session(owner_id, record["id"])
    except ApiError:
        return record, None
    return await _SELECT_ONE.fetch_row(**parameters), session  # may have changed before the lock


async def _create_session(owner_id: int, chunk: ImportChunk) -> ImportState:
    columns = _build_columns(chunk) | {"owner": owner_id, "source": chunk.origin}
    if chunk.parent_origin:
        if not (parent := await _lock_parent(owner_id, chunk.parent_origin, chunk)):
            return ImportState(chunk.origin, "deleted")
        session = await creation.insert_child(parent, "SUBAGENT", **columns)
    else:
        session = await creation.insert_session(agent=(await resolve_agent(None)).id, **columns)
    return await _store_messages(session, chunk, {}, 0, _hash_title(session["title"]))


async def _lock_parent(owner_id: int, origin: str, chunk: ImportChunk) -> Row | None:
    """If `origin` is unknown, create an archived placeholder, which its import later fills."""
    await _LOCK_ORIGIN.fetch_rows(owner=owner_id, origin=origin)
    record, parent = await _lock_record(owner_id, origin)
    if parent or (record and not chunk.restore):
        return parent
    session = objects.Session(title=_PLACEHOLDER_PARENT_TITLE, status="ARCHIVED")
    await _create_session(
        owner_id, ImportChunk(origin, objects.SessionExport("mao-session/1", session))
    )
    return (await _lock_record(owner_id, origin))[1]


async def _update_session(session: Row, chunk: ImportChunk, record: Row) -> ImportState:
    columns, message_count = _build_columns(chunk), session["message_count"]
    changes: dict[str, Any] = {}
    if not message_count and chunk.document.messages:
        changes = {name: columns[name] for name in _PLACEHOLDER_COLUMNS if name in columns}
    if chunk.replace:
        await _DELETE_MESSAGES.fetch_rows(session=session["id"])
        message_count = 0
        changes |= {"message_count": 0, "compacted_through": 0, "compaction_summary": None}
    if "updated_at" in columns:
        changes["updated_at"] = columns["updated_at"]
    title_digest = record["title_digest"]
    title = (chunk.document.session or objects.Session()).title.strip()
    has_title = title not in ("", objects.PLACEHOLDER_TITLE)
    has_first_prompt = chunk.document.messages and not message_count
    is_renamed = title_digest != _hash_title(session["title"])
    if (has_title or has_first_prompt) and not is_renamed:
        changes["title"], title_digest = columns["title"], _hash_title(columns["title"])
    return await _store_messages(session, chunk, changes, message_count, title_digest)


async def _store_messages(
    session: Row, chunk: ImportChunk, changes: dict[Any, Any], message_count: int, title_digest: str
) -> ImportState:
    """Apply the column `changes`, and append to the `message_count` messages of `session`."""
    message_count += len(chunk.document.messages)
    if compaction := chunk.compaction:
        if compaction.message_count > message_count:
            message = f"compaction.messageCount: the session has only {message_count} messages"
            raise ApiError(ErrorReason.INVALID_PARAMETER, message)
        changes["compacted_through"] = compaction.message_count
        changes["compaction_summary"] = compaction.summary
    if changes:
        await Session.update(changes).where(Session.id == session["id"])
    await history.load_messages(session, chunk.document.messages)
    await _SAVE_RECORD.fetch_rows(
        owner=session["owner"],
        origin=chunk.origin,
        session=session["id"],
        version=chunk.version,
        digest=chunk.digest,
        title_digest=title_digest,
        count=message_count,
    )
    fields = session["id"], chunk.version, message_count, chunk.digest
    return ImportState(
        chunk.origin, "current", *fields, changes.get("updated_at", session["updated_at"])
    )


def _build_columns(chunk: ImportChunk) -> dict[str, Any]:
    document = chunk.document
    return importing.build_columns(document.session or objects.Session(), document.messages)


def _hash_title(title: str) -> str:
    """The record outlives a purge, so it must not contain the title."""
    return hashlib.sha256(title.encode()).hexdigest()[:8]
