"""Reading session rows as wire types."""

from typing import Any

from piccolo.query.methods.select import Select
from piccolo.querystring import QueryString

from mao_protocol import objects
from mao_protocol.objects import SessionType
from mao_protocol.phases import BUSY_PHASES
from mao_server.db.engine import Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.locking import NOT_DELETED, OWNED_SESSION, fetch_owned_row, require_session
from mao_server.sessions.tables import Session
from mao_server.sessions.usage import SESSION_USAGE

_BUSY_PHASES_SQL = "('" + "', '".join(sorted(BUSY_PHASES)) + "')"
_IS_RUNNING = QueryString(f"{{}} IN {_BUSY_PHASES_SQL}", Session.phase)


def _select_model_column(column: str) -> QueryString:
    """Select `column` of the session's model, or of the default if that is unset or removed."""
    return QueryString(
        f"CASE WHEN NOT {{}} THEN {{}} ELSE (SELECT {column} FROM model WHERE is_default) END",
        Session.model._.removed,
        getattr(Session.model, column),
    )


# Includes the approvals of subagents, which the user answers in the parent session.
_APPROVAL_COUNT = QueryString(f"""
    session.pending_approvals + CASE
        WHEN session.had_children AND session.phase IN {_BUSY_PHASES_SQL} THEN (
            SELECT coalesce(sum(child.pending_approvals), 0)::int FROM session child
            WHERE child.parent = session.id AND child.kind = 'SUBAGENT'
        ) ELSE 0
    END
""")
_DESCENDANT_STATUS = QueryString(f"""
    CASE WHEN session.had_children THEN (
        SELECT ARRAY[
            sum(side.pending_approvals)::int, sum(side.pending_questions)::int,
            bool_or(side.unread)::int, bool_or(side.phase IN {_BUSY_PHASES_SQL})::int,
            bool_or(side.phase = 'FAILED')::int
        ]
        FROM session side
        WHERE side.ancestors[1] = coalesce(session.ancestors[1], session.id)
            AND session.id = ANY(side.ancestors) AND side.parent IS NOT NULL
            AND side.deleted_at IS NULL AND side.kind = 'SIDE_TASK' AND side.status = 'ACTIVE'
        HAVING count(*) > 0
    ) END
""")

# Every other field of `objects.Session` is read from the column with the same name.
_FIELD_EXPRESSIONS: dict[str, Any] = {
    "session_type": Session.kind,
    "parent_session_id": Session.parent,
    "agent_id": Session.agent,
    "agent_name": Session.agent._.name,
    "model_id": _select_model_column("id"),
    "model_name": _select_model_column("name"),
    "model_supports_vision": _select_model_column("supports_vision"),
    "model_removed": QueryString("{} IS TRUE", Session.model._.removed),
    "phase": QueryString("replace({}, 'RESUMING', 'RUNNING')", Session.phase),
    "running": _IS_RUNNING,
    "pending_approval_count": _APPROVAL_COUNT,
    "pending_question_count": Session.pending_questions,
    "tree_pending_approval_count": Session.pending_approvals,
    "tree_pending_question_count": Session.pending_questions,
    "tree_unread": Session.unread,
    "tree_running": _IS_RUNNING,
    "tree_failed": QueryString("{} = 'FAILED'", Session.phase),
}
_FIELD_COUNT = objects.Session.__struct_fields__.index("inherited_summary")
# In field order, so that a row can be passed positionally.
_COLUMNS = [
    _FIELD_EXPRESSIONS[name] if name in _FIELD_EXPRESSIONS else getattr(Session, name)
    for name in objects.Session.__struct_fields__[:_FIELD_COUNT]
]


def select_sessions(*extra_columns: Any) -> Select[Any]:
    """Select the columns that `build_session` expects, followed by `extra_columns`."""
    return Session.select(*_COLUMNS, _DESCENDANT_STATUS, *extra_columns)


def build_session(row: Row) -> objects.Session:
    session = objects.Session(*row[:_FIELD_COUNT])
    if descendant_status := row[_FIELD_COUNT]:
        approval_count, question_count, is_unread, is_running, has_failed = descendant_status
        session.tree_pending_approval_count += approval_count
        session.tree_pending_question_count += question_count
        session.tree_unread |= bool(is_unread)
        session.tree_running |= bool(is_running)
        session.tree_failed |= bool(has_failed)
    return session


_REWIND_COUNT = QueryString("(SELECT count(*) FROM rewind WHERE session = session.id) AS rewinds")
_ERROR_REASON = QueryString("""(
    SELECT reason FROM session_error WHERE session = session.id AND error = session.last_error
) AS error_reason""")
_DETAIL_COLUMNS = Session.inherited_summary, Session.last_error, _ERROR_REASON, _REWIND_COUNT
_SELECT_SESSION = Statement(select_sessions(*_DETAIL_COLUMNS).where(OWNED_SESSION))
_SELECT_WITH_USAGE = Statement(
    select_sessions(*_DETAIL_COLUMNS, SESSION_USAGE).where(OWNED_SESSION)
)


async def get_session(
    owner_id: int, session_id: int, *, include_usage: bool = False
) -> objects.Session:
    statement = _SELECT_WITH_USAGE if include_usage else _SELECT_SESSION
    row = await fetch_owned_row(statement, owner_id, session_id)
    session = build_session(row)
    if sums := row.get("usage"):
        session.usage = objects.Usage(*sums)
    session.inherited_summary, session.rewind_count = row["inherited_summary"], row["rewinds"]
    if error := row["last_error"]:
        session.runtime_status = {"executionError": error}
        if reason := row["error_reason"]:
            session.runtime_status["reason"] = reason
    return session


def _build_child_select(relation: Any) -> Statement:
    columns = (
        *(Session.id, Session.title, Session.phase, Session.parent, Session.status),
        *(Session.model, Session.permission_level),
        *(Session.created_at, Session.updated_at, Session.started_at),
        *(Session.unread, Session.pending_approvals, Session.pending_questions),
    )
    visible = QueryString("($archived OR status = 'ACTIVE')")
    query = Session.select(*columns).where(
        NOT_DELETED, Session.kind == bind_parameter("kind"), relation, visible
    )
    return Statement(query.order_by(Session.id, ascending=False))


_SELECT_CHILDREN = _build_child_select(Session.parent == bind_parameter("session"))
_SELECT_DESCENDANTS = _build_child_select(
    QueryString("""
        ancestors[1] = (SELECT coalesce(ancestors[1], id) FROM session WHERE id = $session)
        AND $session = ANY(ancestors) AND parent IS NOT NULL
    """)
)


async def list_children(
    owner_id: int, session_id: int, kind: SessionType, recursive: bool, include_archived: bool
) -> list[objects.ChildSession]:
    """Return the children, or with `recursive` all descendants, newest first."""
    await require_session(owner_id, session_id)
    statement = _SELECT_DESCENDANTS if recursive else _SELECT_CHILDREN
    rows = await statement.fetch_rows(session=session_id, kind=kind, archived=include_archived)
    return [objects.ChildSession(*row) for row in rows]
