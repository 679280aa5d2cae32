"""A valid example of every route and frame type. SESSION and REQUEST are placeholders."""

import json

PUBLIC_ROUTES = {
    "POST /api/v1/auth/login",
    "POST /api/v1/auth/refresh",
    "POST /api/v1/auth/logout",
    "GET /api/health",
    "GET /api/ready",
    "GET /metrics",
    "GET /api/docs",
    "GET /api/docs/swagger",
    "GET /api/docs/oauth2-redirect.html",
    "GET /api/docs/openapi.json",
    "GET /api/docs/{path}",
    "GET /api/docs-assets/{file_path}",
}
SOCKET_ROUTE = "SOCKET /api/ws/stream"

# Authenticated routes without a session id.
USER_ROUTES = {
    "GET /api/v1/users/me": None,
    "GET /api/v1/agents": None,
    "GET /api/v1/models/active": None,
    "GET /api/v1/sessions": None,
    "GET /api/v1/sessions/search": None,
    "GET /api/v1/sessions/inbox": None,
    "POST /api/v1/sessions": {},
    "GET /api/v1/imports": None,
    "POST /api/v1/imports": {"origin": "pi:a", "document": {"format": "mao-session/1"}},
    "POST /api/v1/sessions/import": {"format": "mao-session/1"},
}
SESSION_ROUTES = {
    "GET /api/v1/sessions/{id}": None,
    "PATCH /api/v1/sessions/{id}": {"title": "changed"},
    "GET /api/v1/sessions/{id}/messages": None,
    "GET /api/v1/sessions/{id}/messages/search": None,
    "GET /api/v1/sessions/{id}/todos": None,
    "PATCH /api/v1/sessions/{id}/todos/{todo_id}": {"status": "completed"},
    "DELETE /api/v1/sessions/{id}/todos/{todo_id}": None,
    "GET /api/v1/sessions/{id}/side-tasks": None,
    "GET /api/v1/sessions/{id}/subagents": None,
    "PUT /api/v1/sessions/{id}/read": None,
    "PUT /api/v1/sessions/{id}/archive": None,
    "PUT /api/v1/sessions/{id}/unarchive": None,
    "GET /api/v1/sessions/{id}/rounds": None,
    "GET /api/v1/sessions/{id}/merge": None,
    "POST /api/v1/sessions/{id}/merge": {},
    "POST /api/v1/sessions/{id}/fork": {"round": 1},
    "POST /api/v1/sessions/{id}/rewind": {"round": 1},
    "GET /api/v1/sessions/{id}/rewinds/{rewind_id}/messages": None,
    "POST /api/v1/sessions/{id}/redo": {},
    "POST /api/v1/sessions/{id}/promote-side-task": None,
    "DELETE /api/v1/sessions/{id}": None,
}

_SESSION_FIELDS = {"sessionId": "SESSION"}
_REQUEST_FIELDS = _SESSION_FIELDS | {"requestId": "REQUEST"}
_PROMPT = {"content": "hello", "eventId": "event"}

# Frames that are rejected unless the sender owns the session.
OWNER_ONLY_FRAMES = {
    "subscribe": _SESSION_FIELDS,
    "send_message": _SESSION_FIELDS | {"data": _PROMPT},
    "create_side_session": _SESSION_FIELDS | {"data": _PROMPT | {"contextMode": "fork"}},
    "retry_execution": _SESSION_FIELDS | {"data": {"eventId": "event"}},
    "cancel": _SESSION_FIELDS,
    "cancel_side_task": {"sideSessionId": "SESSION"},
    "tool_deferred": _REQUEST_FIELDS,
    "tool_approval": _REQUEST_FIELDS,
    "tool_result": _REQUEST_FIELDS | {"result": "{}"},
    "tool_error": _REQUEST_FIELDS | {"error": "no"},
    "ask_user_questions_result": _SESSION_FIELDS
    | {"data": {"requestId": "REQUEST", "answers": []}},
}
# Frames that access no session.
UNCHECKED_FRAMES = {
    "auth": {"token": "wrong"},
    "ping": {},
    "subscribe_inbox": {},
    "unsubscribe": _SESSION_FIELDS,
    "skill_sync_done": _SESSION_FIELDS | {"success": True},
    "mcp_tools_report": _SESSION_FIELDS | {"syncId": "sync", "servers": []},
}
FRAMES = OWNER_ONLY_FRAMES | UNCHECKED_FRAMES


def build_frame(frame_type, session_id, request_id="request"):
    text = json.dumps({"type": frame_type, **FRAMES[frame_type]})
    return json.loads(text.replace('"SESSION"', str(session_id)).replace("REQUEST", request_id))
