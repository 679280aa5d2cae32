"""The session list, complete or with keyset pagination."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Any

from piccolo.query.methods.select import Select
from piccolo.querystring import QueryString

from mao_protocol import limits, objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.wire import sanitize_text
from mao_server.db.engine import DB, Row
from mao_server.db.statement import FORCE_CUSTOM_PLAN, Statement, bind_parameter
from mao_server.sessions import keywords
from mao_server.sessions.locking import NOT_DELETED
from mao_server.sessions.queries import build_session, select_sessions
from mao_server.sessions.tables import Session

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)

type _Conditions = frozenset[str | keywords.TermTraits]
_CONDITIONS: dict[str, Any] = {
    "exclude": Session.id != bind_parameter("exclude"),
    "mode": Session.execution_mode == bind_parameter("mode"),
    "within": QueryString(
        "({} = $within OR {} LIKE $below OR {} LIKE $below_worktrees)", *[Session.workspace] * 3
    ),
    "after": QueryString("({}, {}) < ($after, $after_id)", Session.updated_at, Session.id),
}
# One cached plan serves these; the best plan for the others depends on their values.
_CACHEABLE_CONDITIONS = frozenset({"exclude", "mode", "after"})


@dataclass(frozen=True)
class SessionFilters:
    owner: int
    status: objects.ArchiveStatus = "ACTIVE"
    keyword: str | None = None
    mode: objects.ExecutionMode | None = None
    within: str | None = None
    exclude: int | None = None
    worktrees: str | None = None  # a second directory that satisfies `within`

    def build_arguments(self) -> dict[str, Any]:
        """Return the statement arguments. A key of `_CONDITIONS` also enables that condition."""
        values = {name: value for name, value in vars(self).items() if value}
        if keyword := (self.keyword or "").strip():
            values["title"] = keywords.classify_term(keyword)
            values["patterns"] = [keywords.build_substring_pattern(keyword)]
        if self.within:
            root = sanitize_text(self.within).rstrip("/")
            worktrees = sanitize_text(self.worktrees or root).rstrip("/")
            values |= {"within": root, "below": keywords.escape_like(root) + "/%"}
            values["below_worktrees"] = keywords.escape_like(worktrees) + "/%"
        return values


def _apply_conditions(query: Select[Any], conditions: _Conditions) -> Select[Any]:
    return query.where(
        Session.owner == bind_parameter("owner"),
        Session.status == bind_parameter("status"),
        Session.parent.is_null(),
        NOT_DELETED,
        *map(_build_condition, conditions),
    )


def _build_condition(condition: str | keywords.TermTraits) -> Any:
    if isinstance(condition, str):
        return _CONDITIONS[condition]
    return QueryString(keywords.build_match_condition("title", [condition], is_indexed=True))


def _select_conditions(values: dict[str, Any]) -> _Conditions:
    names = frozenset(values.keys() & _CONDITIONS)
    return names | {values["title"]} if "title" in values else names


def _order_by_recency(query: Select[Any]) -> Select[Any]:
    return query.order_by(Session.updated_at, Session.id, ascending=False)


@cache
def _build_select(conditions: _Conditions, limit: int | None) -> Statement:
    query = _order_by_recency(_apply_conditions(select_sessions(), conditions))
    return Statement(query if limit is None else query.limit(limit))


@cache
def _build_count(conditions: _Conditions, limit: int) -> Statement:
    query = _apply_conditions(Session.select(Session.id), conditions).limit(limit)
    if conditions <= _CACHEABLE_CONDITIONS:
        query = _order_by_recency(query)  # keeps the planner on the index, however many rows match
    return Statement(Session.raw("SELECT count(*) FROM ({}) matching", query.querystrings[0]))


async def _fetch_rows(statement: Statement, values: dict[str, Any]) -> list[Row]:
    if _select_conditions(values) <= _CACHEABLE_CONDITIONS:
        return await statement.fetch_rows(**values)
    async with DB.transaction():
        await FORCE_CUSTOM_PLAN.fetch_rows()
        return await statement.fetch_rows(**values)


async def list_sessions(filters: SessionFilters) -> list[objects.Session]:
    values = filters.build_arguments()
    rows = await _fetch_rows(_build_select(_select_conditions(values), None), values)
    return [build_session(row) for row in rows]


async def get_session_page(
    filters: SessionFilters, limit: int, cursor: str | None
) -> objects.SessionPage:
    values = filters.build_arguments() | (decode_cursor(cursor) if cursor else {})
    conditions = _select_conditions(values)
    rows = await _fetch_rows(_build_select(conditions, limit + 1), values)
    items, has_more = [build_session(row) for row in rows[:limit]], len(rows) > limit

    async def count_rows(ignored_conditions: set[str], max_count: int) -> int:
        statement = _build_count(conditions - ignored_conditions, max_count)
        [(row_count,)] = await _fetch_rows(statement, values)
        return int(row_count)

    total = len(rows)
    if has_more or cursor:
        total = await count_rows({"after"}, limits.SESSION_COUNT_CAP + 1)
    return objects.SessionPage(
        items,
        total=min(total, limits.SESSION_COUNT_CAP),
        total_capped=total > limits.SESSION_COUNT_CAP,
        has_more=has_more,
        next_cursor=encode_cursor(items[-1]) if has_more else None,
        any_unfiltered=bool(total or await count_rows({"after", "mode", "within"}, 1)),
    )


def encode_cursor(last_session: objects.Session | objects.SearchHit) -> str:
    assert last_session.updated_at
    return f"{(last_session.updated_at - _EPOCH) // _MICROSECOND}_{last_session.id}"


def decode_cursor(cursor: str) -> dict[str, Any]:
    with suppress(ValueError, OverflowError):
        microseconds, session_id = map(int, cursor.split("_"))
        if 0 < session_id <= limits.ID_MAX:
            return {"after": _EPOCH + microseconds * _MICROSECOND, "after_id": session_id}
    raise ApiError(ErrorReason.INVALID_PARAMETER, "cursor: must be the nextCursor of a page")
