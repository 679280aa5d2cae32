"""Indexes on large tables. A migration's CREATE INDEX would block writes until it commits."""

import asyncio
from typing import Any

from mao_server.db.engine import DB


def _define_search_indexes(table: str, column: str, scope: str, pending_kb: int) -> dict[str, str]:
    """Define the pair of indexes that `sessions/keywords.py` queries."""
    options = f"WITH (gin_pending_list_limit = {pending_kb}) WHERE {scope}"
    prefix = f"ON {table} USING gin ((ARRAY[owner]),"  # GIN has no built-in class for bigint
    return {
        f"{table}_{column}_by_trigram": (
            f"{prefix} fold_without_cjk({column}) gin_trgm_ops) {options}"
        ),
        f"{table}_{column}_by_character": (
            f'{prefix} list_cjk_characters({column}) COLLATE "C") {options}'
            f" AND octet_length({column}) > length({column})"
        ),
    }


IS_SEARCHED = "tool_call_id IS NULL AND content <> ''"  # a message with only tool calls is empty
# The predicates of the inbox's indexes. Neither has `phase`, whose updates stay heap-only.
IS_STARTED = "started_at IS NOT NULL AND deleted_at IS NULL"
IS_UNREAD = (
    "unread AND started_at IS NULL AND deleted_at IS NULL"
    " AND status = 'ACTIVE' AND kind <> 'SUBAGENT'"
)

# Name -> the SQL that follows it in CREATE INDEX. To change a definition, use a new name.
INDEXES = {
    **_define_search_indexes("body", "content", IS_SEARCHED, pending_kb=32768),
    **_define_search_indexes("session", "title", "deleted_at IS NULL", pending_kb=256),
    "message_round_start": "ON message (session, position) WHERE role = 'USER'",
    "session_started": f"ON session (owner) WHERE {IS_STARTED}",
    "session_unread": f"ON session (owner, updated_at, id) WHERE {IS_UNREAD}",
}
OBSOLETE_INDEXES = [
    *("body_trigrams", "body_characters", "session_title_trigrams"),
    *("body_content_folded", "body_content_cjk", "session_title_folded", "session_title_cjk"),
]

_TRY_LOCK = "SELECT pg_try_advisory_lock(hashtext('mao indexes'))"
_UNLOCK = "SELECT pg_advisory_unlock(hashtext('mao indexes'))"
_MERGE_PENDING = """
    SELECT gin_clean_pending_list(index.oid)
    FROM pg_class index JOIN pg_am ON pg_am.oid = relam JOIN pg_index ON indexrelid = index.oid
    WHERE index.oid = ANY(ARRAY(SELECT to_regclass(name) FROM unnest($1::text[]) name))
        AND amname = 'gin' AND indisvalid AND pg_has_role(relowner, 'USAGE')
"""
_IS_VALID = "SELECT indisvalid FROM pg_index WHERE indexrelid = to_regclass($1)"


async def sync_indexes() -> None:
    """Build the missing `INDEXES`, then drop `OBSOLETE_INDEXES`. Call outside a transaction."""
    async with DB.hold_connection() as connection:
        # A blocking wait would hold a snapshot, which the other node's build waits for in turn.
        while not await connection.fetchval(_TRY_LOCK):
            await asyncio.sleep(0.1)
        try:
            await connection.execute("SET statement_timeout = 0")
            await _build_and_drop(connection)
        finally:
            await connection.execute(f"RESET statement_timeout; {_UNLOCK}")


async def merge_pending_entries() -> None:
    """Empty the GIN pending lists. A long list speeds up imports, but every search scans it."""
    await DB.fetch_rows(_MERGE_PENDING, [list(INDEXES)])


async def _build_and_drop(connection: Any) -> None:
    for name, definition in INDEXES.items():
        if not await connection.fetchval(_IS_VALID, name):  # an interrupted build is invalid
            await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
            await connection.execute(f"CREATE INDEX CONCURRENTLY {name} {definition}")
    for name in OBSOLETE_INDEXES:
        await connection.execute(f"DROP INDEX CONCURRENTLY IF EXISTS {name}")
