from typing import Any

from msgspec.structs import asdict

from mao_protocol import objects
from mao_protocol.bodies import SessionPatch
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.export import validate_workspace
from mao_protocol.phases import BUSY_PHASES
from mao_server.catalog.queries import resolve_agent, resolve_model
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement
from mao_server.sessions.creation import derive_project_key
from mao_server.sessions.locking import OWNED_SESSION, lock_session, require_idle, require_session
from mao_server.sessions.queries import get_session
from mao_server.sessions.tables import Session

_ENVIRONMENT_COLUMNS = (
    *("execution_mode", "workspace", "project_key", "is_git", "platform", "shell", "os_version"),
    *("target_device_id", "target_device_name"),
)
_LOCK_SIDE_TASKS = Statement("""
    SELECT id, phase FROM session
    WHERE ancestors[1] = $root AND $session = ANY(ancestors) AND parent IS NOT NULL
        AND kind = 'SIDE_TASK' AND deleted_at IS NULL AND workspace IS NOT DISTINCT FROM $workspace
    ORDER BY cardinality(ancestors), id FOR NO KEY UPDATE
""")
_MARK_READ = Statement(
    Session.update({Session.unread: False})
    .where(OWNED_SESSION, Session.unread.eq(True))
    .returning(Session.id)
)


async def mark_read(owner_id: int, session_id: int) -> bool:
    """Return whether the session was unread. `updated_at` does not change."""
    if await _MARK_READ.fetch_rows(owner=owner_id, session=session_id):
        return True
    await require_session(owner_id, session_id)
    return False


async def patch_session(owner_id: int, session_id: int, patch: SessionPatch) -> objects.Session:
    title = None if patch.title is None else patch.title.strip()
    if title == "":
        raise ApiError(ErrorReason.INVALID_PARAMETER, "title: must not be blank")
    columns: dict[str, Any] = asdict(patch) | {"title": title}
    model_id, agent_id = columns.pop("model_id"), columns.pop("agent_id")
    columns["model"] = model_id and (await resolve_model(model_id)).id
    columns["agent"] = agent_id and (await resolve_agent(agent_id)).id
    if patch.workspace is not None:
        if not patch.workspace:
            raise ApiError(ErrorReason.INVALID_PARAMETER, "workspace: must not be blank")
        validate_workspace(patch.workspace, "workspace")
        columns["execution_mode"] = "LOCAL"
        columns["project_key"] = patch.project_key or derive_project_key(patch.workspace)
    return await update_session(owner_id, session_id, **columns)


async def update_session(owner_id: int, session_id: int, **columns: Any) -> objects.Session:
    """Write the `columns` that are neither None nor unchanged. `updated_at` does not change."""
    async with DB.transaction():
        session = await lock_session(owner_id, session_id)
        changes: dict[Any, Any] = {
            name: value for name, value in columns.items() if value not in (None, session[name])
        }
        if changes.keys() & {"target_device_id", "workspace", "execution_mode"}:
            require_idle(session)
        if changes.keys() & {"workspace", "execution_mode"}:
            await _move_side_tasks(session, columns)
        if changes:
            await Session.update(changes).where(Session.id == session_id)
        return await get_session(owner_id, session_id)


async def _move_side_tasks(session: Row, columns: dict[str, Any]) -> None:
    """Apply the environment in `columns` to the side tasks in the workspace of `session`."""
    root_id = next(iter(session["ancestors"]), session["id"])
    side_tasks = await _LOCK_SIDE_TASKS.fetch_rows(
        root=root_id, session=session["id"], workspace=session["workspace"]
    )
    if busy_ids := [task["id"] for task in side_tasks if task["phase"] in BUSY_PHASES]:
        message = f"Side task #{busy_ids[0]} is still running. Wait for it to end, or cancel it."
        raise ApiError(ErrorReason.DESCENDANT_BUSY, message)
    if side_tasks:
        values = {name: columns[name] for name in _ENVIRONMENT_COLUMNS if columns[name] is not None}
        await Session.update(**values).where(Session.id.is_in([task["id"] for task in side_tasks]))
