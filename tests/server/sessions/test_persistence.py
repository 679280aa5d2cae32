"""Editing, importing, deleting and purging."""

import json

import pytest

from mao_server.db.engine import open_pools
from mao_server.sessions.deletion import purge_expired_sessions
from tests.support.api import ApiResponseError, join_text_deltas
from tests.support.model import embed_replies, generate_marker

EXPORT = {"format": "mao-session/1"}


def build_messages(text):
    return [{"role": "USER", "content": text}]


async def test_create_and_import_are_idempotent_per_user(user, user_factory):
    for path, body in ("/sessions", {"title": "t"}), ("/sessions/import", EXPORT):
        key = {"Idempotency-Key": generate_marker()}
        first, second = [await user.post(path, json=body, headers=key) for _ in range(2)]
        assert first == second
        assert (await user_factory().post(path, json=body, headers=key))["id"] != first["id"]
    assert len(await user.get("/sessions")) == 2


async def test_todo_edit_keeps_at_most_one_in_progress(user):
    todos = [{"content": "a", "status": "in_progress"}, {"content": "b"}, {"content": "c"}]
    path = f"/sessions/{(await user.import_session(todos=todos))['id']}/todos"
    first, second, third = await user.get(path)
    await user.patch(f"{path}/{second['id']}", json={"status": "in_progress", "content": "B"})
    await user.delete(f"{path}/{third['id']}")
    assert await user.get(path) == [
        first | {"status": "pending"},
        second | {"status": "in_progress", "content": "B"},
    ]
    with pytest.raises(ApiResponseError, match="todo_not_found"):
        await user.delete(f"{path}/{third['id']}")


async def test_imported_rounds_without_timestamps_get_distinct_ones(user):
    """A round's timestamp is its id, under which clients store its checkpoints."""
    messages = [{"role": role, "content": "text"} for role in ["USER", "ASSISTANT"] * 3]
    session_id = (await user.import_session(messages=messages))["id"]
    rounds = (await user.get(f"/sessions/{session_id}/rounds"))["rounds"]
    assert len({item["createdAt"] for item in rounds}) == 3


async def test_import_preserves_timestamps_and_completes_pending_tool_calls(user):
    calls = json.dumps([{"id": n, "function": {"name": "shell", "arguments": "{}"}} for n in "ab"])
    session = await user.import_session(
        session={"id": 1, "phase": "RUNNING", "agentName": "gone", "targetDeviceId": "old"},
        messages=[
            {"role": "user", "content": "Do it", "createdAt": "2025-05-01T08:00:00+08:00"},
            {"role": "ASSISTANT", "content": "", "toolCalls": calls},
            {"role": "TOOL", "content": "{}", "toolCallId": "b"},
        ],
    )
    assert (session["phase"], session["title"], session["agentName"]) == ("IDLE", "Do it", "Mao")
    assert "targetDeviceId" not in session
    messages = await user.fetch_history(session["id"])
    assert messages[0]["createdAt"] == "2025-05-01T00:00:00Z"
    assert [message.get("toolCallId") for message in messages] == [None, None, "b", "a"]
    frames = await (await user.open_socket()).run_turn(session["id"], "go on")
    assert frames[-1]["data"]["phase"] == "COMPLETED"


