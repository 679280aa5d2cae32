"""Soft-deleting sessions, and purging the deleted ones."""

from piccolo.querystring import QueryString

from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.phases import BUSY_PHASES
from mao_server.accounts.tables import Account
from mao_server.db.engine import DB
from mao_server.db.statement import Statement, bind_any
from mao_server.sessions import locking
from mao_server.sessions.tables import Session

RETENTION_DAYS = 30

SOFT_DELETE = Statement(
    Session.update({Session.deleted_at: QueryString("now()")}).where(
        Session.id == bind_any("sessions")
    )
)
_LOCK_CHILDREN = Statement(
    Session.select(Session.id, Session.phase)
    .where(Session.parent == bind_any("parents"), locking.NOT_DELETED)
    .order_by(Session.id)
    .lock_rows(locking.WRITE_LOCK)
)
_SELECT_DELETED = Statement(
    Session.select(Session.id).where(locking.MATCHES_IDS, Session.deleted_at.is_not_null())
)
# Two concurrent purges would both keep a body that they share. Acquire before any row lock.
LOCK_PURGE = Statement("SELECT pg_advisory_xact_lock(hashtext('mao erase'))")


async def delete_session(owner_id: int, session_id: int, purge: bool) -> int | None:
    """Delete a session and its descendants. Return its parent's id."""
    async with DB.transaction():
        if purge:
            await LOCK_PURGE.fetch_rows()
            if await _SELECT_DELETED.fetch_row(owner=owner_id, session=session_id):
                await _purge_sessions([session_id], include_copies=True)
                return None
        session = await locking.lock_session(owner_id, session_id)
        locking.require_idle(session)
        # Breadth first: once a level is locked, no child can be added to the next level.
        ids_to_delete, level_ids = [], [session_id]
        while level_ids:
            ids_to_delete += level_ids
            children = await _LOCK_CHILDREN.fetch_rows(parents=level_ids)
            busy_ids = [f"#{child['id']}" for child in children if child["phase"] in BUSY_PHASES]
            if busy_ids:
                raise ApiError(
                    ErrorReason.DESCENDANT_BUSY,
                    f"Session #{session_id} has busy descendants: {', '.join(busy_ids)}. "
                    "Wait for their runs to end, or cancel them.",
                )
            level_ids = [child["id"] for child in children]
        await SOFT_DELETE.fetch_rows(sessions=ids_to_delete)
        if purge:
            await _purge_sessions([session_id], include_copies=True)
    parent_id: int | None = session["parent"]
    return parent_id


_PURGE_SESSIONS = Statement("""
    WITH RECURSIVE subtree AS (
        SELECT unnest($sessions::bigint[]) AS id
        UNION SELECT session.id FROM session JOIN subtree ON session.parent = subtree.id
    ), sessions AS (
        DELETE FROM session WHERE id = ANY(ARRAY(SELECT id FROM subtree))
    ), messages AS (
        DELETE FROM message WHERE session = ANY(ARRAY(SELECT id FROM subtree)) RETURNING body
    )
    SELECT ARRAY(SELECT id FROM subtree), ARRAY(
        SELECT body FROM messages UNION
        SELECT unnest(bodies) FROM rewind WHERE session = ANY(ARRAY(SELECT id FROM subtree))
    )
""")
# A promotion's source is soft-deleted, but its bodies, title and log contain the same text.
_SELECT_DELETED_COPIES = Statement("""
    SELECT ARRAY(
        SELECT DISTINCT unnest(array_agg(session.id))
        FROM message JOIN session ON session.id = message.session
        WHERE body = ANY($bodies) GROUP BY body HAVING every(deleted_at IS NOT NULL)
    )
""")
# Log batches are deleted after their runs, which is the lock order of pruning.
# The trigger `keep_undone_bodies` keeps the bodies that another session's rewind references.
_PURGE_CONTENT = Statement("""
    WITH log AS (DELETE FROM log_batch WHERE session = ANY($sessions))
    DELETE FROM body
    WHERE id = ANY($bodies) AND NOT EXISTS (SELECT FROM message WHERE message.body = body.id)
""")


async def _purge_sessions(session_ids: list[int], include_copies: bool) -> None:
    [(purged_ids, body_ids)] = await _PURGE_SESSIONS.fetch_rows(sessions=session_ids)
    if include_copies and (copy_ids := await _SELECT_DELETED_COPIES.fetch_value(bodies=body_ids)):
        [(copy_ids, copy_body_ids)] = await _PURGE_SESSIONS.fetch_rows(sessions=copy_ids)
        purged_ids, body_ids = purged_ids + copy_ids, body_ids + copy_body_ids
    await _PURGE_CONTENT.fetch_rows(sessions=purged_ids, bodies=body_ids)


async def purge_expired_sessions() -> bool:
    """Purge one batch of sessions deleted over `RETENTION_DAYS` ago. Return False if none."""
    async with DB.transaction():
        cutoff = QueryString(f"now() - interval '{RETENTION_DAYS} days'")
        rows = await Session.select(Session.id).where(Session.deleted_at < cutoff).limit(100)
        if rows:
            await LOCK_PURGE.fetch_rows()
            await _purge_sessions([row["id"] for row in rows], include_copies=False)
    return bool(rows)


async def delete_owner(owner_id: int) -> None:
    """Purge all sessions of `owner_id` and delete the account, in the current transaction."""
    await LOCK_PURGE.fetch_rows()
    account_condition = Account.id == owner_id
    # FOR UPDATE waits for inserts of sessions, which lock the account through their foreign key.
    await Account.select(Account.id).where(account_condition).lock_rows()
    query = Session.select(Session.id).where(Session.owner == owner_id).order_by(Session.id)
    await _purge_sessions([row["id"] for row in await query.lock_rows()], include_copies=False)
    await Account.delete().where(account_condition)
