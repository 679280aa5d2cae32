from dataclasses import replace
from datetime import datetime

from tests.support.api import capture_api_error

MAIN_TITLE = "修复baseUrl登录问题"


def get_titles(rows):
    return [row["title"] for row in rows]


def get_contents(rows):
    return [row["content"] for row in rows]


async def capture_error(request):
    error = await capture_api_error(request)
    return error.status, error.code, error.reason


async def test_errors_have_expected_status_code_and_reason(context):
    user, invalid_user = context.user, replace(context.user, token="wrong")
    assert await capture_error(invalid_user.get("/sessions")) == (401, 1001, "unauthenticated")
    assert await capture_error(user.get("/sessions/987654321")) == (200, 3002, "session_not_found")
    assert await capture_error(user.get("/nothing")) == (404, 2001, "no_such_route")
    assert await capture_error(user.create_session(agentId=987654)) == (
        200,
        3001,
        "agent_not_found",
    )
    assert await capture_error(user.create_session(modelId=987654)) == (
        200,
        3003,
        "model_not_found",
    )
    assert await capture_error(user.get("/sessions/search")) == (200, 2002, "missing_parameter")
    assert (await capture_error(user.get("/sessions/abc")))[1] == 2001
    assert (await capture_error(user.create_session(executionMode="MOON")))[1] == 2001
    login = user.post("/auth/login", json={"username": user.name, "password": "wrong"})
    assert await capture_error(login) == (200, 1005, "wrong_password")


async def test_create_session_applies_defaults_and_is_idempotent(context):
    [agent] = [item for item in await context.user.get("/agents") if item["isDefault"]]
    [model] = [item for item in await context.user.get("/models/active") if item["isDefault"]]
    headers = {"Idempotency-Key": "once"}
    created = await context.user.post("/sessions", json={}, headers=headers)
    expected = {
        "title": "未命名会话",
        "sessionType": "NORMAL",
        "phase": "IDLE",
        "executionMode": "CLOUD",
        "permissionLevel": "READ_ONLY",
        "agentId": agent["id"],
        "modelId": model["id"],
        "modelName": model["name"],
        "running": False,
        "unread": False,
    }
    assert {name: created[name] for name in expected} == expected
    assert datetime.fromisoformat(created["updatedAt"]).tzinfo
    assert (await context.user.post("/sessions", json={}, headers=headers))["id"] == created["id"]


async def test_list_filters_by_status_and_keyword(context):
    get_json = context.user.get
    assert get_titles(await get_json("/sessions")) == [MAIN_TITLE, "100% done", "inside", "beside"]
    assert get_titles(await get_json("/sessions", status="ARCHIVED")) == ["shelved"]
    for keyword, expected in (
        ("登录", [MAIN_TITLE]),
        ("BASEURL", [MAIN_TITLE]),
        ("%", ["100% done"]),
        ("_", []),
    ):
        assert get_titles(await get_json("/sessions", keyword=keyword)) == expected


async def test_list_paginates_and_applies_filters(context):
    get_json = context.user.get
    first = await get_json("/sessions", limit=3)
    assert (len(first["items"]), first["total"], first["hasMore"]) == (3, 4, True)
    last = await get_json("/sessions", limit=3, cursor=first["nextCursor"])
    assert (get_titles(last["items"]), last["hasMore"]) == (["beside"], False)
    cloud = await get_json(
        "/sessions", limit=9, executionMode="CLOUD", excludeId=context.ids["main"]
    )
    assert (get_titles(cloud["items"]), cloud["total"]) == (["100% done"], 1)
    assert get_titles((await get_json("/sessions", limit=9, workspaceWithin="/ws"))["items"]) == [
        "inside"
    ]
    directories = {"workspaceWithin": "/elsewhere", "worktreesWithin": "/ws"}
    assert get_titles((await get_json("/sessions", limit=9, **directories))["items"]) == ["inside"]
    filtered = await get_json("/sessions", limit=9, workspaceWithin="/elsewhere")
    assert (filtered["items"], filtered["anyUnfiltered"]) == ([], True)
    assert not (await get_json("/sessions", limit=9, keyword="no such"))["anyUnfiltered"]


async def test_history_is_paginated_by_round(context):
    path = f"/sessions/{context.ids['main']}"
    page = await context.user.get(f"{path}/messages", roundLimit=1)
    assert (get_contents(page["messages"]), page["hasMore"]) == (["q3", "a3"], True)
    page = await context.user.get(f"{path}/messages", beforeMessageId=page["nextBeforeMessageId"])
    assert [item["role"] for item in page["messages"]] == ["USER", "ASSISTANT"] * 2
    assert not page["hasMore"]
    todos = await context.user.get(f"{path}/todos")
    assert [todo["status"] for todo in todos] == ["completed", "pending"]


async def test_search_returns_session_with_snippet(context):
    [hit] = (await context.user.get("/sessions/search", keyword="needle"))["items"]
    assert (hit["id"], hit["snippet"]) == (context.ids["main"], "a2 has a NEEDLE in it")


async def test_rename_archive_and_mark_read_keep_list_order(context):
    await context.user.put(f"/sessions/{context.ids['inside']}/archive")
    await context.user.put(f"/sessions/{context.ids['inside']}/unarchive")
    await context.user.put(f"/sessions/{context.ids['inside']}/read")
    await context.user.patch(f"/sessions/{context.ids['beside']}", json={"title": "renamed"})
    await context.user.put(f"/sessions/{context.ids['100% done']}/archive")
    assert get_titles(await context.user.get("/sessions")) == [MAIN_TITLE, "inside", "renamed"]


async def test_promotion_copies_leaf_side_task_and_rejects_others(context):
    user, ids = context.user, context.ids

    def promote_side_task(title):
        return user.post(f"/sessions/{ids[title]}/promote-side-task")

    assert await capture_error(promote_side_task("main")) == (200, 2001, "not_side_task")
    assert await capture_error(promote_side_task("branch")) == (200, 2001, "has_children")
    created = await promote_side_task("leaf")
    assert (created["title"], created["sessionType"], created["phase"]) == (
        "leaf",
        "NORMAL",
        "IDLE",
    )
    assert "parentSessionId" not in created
    assert get_contents(await user.fetch_history(created["id"])) == ["aside", "reply"]
    assert get_contents(await user.get(f"/sessions/{created['id']}/todos")) == ["kept"]
    assert await capture_error(promote_side_task("leaf")) == (200, 3002, "session_not_found")
    assert get_titles(await user.get(f"/sessions/{ids['main']}/side-tasks")) == ["branch"]


async def test_delete_cascades_to_descendants(context):
    assert await context.user.get(f"/sessions/{context.ids['branch']}/subagents") == []
    await context.user.delete(f"/sessions/{context.ids['branch']}")
    assert (await capture_error(context.user.get(f"/sessions/{context.ids['twig']}")))[1] == 3002