@pytest.mark.parametrize(
    ("overrides", "json_path"),
    [
        ({"format": "mao-session/9"}, "format"),
        ({"messages": [{"role": "ROBOT", "content": ""}]}, "messages[0].role"),
        ({"messages": [{"role": "USER", "content": 5}]}, "messages[0].content"),
        ({"messages": [{"role": "TOOL", "content": ""}]}, "messages[0].toolCallId"),
        ({"messages": [{"role": "USER", "text": "misspelled"}]}, "messages[0].content"),
        ({"messages": [{"role": "ASSISTANT", "content": "", "toolCalls": "["}]}, "[0].toolCalls"),
        ({"session": {"createdAt": "2025-05-01T08:00:00"}}, "session.createdAt"),
        ({"Messages": []}, "Messages"),
        ({"session": {"executionMode": "ORBIT"}}, "executionMode"),
        ({"session": {"title": "t" * 201}}, "title"),
        ({"todos": [{"content": "a", "status": "done"}]}, "todos[0].status"),
        ({"todos": [{"content": "a"}] * 201}, "todos"),
        ({"messages": [{"role": "USER", "content": "x" * (2**24 + 1)}]}, "messages[0].content"),
    ],
)
async def test_import_rejects_invalid_document_with_json_path(user, overrides, json_path):
    with pytest.raises(ApiResponseError) as raised:
        await user.import_session(
            messages=build_messages("fine"), sideTasks=[EXPORT, EXPORT | overrides]
        )
    assert raised.value.code == 2001
    assert "sideTasks[1]" in raised.value.message
    assert json_path in raised.value.message
    assert await user.get("/sessions") == []


@pytest.mark.parametrize(
    ("method", "path", "request_options", "field_name"),
    [
        ("POST", "/sessions", {"json": {"title": "t" * 201}}, "title"),
        ("POST", "/sessions", {"json": {"title": "a\0b"}}, "title"),
        ("POST", "/sessions", {"json": {"title": 5}}, "title"),
        ("POST", "/sessions", {"json": {"executionMode": "ORBIT"}}, "executionMode"),
        ("POST", "/sessions", {"json": {"modelId": 2**63}}, "modelId"),
        ("POST", "/sessions", {"json": {"workspace": "/长" * 600}}, "workspace"),
        ("POST", "/sessions", {"data": '{"title": '}, "JSON"),
        ("POST", "/sessions", {"data": "[" * 100_000}, "JSON"),
        ("PATCH", "/sessions/1", {"json": {"title": " "}}, "title"),
        ("PATCH", "/sessions/1", {"json": {"permissionLevel": "ROOT"}}, "permissionLevel"),
        ("GET", "/sessions/abc", {}, "id"),
        ("GET", f"/sessions/{2**63}", {}, "id"),
        ("GET", "/sessions/0/messages", {}, "id"),
        ("GET", "/sessions", {"status": "GONE"}, "status"),
        ("GET", "/sessions", {"limit": "many"}, "limit"),
        ("GET", "/sessions", {"limit": 1, "cursor": "9" * 30 + "_1"}, "cursor"),
        ("GET", "/sessions", {"executionMode": "ORBIT"}, "executionMode"),
        ("GET", "/sessions/search", {"keyword": "k" * 101}, "keyword"),
    ],
)
async def test_invalid_input_returns_error_code_and_field_name(
    user, method, path, request_options, field_name
):
    with pytest.raises(ApiResponseError) as raised:
        await user.send_request(method, path, **request_options)
    assert (raised.value.code, raised.value.status < 500) == (2001, True)
    assert field_name in raised.value.message


async def test_json_content_type_allows_empty_body_unless_route_requires_one(user):
    headers = {"Content-Type": "application/json"}
    path = f"/sessions/{(await user.post('/sessions', headers=headers))['id']}"
    await user.put(f"{path}/read", headers=headers)
    for method, route in ("PATCH", path), ("POST", "/sessions/import"):
        with pytest.raises(ApiResponseError, match=r"2002.*body: is missing"):
            await user.send_request(method, route, headers=headers)


async def test_empty_query_parameter_is_ignored(user):
    session = await user.import_session(messages=build_messages("hi"), sideTasks=[EXPORT])
    path = f"/sessions/{session['id']}"
    for route, names in {
        "/sessions": "status keyword executionMode workspaceWithin worktreesWithin excludeId"
        " limit cursor",
        f"{path}/messages": "roundLimit beforeMessageId",
        f"{path}/side-tasks": "recursive includeArchived",
    }.items():
        assert await user.get(route, **dict.fromkeys(names.split(), "")) == await user.get(route)


