"""Rewind, redo, fork and merge."""

import pytest

from tests.contract.test_rest_contract import MAIN_TITLE, capture_error, get_contents
from tests.support.histories import remove_ids


async def capture_reason(request):
    return (await capture_error(request))[2]


async def test_rewinds_are_redone_in_reverse_order(context):
    user, session_id = context.user, context.ids["main"]
    path, original = f"/sessions/{session_id}", await context.user.fetch_history(session_id)
    session_count = len(await user.get("/sessions"))
    await user.post(f"{path}/rewind", json={"round": 3})
    session = await user.post(f"{path}/rewind", json={"round": 1})
    assert (session["id"], session["rewindCount"]) == (session_id, 2)
    assert await user.fetch_history(session_id) == []
    assert len(await user.get("/sessions")) == session_count
    rewinds = (await user.get(f"{path}/rounds"))["rewinds"]
    assert [([r["preview"] for r in item["rounds"]], item["canRedo"]) for item in rewinds] == [
        (["q3"], False),
        (["q1", "q2"], True),
    ]
    early_redo = user.post(f"{path}/redo", json={"rewindId": rewinds[0]["id"]})
    assert await capture_reason(early_redo) == "nothing_to_redo"
    await user.post(f"{path}/redo")
    await user.post(f"{path}/redo")
    assert remove_ids(await user.fetch_history(session_id)) == remove_ids(original)
    assert await capture_reason(user.post(f"{path}/redo")) == "nothing_to_redo"


async def test_rewind_is_idempotent_and_checks_its_precondition(context):
    user, path = context.user, f"/sessions/{context.ids['main']}"
    body = {"round": 3, "lastMessageId": (await user.get(f"{path}/rounds"))["lastMessageId"]}
    for _ in range(2):
        await user.post(f"{path}/rewind", json=body, headers={"Idempotency-Key": "same"})
    stale_rewind = user.post(f"{path}/rewind", json=body | {"round": 2})
    assert await capture_reason(stale_rewind) == "history_changed"
    for number in 0, 3:
        invalid_rewind = user.post(f"{path}/rewind", json={"round": number})
        assert await capture_reason(invalid_rewind) == "invalid_parameter"
    assert len((await user.get(f"{path}/rounds"))["rounds"]) == 2


async def test_undone_rounds_stay_searchable_after_a_new_round(context):
    user, session_id = context.user, context.ids["main"]
    path, socket = f"/sessions/{session_id}", await context.user.open_socket()
    await socket.send_frame("subscribe", sessionId=session_id)
    await socket.read_until_type("session_snapshot")
    await user.post(f"{path}/rewind", json={"round": 2})
    await socket.read_until_type("history_changed")
    await socket.run_turn(session_id, "contract plain")
    assert await user.fetch_contents(session_id) == ["q1", "a1", "contract plain", "Hello there"]
    assert await capture_reason(user.post(f"{path}/redo")) == "nothing_to_redo"
    [hit] = (await user.get("/sessions/search", keyword="needle"))["items"]
    assert (hit["id"], hit.get("messageId")) == (session_id, None)
    undone_path = f"{path}/rewinds/{hit['rewindId']}/messages"
    page = await user.get(undone_path, offset=1)
    assert get_contents(page["messages"]) == ["a2 has a NEEDLE in it", "q3", "a3"]
    assert await capture_reason(user.get(undone_path, offset=4)) == "rewind_not_found"


async def test_todos_follow_rewind_redo_and_fork(context):
    user, socket = context.user, await context.user.open_socket()
    session_id = (await user.create_session())["id"]
    for text in "contract plain", "contract plan":
        await socket.run_turn(session_id, text)

    async def read_todos(session):
        return get_contents(await user.get(f"/sessions/{session['id']}/todos"))

    path = f"/sessions/{session_id}"
    assert await read_todos(await user.post(f"{path}/fork", json={"round": 1})) == []
    assert await read_todos(await user.post(f"{path}/rewind", json={"round": 2})) == []
    assert await read_todos(await user.post(f"{path}/redo")) == ["planned"]
    await socket.run_turn(session_id, "contract plain")
    assert await read_todos(await user.post(f"{path}/rewind", json={"round": 3})) == ["planned"]


async def test_fork_is_an_independent_session_that_ends_after_the_round(context):
    user, path = context.user, f"/sessions/{context.ids['main']}"
    fork, repeat = [
        await user.post(f"{path}/fork", json={"round": 1}, headers={"Idempotency-Key": "same"})
        for _ in range(2)
    ]
    assert (fork["id"], fork["sessionType"]) == (repeat["id"], "NORMAL")
    assert fork["title"] == f"{MAIN_TITLE} (fork)"
    whole_fork = await user.post(f"{path}/fork")
    await user.delete(path)
    assert await user.fetch_contents(fork["id"]) == ["q1", "a1"]
    assert len(await user.fetch_contents(whole_fork["id"])) == 6


async def test_merge_adds_the_answer_once_unless_it_is_undone(context):
    user, parent_id, side_id = context.user, context.ids["main"], context.ids["leaf"]
    path = f"/sessions/{side_id}/merge"

    async def list_merged_ids():
        tasks = await user.get(f"/sessions/{parent_id}/side-tasks", recursive=1, markMerged=1)
        return [task["id"] for task in tasks if task.get("isMerged")]

    preview = await user.get(path)
    assert (preview["answer"], preview["isMerged"]) == ("reply", False)
    assert await user.post(path) == await user.post(path)
    merged_round = [f"[Merged from side task #{side_id}] leaf", "reply"]
    assert (await user.fetch_contents(parent_id))[6:] == merged_round
    assert (await user.get(path))["isMerged"]
    assert await list_merged_ids() == [side_id]
    assert not (await user.get(f"/sessions/{parent_id}"))["running"]
    await user.post(f"/sessions/{parent_id}/rewind", json={"round": 4})
    assert await list_merged_ids() == []
    stale_merge = user.post(path, json={"answerMessageId": preview["answerMessageId"] + 1})
    assert await capture_reason(stale_merge) == "history_changed"
    await user.post(path)
    assert (await user.fetch_contents(parent_id))[6:] == merged_round
    await (await user.open_socket()).run_turn(side_id, "contract plain")
    assert await list_merged_ids() == []
    for name, reason in ("branch", "nothing_to_merge"), ("main", "not_side_task"):
        assert await capture_reason(user.post(f"/sessions/{context.ids[name]}/merge")) == reason


async def test_promotion_keeps_undone_rounds(context):
    user, path = context.user, f"/sessions/{context.ids['leaf']}"
    await user.post(f"{path}/rewind", json={"round": 1})
    promoted = await user.post(f"{path}/promote-side-task")
    await user.post(f"/sessions/{promoted['id']}/redo")
    assert await user.fetch_contents(promoted["id"]) == ["aside", "reply"]


@pytest.mark.parametrize("busy_name", ["main", "leaf"])
async def test_busy_session_is_refused(context, busy_name):
    user, session_id = context.user, context.ids[busy_name]
    socket = await user.open_socket()
    await socket.send_message(session_id, "contract held")
    await socket.read_until_type("content_delta")
    paths = [f"/sessions/{session_id}/{action}" for action in ("rewind", "redo", "fork")]
    for path in *paths, f"/sessions/{context.ids['leaf']}/merge":
        assert await capture_reason(user.post(path, json={"round": 1})) == "session_running"
