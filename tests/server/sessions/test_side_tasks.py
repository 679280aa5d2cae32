"""Side tasks: inherited context and tree status notifications."""

import asyncio
import json

from tests.support.api import get_frame_data, join_text_deltas
from tests.support.histories import remove_ids
from tests.support.model import build_tool_call, embed_replies, generate_marker

CALLS = json.dumps([{"id": n, "function": {"name": "shell", "arguments": "{}"}} for n in "ab"])
HISTORY = [
    {"role": "USER", "content": "first question"},
    {"role": "ASSISTANT", "content": "looking", "toolCalls": CALLS},
    {"role": "TOOL", "content": "{}", "toolCallId": "a"},
    {"role": "TOOL", "content": "{}", "toolCallId": "b"},
    {"role": "ASSISTANT", "content": "first answer"},
    {"role": "USER", "content": "second question"},
    {"role": "ASSISTANT", "content": "second answer " + "x" * 400},
]


async def run_side_task(socket, parent_id, text, **data):
    side_task_id = await socket.create_side_task(parent_id, text, **data)
    assert (await socket.read_until_run_end(side_task_id))[-1]["data"]["phase"] == "COMPLETED"
    return side_task_id


async def test_side_task_defaults_to_empty_history_and_parent_settings(user, model):
    settings = {"executionMode": "LOCAL", "workspace": "/w/app", "permissionLevel": "SMART"}
    parent = await user.import_session(session=settings, messages=HISTORY)
    socket, marker = await user.open_socket(), generate_marker()
    side_task_id = await run_side_task(socket, parent["id"], marker)
    side_task = await user.get(f"/sessions/{side_task_id}")
    expected_fields = {"sessionType": "SIDE_TASK", "parentSessionId": parent["id"], "title": marker}
    assert (settings | expected_fields | {"projectKey": "app"}).items() <= side_task.items()
    assert "first question" not in json.dumps(model.get_requests(marker))
    assert [session["id"] for session in await user.get("/sessions")] == [parent["id"]]

    await socket.run_turn(parent["id"], later_marker := generate_marker())
    assert marker not in json.dumps(model.get_requests(later_marker))


async def test_fork_inherits_history_and_compaction(user, model, run_sql):
    parent_id = (await user.import_session(messages=HISTORY))["id"]
    await run_sql(
        "UPDATE session SET compacted_through = 5, compaction_summary = 'the gist' WHERE id = $1",
        parent_id,
    )
    marker = generate_marker()
    side_task_id = await run_side_task(
        await user.open_socket(), parent_id, marker, contextMode="fork"
    )
    *inherited, question, _ = await user.fetch_history(side_task_id)
    assert all(message["inherited"] for message in inherited)
    assert "inherited" not in question
    assert remove_ids(inherited, "inherited") == remove_ids(await user.fetch_history(parent_id))
    request = json.dumps(model.get_requests(marker))
    assert ["the gist" in request, "second answer" in request] == [True, True]
    assert "first question" not in request


async def test_fork_position_keeps_tool_call_with_results(user, model, run_sql):
    parent_id = (await user.import_session(messages=HISTORY))["id"]
    await run_sql(
        "UPDATE session SET compacted_through = 7, compaction_summary = 'later' WHERE id = $1",
        parent_id,
    )
    fork_message_id, marker = (await user.fetch_history(parent_id))[1]["id"], generate_marker()
    side_task_id = await run_side_task(
        await user.open_socket(),
        parent_id,
        marker,
        contextMode="fork",
        forkFromMessageId=fork_message_id,
    )
    assert (await user.fetch_contents(side_task_id))[:-1] == [
        "first question",
        "looking",
        "{}",
        "{}",
        marker,
    ]
    assert "later" not in json.dumps(model.get_requests(marker)[0]["messages"])


async def test_fork_rejects_foreign_message_id_without_creating_side_task(user):
    parent, other = [await user.import_session(messages=HISTORY) for _ in range(2)]
    foreign_message_id = (await user.fetch_history(other["id"]))[0]["id"]
    socket = await user.open_socket()
    data = {"content": "x", "contextMode": "fork", "forkFromMessageId": foreign_message_id}
    await socket.send_frame("create_side_session", sessionId=parent["id"], data=data)
    error = (await socket.read_until_type("error", code="side_session_rejected"))[-1]
    assert "forkFromMessageId" in error["data"]["message"]
    assert await user.get(f"/sessions/{parent['id']}/side-tasks") == []