async def test_search_rejects_blank_keyword_as_missing_parameter(user):
    for query in {}, {"keyword": ""}, {"keyword": "  "}:
        with pytest.raises(ApiResponseError, match=r"2002.*keyword"):
            await user.get("/sessions/search", **query)


async def test_nul_and_lone_surrogates_are_sanitized_end_to_end(user):
    parent_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    reply = {"text": "pair 😀 nul \0 end", "quirks": ["split_surrogates", "invalid_utf8"]}
    side_task_id = await socket.create_side_task(
        parent_id, embed_replies("nul \0 lone \ud83d \\u0000", reply)
    )
    answer = join_text_deltas(await socket.read_until_run_end(side_task_id))
    assert "😀" in answer
    promoted = await user.post(f"/sessions/{side_task_id}/promote-side-task")
    assert promoted["title"] == "nul \ufffd lone \ufffd \\u0000"
    assert (await user.fetch_history(promoted["id"]))[1]["content"] == answer
    result = await user.get("/sessions/search", keyword="😀")
    assert [hit["id"] for hit in result["items"]] == [promoted["id"]]


async def test_delete_rejects_busy_descendants_and_cascades_to_idle_ones(user, model):
    parent_id, gate = (await user.create_session())["id"], generate_marker()
    socket = await user.open_socket()
    side_task_id = await socket.create_side_task(parent_id, embed_replies("slow", {"gate": gate}))
    with pytest.raises(ApiResponseError, match=f"#{side_task_id}.*descendant_busy"):
        await user.delete(f"/sessions/{parent_id}")
    model.release_gate(gate)
    await socket.read_until_run_end(side_task_id)
    await user.delete(f"/sessions/{parent_id}")
    with pytest.raises(ApiResponseError, match="session_not_found"):
        await user.get(f"/sessions/{side_task_id}")


async def is_stored(run_sql, marker):
    [(row_count,)] = await run_sql(
        "SELECT (SELECT count(*) FROM body WHERE content = $1)"
        " + (SELECT count(*) FROM session WHERE title = $1)"
        " + (SELECT count(*) FROM log_batch WHERE strpos(frames, $1) > 0)",
        marker,
    )
    return row_count > 0


async def test_purge_deletes_content_except_shared_bodies(user, run_sql):
    shared, private = generate_marker(), generate_marker()
    parent_id = (await user.import_session(messages=build_messages(shared)))["id"]
    socket = await user.open_socket()
    side_task_id = await socket.create_side_task(parent_id, private, contextMode="fork")
    await socket.read_until_run_end(side_task_id)
    promoted = await user.post(f"/sessions/{side_task_id}/promote-side-task")
    assert await is_stored(run_sql, private)
    await user.delete(f"/sessions/{promoted['id']}", purge=1)
    assert not await is_stored(run_sql, private)
    assert (await user.fetch_history(parent_id))[0]["content"] == shared


async def test_owner_can_purge_soft_deleted_session(user, user_factory, run_sql):
    marker = generate_marker()
    session = await user.import_session(sideTasks=[EXPORT | {"messages": build_messages(marker)}])
    path = f"/sessions/{session['id']}"
    await user.delete(path)
    with pytest.raises(ApiResponseError, match="session_not_found"):
        await user_factory().delete(path, purge=1)
    assert await is_stored(run_sql, marker)
    await user.delete(path, purge=1)
    assert not await is_stored(run_sql, marker)


async def test_deleted_sessions_are_purged_after_30_days(user, run_sql, database_url):
    markers = {days: generate_marker() for days in (29, 31)}
    for days, marker in markers.items():
        session = await user.import_session(
            sideTasks=[EXPORT | {"messages": build_messages(marker)}]
        )
        await user.delete(f"/sessions/{session['id']}")
        await run_sql(
            "UPDATE session SET deleted_at = now() - make_interval(days => $2)"
            " WHERE $1 IN (id, parent)",
            session["id"],
            days,
        )
    async with open_pools(database_url):
        await purge_expired_sessions()
    assert [await is_stored(run_sql, marker) for marker in markers.values()] == [True, False]
