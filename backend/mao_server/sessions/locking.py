"""Lock a session's row before writing to the session or adding a child to it."""

from typing import Any

from piccolo.query.mixins import LockStrength

from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.phases import BUSY_PHASES
from mao_server.db.engine import Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.tables import Session

NOT_DELETED = Session.deleted_at.is_null()
MATCHES_IDS = (Session.id == bind_parameter("session")) & (Session.owner == bind_parameter("owner"))
OWNED_SESSION = MATCHES_IDS & NOT_DELETED
# The weakest lock that excludes other writers; it does not block foreign key checks.
WRITE_LOCK = LockStrength.no_key_update

_LOCK_SESSION = Statement(Session.select().where(OWNED_SESSION).lock_rows(WRITE_LOCK))
_SELECT_ID = Statement(Session.select(Session.id).where(OWNED_SESSION))


async def fetch_owned_row(query: Statement, owner_id: int, session_id: int, **values: Any) -> Row:
    """Another user's session is reported as missing, so that its existence is not disclosed."""
    row = await query.fetch_row(owner=owner_id, session=session_id, **values)
    if row is None:
        raise ApiError(ErrorReason.SESSION_NOT_FOUND, f"Session #{session_id} does not exist.")
    return row


async def lock_session(owner_id: int, session_id: int) -> Row:
    return await fetch_owned_row(_LOCK_SESSION, owner_id, session_id)


async def require_session(owner_id: int, session_id: int) -> None:
    await fetch_owned_row(_SELECT_ID, owner_id, session_id)


def require_idle(session: Row) -> None:
    phase = session["phase"]
    if phase in BUSY_PHASES:
        raise ApiError(
            ErrorReason[f"SESSION_{phase}"],
            f"Session #{session['id']} is {phase}. Wait for its run to end, or cancel it.",
        )


async def lock_idle_session(owner_id: int, session_id: int) -> Row:
    """Lock a main session or a side task that has no active run."""
    session = await lock_session(owner_id, session_id)
    if session["kind"] == "SUBAGENT":
        message = f"Session #{session_id} is a subagent of #{session['parent']}."
        raise ApiError(ErrorReason.SUBAGENT_SESSION, message)
    require_idle(session)
    return session
