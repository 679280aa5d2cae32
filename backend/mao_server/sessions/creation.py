"""Inserting session rows, and the settings that a child or a fork inherits."""

from functools import cache
from pathlib import PurePosixPath
from typing import Any

from mao_protocol import limits, objects
from mao_protocol.bodies import NewSession
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.export import validate_workspace
from mao_server.catalog.queries import resolve_agent, resolve_model
from mao_server.db.engine import Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.idempotency import change_session_once
from mao_server.sessions.tables import Session

# These have the same name as a struct field and as a column.
_ENVIRONMENT_COLUMNS = (
    *("execution_mode", "workspace", "permission_level", "is_git", "platform", "shell"),
    *("os_version", "source", "target_device_id", "target_device_name"),
)
_INHERITED_COLUMNS = ("owner", "agent", "model", "project_key", *_ENVIRONMENT_COLUMNS)
_MAX_TITLE_CHARS = 60


@cache
def _build_insert(column_names: tuple[str, ...]) -> Statement:
    """Piccolo's insert sets every column, and would take timestamps from this host's clock."""
    columns, values = ", ".join(column_names), ", ".join(f"${name}" for name in column_names)
    return Statement(f"INSERT INTO session ({columns}) VALUES ({values}) RETURNING *")


async def insert_session(**columns: Any) -> Row:
    [row] = await _build_insert(tuple(columns)).fetch_rows(**columns)
    return row


def get_inherited_settings(session: Row) -> dict[str, Any]:
    return {name: session[name] for name in _INHERITED_COLUMNS}


_SET_HAD_CHILDREN = Statement(
    Session.update({Session.had_children: True}).where(Session.id == bind_parameter("session"))
)


async def insert_child(parent: Row, kind: objects.SessionType, **columns: Any) -> Row:
    """Insert a child of the locked `parent`. `columns` overrides the inherited settings."""
    if kind == "SIDE_TASK" and len(parent["ancestors"]) >= limits.NESTING_DEPTH:
        message = f"Side tasks nest at most {limits.NESTING_DEPTH} deep."
        raise ApiError(ErrorReason.NESTED_TOO_DEEP, message)
    if not parent["had_children"]:
        await _SET_HAD_CHILDREN.fetch_rows(session=parent["id"])
    ancestor_ids = [*parent["ancestors"], parent["id"]]
    columns |= {"kind": kind, "parent": parent["id"], "ancestors": ancestor_ids}
    return await insert_session(**get_inherited_settings(parent) | columns)


def derive_title(message: str) -> str:
    line = " ".join(message.lstrip()[: 10 * _MAX_TITLE_CHARS].partition("\n")[0].split())
    title = line if len(line) <= _MAX_TITLE_CHARS else line[: _MAX_TITLE_CHARS - 1] + "…"
    return title or objects.PLACEHOLDER_TITLE


def derive_project_key(workspace: str) -> str | None:
    return PurePosixPath(workspace).name[: limits.NAME_CHARS] or None


def build_session_columns(body: NewSession | objects.Session) -> dict[str, Any]:
    return {name: getattr(body, name) for name in _ENVIRONMENT_COLUMNS} | {
        "title": (body.title or "").strip() or objects.PLACEHOLDER_TITLE,
        "execution_mode": body.execution_mode or "CLOUD",
        "permission_level": body.permission_level or "READ_ONLY",
        "project_key": derive_project_key(body.workspace or ""),
    }


async def create_session(owner_id: int, body: NewSession, key: str | None) -> objects.Session:
    async def insert_row() -> int:
        agent = await resolve_agent(body.agent_id)
        model_id = (await resolve_model(body.model_id)).id if body.model_id else None
        validate_workspace(body.workspace, "workspace")
        columns = build_session_columns(body)
        row = await insert_session(owner=owner_id, agent=agent.id, model=model_id, **columns)
        return int(row["id"])

    return await change_session_once(owner_id, key, body, insert_row)
