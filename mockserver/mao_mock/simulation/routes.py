"""The REST routes that a terminal client uses."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from mao_mock.backend import HttpRequest
from mao_mock.simulation import branches, history
from mao_mock.simulation.account import Account, SessionRecord
from mao_mock.simulation.hub import Hub
from mao_protocol import bodies, events, limits, objects
from mao_protocol.branches import ForkRequest, MergeRequest, RedoRequest, RewindRequest
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.phases import BUSY_PHASES
from mao_protocol.wire import decode_json

_SESSION_ID_SEGMENT = re.compile(r"(?<=^/api/v1/sessions/)(?!search$|inbox$|import$)[^/]+")


@dataclass
class RouteContext:
    hub: Hub
    account: Account
    request: HttpRequest

    @property
    def record(self) -> SessionRecord:
        text = self.request.entry.path.split("/")[4]
        if not re.fullmatch("[0-9]{1,16}", text):
            message = "The session id must be a positive number."
            raise ApiError(ErrorReason.INVALID_PARAMETER, message)
        return self.account.get_record(int(text))

    def get_query_text(self, name: str) -> str:
        return self.request.entry.query.get(name, "")

    def get_query_int(self, name: str, default: int = 0, maximum: int = limits.ID_MAX) -> int:
        text = self.get_query_text(name)
        return min(max(int(text), 1), maximum) if re.fullmatch("-?[0-9]{1,16}", text) else default

    def decode_body[T](self, body_type: type[T]) -> T:
        try:
            return decode_json(self.request.content or b"{}", body_type)
        except msgspec.ValidationError as error:
            raise ApiError(ErrorReason.INVALID_PARAMETER, str(error)) from None
        except msgspec.DecodeError as error:
            raise ApiError(ErrorReason.MALFORMED_REQUEST, str(error)) from None


def dispatch_request(context: RouteContext) -> object:
    entry = context.request.entry
    route = f"{entry.method} {_SESSION_ID_SEGMENT.sub('{id}', entry.path).removeprefix('/api')}"
    if route in _PUBLIC_ROUTES:
        return _PUBLIC_ROUTES[route](context)
    route = re.sub("(?<=/rewinds/)[^/]+", "{rewind_id}", route)
    routes = _AUTHENTICATED_ROUTES | (_BRANCH_ROUTES if context.hub.has_cursors else {})
    if route not in routes:
        raise ApiError(ErrorReason.NO_SUCH_ROUTE, f"The mock has no route {route}.")
    token = context.request.headers.get("Authorization", "").removeprefix("Bearer").strip()
    if not context.account.is_valid_token(token):
        raise ApiError(ErrorReason.UNAUTHENTICATED, "Log in first.")
    return routes[route](context)


def _issue_tokens(context: RouteContext) -> objects.LoginResult:
    token = context.account.scenario.token or "mock-access-token"
    return objects.LoginResult(token, "mock-refresh-token", 86400, context.account.user)


def _log_in(context: RouteContext) -> objects.LoginResult:
    scenario = context.account.scenario
    expected = bodies.Credentials(scenario.username, scenario.password)
    if context.decode_body(bodies.Credentials) != expected:
        raise ApiError(ErrorReason.WRONG_PASSWORD, "Wrong user name or password.")
    return _issue_tokens(context)


def _get_non_null_fields(body: msgspec.Struct) -> dict[str, Any]:
    return {name: value for name, value in asdict(body).items() if value is not None}


def _create_session(context: RouteContext) -> objects.Session:
    fields = _get_non_null_fields(context.decode_body(bodies.NewSession))
    return context.account.add_session(objects.Session(**fields)).to_wire()


def _patch_session(context: RouteContext) -> objects.Session:
    record, patch = context.record, context.decode_body(bodies.SessionPatch)
    if patch.target_device_id or patch.workspace:
        record.require_idle()
    context.account.set_catalog_ids(record.session, patch.agent_id, patch.model_id)
    for name, value in _get_non_null_fields(patch).items():
        setattr(record.session, name, value)
    if patch.workspace:
        record.session.execution_mode = "LOCAL"
    return record.to_wire()


def _list_recent_records(account: Account, status: str) -> list[SessionRecord]:
    records = (record for record in account.records.values() if record.session.status == status)
    return sorted(records, key=lambda record: (record.session.updated_at, record.id), reverse=True)


def _list_sessions(context: RouteContext) -> list[objects.Session] | objects.SessionPage:
    status = context.get_query_text("status") or "ACTIVE"
    matches = [
        record
        for record in _list_recent_records(context.account, status)
        if record.session.session_type == "NORMAL"
        and context.get_query_text("keyword").lower() in record.session.title.lower()
    ]
    if not context.get_query_text("limit") or not context.hub.has_cursors:
        return [record.to_wire() for record in matches]
    unfiltered = [record for record in matches if record.id != context.get_query_int("excludeId")]
    filtered = [record for record in unfiltered if _is_filter_match(context, record.session)]
    start = context.get_query_int("cursor")
    end = start + context.get_query_int("limit", 20, limits.SESSIONS_PER_PAGE)
    return objects.SessionPage(
        [record.to_wire() for record in filtered[start:end]],
        total=min(len(filtered), limits.SESSION_COUNT_CAP),
        has_more=end < len(filtered),
        next_cursor=str(end) if end < len(filtered) else None,
        any_unfiltered=bool(unfiltered),
        total_capped=len(filtered) > limits.SESSION_COUNT_CAP,
    )


def _is_filter_match(context: RouteContext, session: objects.Session) -> bool:
    root = context.get_query_text("workspaceWithin")
    roots = filter(None, (root, context.get_query_text("worktreesWithin")))
    is_inside = not root or any(map(PurePosixPath(session.workspace or "").is_relative_to, roots))
    return is_inside and context.get_query_text("executionMode") in ("", session.execution_mode)


def _search_messages(context: RouteContext) -> objects.SearchResult:
    is_extended = context.hub.has_cursors
    query = context.get_query_text("terms") if is_extended else ""
    records = _list_recent_records(context.account, context.get_query_text("status") or "ACTIVE")
    hits = history.search_records(records, context.get_query_text("keyword"), query)
    if not is_extended:
        return objects.SearchResult(
            [replace(h, message_id=None) for h in hits[: limits.SEARCH_HITS]]
        )
    start = context.get_query_int("cursor")
    end = start + limits.SEARCH_HITS
    return objects.SearchResult(hits[start:end], str(end) if end < len(hits) else None)


def _list_messages(context: RouteContext) -> objects.MessagePage:
    def get_extension(name: str) -> int:
        return context.get_query_int(name) if context.hub.has_cursors else 0

    return history.read_page(
        context.record.messages,
        round_limit=context.get_query_int("roundLimit", 5, limits.ROUNDS_PER_PAGE),
        message_limit=get_extension("messageLimit") or limits.MESSAGES_PER_PAGE,
        before_id=context.get_query_int("beforeMessageId", limits.ID_MAX),
        from_id=get_extension("fromMessageId"),
        from_round=get_extension("fromRound"),
        is_numbered=bool(get_extension("numbered")),
    )


def _search_history(context: RouteContext) -> objects.MessageMatch:
    if not context.hub.has_cursors:
        raise ApiError(ErrorReason.NO_SUCH_ROUTE, "Mao has no search within a session.")
    return history.find_message(
        context.record.messages,
        context.get_query_text("keyword"),
        context.get_query_int("startMessageId"),
        is_backward=bool(context.get_query_text("backward")),
    )


def _list_side_tasks(context: RouteContext) -> list[objects.ChildSession]:
    _, *descendants = context.record.iter_subtree()
    records = descendants if context.get_query_text("recursive") else context.record.children
    mark_merged = bool(context.get_query_text("markMerged"))
    return [
        msgspec.convert(
            msgspec.to_builtins(record.session)
            | {"isMerged": mark_merged and branches.is_merged(record)},
            objects.ChildSession,
        )
        for record in sorted(records, key=lambda record: -record.id)
        if record.session.status == "ACTIVE" or context.get_query_text("includeArchived")
    ]


def _mark_read(context: RouteContext) -> None:
    context.record.session.unread = False
    context.hub.broadcast_tree_status(context.record)


def _set_status(context: RouteContext, status: objects.ArchiveStatus) -> None:
    context.record.session.status = status
    context.hub.schedule_inbox()


def _read_inbox(context: RouteContext) -> objects.Inbox:
    if not context.hub.has_cursors:
        raise ApiError(ErrorReason.NO_SUCH_ROUTE, "Mao has no inbox.")
    return context.hub.read_inbox(context.get_query_int("unreadLimit") or None)


def _delete_session(context: RouteContext) -> None:
    context.record.require_idle()
    if any(record.session.phase in BUSY_PHASES for record in context.record.iter_subtree()):
        raise ApiError(ErrorReason.DESCENDANT_BUSY, "One of its side tasks is busy.")
    context.hub.remove_session(context.record)


def _promote_side_task(context: RouteContext) -> objects.Session:
    source = context.record
    if source.session.session_type != "SIDE_TASK":
        raise ApiError(ErrorReason.NOT_SIDE_TASK, f"Session #{source.id} is not a side task.")
    source.require_idle()
    if source.children:
        names = ", ".join(f"#{child.id}" for child in source.children)
        raise ApiError(ErrorReason.HAS_CHILDREN, f"Side task #{source.id} has children: {names}.")
    promoted = context.account.copy_session(source, source.session.title, len(source.messages))
    promoted.rewinds = source.rewinds
    if context.hub.has_cursors:
        context.hub.publish_frame(events.Frame(source.id, events.SessionPromoted(promoted.id)))
    context.hub.remove_session(source)
    return promoted.to_wire()


def _bind_action[T](
    action: Callable[[Hub, SessionRecord, T], object], body_type: type[T]
) -> Callable[[RouteContext], object]:
    return lambda context: action(context.hub, context.record, context.decode_body(body_type))


def _list_undone_messages(context: RouteContext) -> objects.MessagePage:
    rewind_id, offset = context.request.entry.path.split("/")[6], context.get_query_text("offset")
    count = 0 if offset == "0" else context.get_query_int("offset")
    return branches.read_undone_page(context.record, rewind_id, count)


_PUBLIC_ROUTES: dict[str, Callable[[RouteContext], object]] = {
    "GET /health": lambda _: {"status": "UP"},
    "POST /v1/auth/login": _log_in,
    "POST /v1/auth/refresh": _issue_tokens,
    "POST /v1/auth/logout": lambda _: None,
}
_AUTHENTICATED_ROUTES: dict[str, Callable[[RouteContext], object]] = {
    "GET /v1/users/me": lambda context: context.account.user,
    "GET /v1/agents": lambda context: context.account.agents,
    "GET /v1/models/active": lambda context: context.account.models,
    "GET /v1/sessions": _list_sessions,
    "POST /v1/sessions": _create_session,
    "GET /v1/sessions/search": _search_messages,
    "GET /v1/sessions/inbox": _read_inbox,
    "GET /v1/sessions/{id}": lambda context: context.record.to_wire(),
    "PATCH /v1/sessions/{id}": _patch_session,
    "DELETE /v1/sessions/{id}": _delete_session,
    "GET /v1/sessions/{id}/messages": _list_messages,
    "GET /v1/sessions/{id}/messages/search": _search_history,
    "GET /v1/sessions/{id}/todos": lambda context: context.record.todos,
    "GET /v1/sessions/{id}/side-tasks": _list_side_tasks,
    "GET /v1/sessions/{id}/subagents": lambda context: context.record and [],
    "PUT /v1/sessions/{id}/read": _mark_read,
    "PUT /v1/sessions/{id}/archive": lambda context: _set_status(context, "ARCHIVED"),
    "PUT /v1/sessions/{id}/unarchive": lambda context: _set_status(context, "ACTIVE"),
    "POST /v1/sessions/{id}/promote-side-task": _promote_side_task,
}
_BRANCH_ROUTES: dict[str, Callable[[RouteContext], object]] = {  # Mao lacks these
    "GET /v1/sessions/{id}/rounds": lambda context: branches.list_rounds(context.record),
    "GET /v1/sessions/{id}/rewinds/{rewind_id}/messages": _list_undone_messages,
    "POST /v1/sessions/{id}/rewind": _bind_action(branches.rewind_session, RewindRequest),
    "POST /v1/sessions/{id}/redo": _bind_action(branches.redo_rewind, RedoRequest),
    "POST /v1/sessions/{id}/fork": _bind_action(branches.fork_session, ForkRequest),
    "GET /v1/sessions/{id}/merge": lambda context: branches.preview_merge(context.record),
    "POST /v1/sessions/{id}/merge": _bind_action(branches.merge_side_task, MergeRequest),
}