async def test_promotion_preserves_inherited_summary(user, model):
    parent_id = (await user.import_session(messages=HISTORY))["id"]
    socket = await user.open_socket()
    for context_option in {"contextMode": "summary"}, {"inheritContext": True}:
        side_task_id = await run_side_task(socket, parent_id, "aside", **context_option)
        promoted = await user.post(f"/sessions/{side_task_id}/promote-side-task")
        await socket.run_turn(promoted["id"], marker := generate_marker())
        system = model.get_requests(marker)[0]["messages"][0]["content"]
        assert "first question" in system
        assert "x" * 280 in system
        assert "x" * 300 not in system


async def test_fork_of_running_parent_inherits_finished_steps(user, model):
    parent_id, gate = (await user.import_session(messages=HISTORY[5:]))["id"], generate_marker()
    socket = await user.open_socket()
    await socket.send_message(
        parent_id,
        prompt := embed_replies("go", {"calls": [build_tool_call("task_list")]}, {"gate": gate}),
    )
    await asyncio.to_thread(model.wait_for_gate, gate)
    side_task_id = await run_side_task(socket, parent_id, "aside", contextMode="fork")
    model.release_gate(gate)
    history = (await user.fetch_history(side_task_id))[2:6]
    assert [message["role"] for message in history] == ["USER", "ASSISTANT", "TOOL", "USER"]
    assert (history[0]["content"], history[3]["content"]) == (prompt, "aside")


async def test_tree_status_events_match_rest_state_for_every_ancestor(user, model):
    root_id, gate = (await user.create_session())["id"], generate_marker()
    socket, observer = await user.open_socket(), await user.open_socket()

    async def assert_tree_status(**expected):
        for session_id in root_id, middle_id:
            assert expected.items() <= (await user.get(f"/sessions/{session_id}")).items()

        def has_expected_status(frame):
            status_frames = [f for f in observer.frames if f["type"] == "session_tree_status"]
            latest_by_session = {f["sessionId"]: f["data"] for f in status_frames}
            return all(
                expected.items() <= latest_by_session.get(session_id, {}).items()
                for session_id in (root_id, middle_id)
            )

        await observer.read_until(has_expected_status)

    middle_id = await run_side_task(socket, root_id, "middle")
    await user.put(f"/sessions/{middle_id}/read")
    leaf_id = await socket.create_side_task(
        middle_id, embed_replies("leaf", {"gate": gate, "text": "secret"})
    )
    await assert_tree_status(treeRunning=True, treeUnread=False)
    await socket.send_frame("cancel_side_task", sideSessionId=leaf_id)
    assert (await socket.read_until_run_end(leaf_id))[-1]["data"]["phase"] == "CANCELLED"
    await assert_tree_status(treeRunning=False, treeUnread=True, treeFailed=False)
    await socket.run_turn(leaf_id, embed_replies("fail", {"status": 400}))
    await assert_tree_status(treeFailed=True)
    await user.put(f"/sessions/{leaf_id}/archive")
    await assert_tree_status(treeFailed=False, treeUnread=False)
    await user.put(f"/sessions/{leaf_id}/unarchive")

    path = f"/sessions/{root_id}/side-tasks"
    assert [side_task["id"] for side_task in await user.get(path)] == [middle_id]
    assert [side_task["id"] for side_task in await user.get(path, recursive=1)] == [
        leaf_id,
        middle_id,
    ]
    assert join_text_deltas(observer.frames) == ""


async def test_duplicate_request_returns_same_side_task(user):
    parent_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    first, second = [await run_side_task(socket, parent_id, "x", clientRequestId="r") for _ in "12"]
    assert first == second
    assert len(await user.fetch_history(first)) == 2


async def test_nesting_depth_is_limited(user):
    session_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    for _ in range(10):
        session_id = await run_side_task(socket, session_id, "deeper")
    await socket.send_frame(
        "create_side_session", sessionId=session_id, data={"content": "too deep"}
    )
    assert get_frame_data(await socket.drain_frames(), "error")[0]["reason"] == "nested_too_deep"
