from mao_protocol import objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.db.engine import Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.deletion import SOFT_DELETE
from mao_server.sessions.fork import fork_session
from mao_server.sessions.idempotency import change_session_once
from mao_server.sessions.locking import NOT_DELETED, lock_session, require_idle
from mao_server.sessions.rewinds import transfer_rewinds
from mao_server.sessions.tables import Session

_SELECT_CHILDREN = Statement(
    Session.select(Session.id)
    .where(Session.parent == bind_parameter("session"), NOT_DELETED)
    .order_by(Session.id)
)


async def promote_side_task(owner_id: int, side_task_id: int, key: str | None) -> objects.Session:
    """Runs in one transaction, with a statement count independent of the history length."""

    async def replace_source() -> int:
        source = await lock_session(owner_id, side_task_id)
        await _require_promotable(source)
        target = await fork_session(source, source["message_count"], is_side_task=False)
        await transfer_rewinds(side_task_id, target["id"])
        await SOFT_DELETE.fetch_rows(sessions=[side_task_id])
        return int(target["id"])

    fingerprint = ("promote", side_task_id)
    return await change_session_once(owner_id, key, fingerprint, replace_source)


async def _require_promotable(source: Row) -> None:
    if source["kind"] != "SIDE_TASK":
        raise ApiError(ErrorReason.NOT_SIDE_TASK, f"Session #{source['id']} is not a side task.")
    require_idle(source)
    if source["had_children"] and (rows := await _SELECT_CHILDREN.fetch_rows(session=source["id"])):
        raise ApiError(
            ErrorReason.HAS_CHILDREN,
            f"Side task #{source['id']} has children: {', '.join(f'#{row[0]}' for row in rows)}. "
            "Clear each with `mao-agent session promote ID` or `mao-agent session delete ID`.",
        )
