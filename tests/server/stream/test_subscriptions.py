"""Subscribing during a run or after a disconnect, on the same node or another."""

import asyncio

import pytest

from mao_server.db.engine import open_pools
from mao_server.stream import event_log
from tests.support.api import get_frame_data, join_text_deltas, wait_until
from tests.support.model import build_counted_text, build_tool_call, embed_replies, generate_marker

PLANNING_STEP = {
    "text": "planning ",
    "calls": [build_tool_call("task_create", items=[{"content": "a"}])],
}


def filter_run_frames(frames):
    return [frame for frame in frames if "seq" in frame and frame["type"] != "session_snapshot"]


async def resume_subscription(user, session_id, execution_id, seq):
    socket = await user.open_socket()
    after = {"executionId": execution_id, "seq": seq}
    await socket.send_frame("subscribe", sessionId=session_id, after=after)
    return socket, await socket.read_until_type("session_snapshot")


@pytest.fixture(params=["the same node", "another node"])
def subscriber_user(request, user, database_url, start_server):
    return (
        user if request.param == "the same node" else user.with_server(start_server(database_url))
    )


async def test_late_subscriber_receives_snapshot_and_current_step(user, subscriber_user, model):
    session_id, gate = (await user.create_session())["id"], generate_marker()
    sender = await user.open_socket()
    final_step = {"count": 8, "gate": gate, "gateAfter": 4, "paceMs": 2}
    execution_id = await sender.send_message(
        session_id, embed_replies("go", PLANNING_STEP, final_step)
    )
    await sender.read_until(
        lambda _: join_text_deltas(sender.frames) == "planning " + build_counted_text(4)
    )

    late_subscriber = await subscriber_user.open_socket()
    await late_subscriber.send_frame("subscribe", sessionId=session_id)
    snapshot, reset = (await late_subscriber.read_until_type("llm_stream_reset"))[-2:]
    assert snapshot["type"] == "session_snapshot"
    assert snapshot["data"]["executionId"] == reset["data"]["executionId"] == execution_id
    assert [todo["content"] for todo in snapshot["data"]["todos"]] == ["a"]
    assert snapshot["data"]["lastMessageId"] == (await user.fetch_history(session_id))[-1]["id"]
    await late_subscriber.read_until(
        lambda _: join_text_deltas(late_subscriber.frames) == build_counted_text(4)
    )
    model.release_gate(gate)
    await late_subscriber.read_until_run_end()
    assert join_text_deltas(late_subscriber.frames) == build_counted_text(8)


async def test_subscriber_and_sender_receive_identical_frames(user, subscriber_user):
    session_id = (await user.create_session())["id"]
    subscriber, observer, sender = (
        await subscriber_user.open_socket(),
        await subscriber_user.open_socket(),
        await user.open_socket(),
    )
    await subscriber.send_frame("subscribe", sessionId=session_id)
    await subscriber.read_until_type("session_snapshot", phase="IDLE", lastMessageId=0)
    for _ in range(3):
        sender_frames = await sender.run_turn(
            session_id, embed_replies("go", PLANNING_STEP, {"count": 30, "paceMs": 2})
        )
        assert filter_run_frames(await subscriber.read_until_run_end()) == filter_run_frames(
            sender_frames
        )
    await observer.read_until_type("session_list_update", phase="COMPLETED")
    assert filter_run_frames(observer.frames) == []

    await subscriber.send_frame("unsubscribe", sessionId=session_id)
    await subscriber.drain_frames()
    await observer.run_turn(session_id, "from elsewhere")
    assert filter_run_frames(await subscriber.drain_frames() + await sender.drain_frames()) == []


async def test_reconnect_after_every_frame_delivers_each_exactly_once(user, subscriber_user):
    session_id = (await user.create_session())["id"]
    sender = await user.open_socket()
    execution_id = await sender.send_message(
        session_id, embed_replies("go", PLANNING_STEP, {"count": 25, "paceMs": 20})
    )
    await sender.read_until_type("user_message_saved")
    received_frames = []
    while not received_frames or received_frames[-1]["data"].get("phase") != "COMPLETED":
        socket = await subscriber_user.open_socket()
        after = {"executionId": execution_id, "seq": len(received_frames)}
        await socket.send_frame("subscribe", sessionId=session_id, after=after)
        received_frames += filter_run_frames(await socket.read_until(lambda frame: "seq" in frame))
        socket.abort_connection()
    await sender.read_until_run_end()
    assert received_frames == filter_run_frames(sender.frames)


async def test_cursor_replays_subsequent_runs(user):
    session_id = (await user.create_session())["id"]
    sender = await user.open_socket()
    await sender.run_turn(session_id, "one", eventId="one")
    await sender.run_turn(session_id, "two")
    _, frames = await resume_subscription(user, session_id, "one", 3)
    assert filter_run_frames(frames) == filter_run_frames(sender.frames)[3:]
    assert frames[-1]["data"]["resumed"] is True


async def test_invalid_or_pruned_cursor_triggers_history_reload(user, run_sql, database_url):
    session_id = (await user.create_session())["id"]
    await (await user.open_socket()).run_turn(session_id, "hello", eventId="run")

    async def get_resume_reply(execution_id, seq):
        _, frames = await resume_subscription(user, session_id, execution_id, seq)
        reply_frames = [
            f for f in frames if f["type"] not in ("session_tree_status", "session_list_update")
        ]
        return [(frame["type"], frame["data"].get("phase")) for frame in reply_frames]

    snapshot = ("session_snapshot", "COMPLETED")
    reload_reply = [("history_reload", "COMPLETED"), ("session_status", "COMPLETED"), snapshot]
    assert await get_resume_reply("never started", 0) == [("history_reload", None), snapshot]
    assert await get_resume_reply("run", 9999) == reload_reply
    await run_sql(
        "UPDATE run SET ended_at = now() - interval '1 hour' WHERE session = $1", session_id
    )
    async with open_pools(database_url):
        await event_log.PRUNE_BATCHES.fetch_rows()
    assert await run_sql("SELECT FROM log_batch WHERE session = $1", session_id) == []
    assert await get_resume_reply("run", 1) == reload_reply


async def test_late_subscriber_receives_only_pending_questions(user, subscriber_user):
    session_id = (await user.create_session())["id"]
    sender = await user.open_socket()
    options = [{"label": "yes", "description": ""}, {"label": "no", "description": ""}]
    calls = [
        build_tool_call(
            "ask_user_questions", questions=[{"question": q, "header": q, "options": options}]
        )
        for q in ("one", "two")
    ]
    await sender.send_message(session_id, embed_replies("ask", {"calls": calls}))
    first, second = [
        (await sender.read_until_type("ask_user_questions"))[-1]["data"] for _ in calls
    ]

    async def send_answer(socket, request, label):
        answers = [{"question": "?", "selectedLabels": [label]}]
        data = {"requestId": request["requestId"], "answers": answers}
        await socket.send_frame("ask_user_questions_result", sessionId=session_id, data=data)

    await send_answer(sender, first, "yes")
    await sender.read_until_type("ask_user_questions_cancelled")
    assert (await user.get(f"/sessions/{session_id}"))["pendingQuestionCount"] == 1
    late_subscriber = await subscriber_user.open_socket()
    await late_subscriber.send_frame("subscribe", sessionId=session_id)
    assert get_frame_data(await late_subscriber.drain_frames(), "ask_user_questions") == [second]
    await send_answer(late_subscriber, second, "the first answer")
    await send_answer(late_subscriber, second, "the second answer")
    await late_subscriber.read_until_run_end()
    results = [m["content"] for m in await user.fetch_history(session_id) if m["role"] == "TOOL"]
    assert ["the first answer" in result for result in results].count(True) == 1
    assert "the second answer" not in str(results)


LAPTOP_DEVICE = {"id": "laptop", "name": "Laptop", "platform": "linux"}


async def test_tool_request_is_redelivered_only_to_original_process(user, subscriber_user):
    session_id = (await user.create_session(executionMode="LOCAL", workspace="/w"))["id"]
    sender = await user.open_socket(processId="first", device=LAPTOP_DEVICE)
    other = await subscriber_user.open_socket(processId="second", device=LAPTOP_DEVICE)
    await other.send_frame("subscribe", sessionId=session_id)
    await other.read_until_type("session_snapshot")
    await sender.send_message(
        session_id, embed_replies("go", {"calls": [build_tool_call("shell", command="ls")]})
    )
    request = (await sender.read_until_type("tool_execute"))[-1]["data"]
    assert (request["needApproval"], request["workspace"]) == (True, "/w")
    await other.read_until_type("session_status", phase="WAITING_APPROVAL")
    sender.abort_connection()

    reconnected = await subscriber_user.open_socket(processId="first", device=LAPTOP_DEVICE)
    assert (await reconnected.read_until_type("tool_execute"))[-1]["data"] == request
    request_fields = {"sessionId": session_id, "requestId": request["requestId"]}
    await reconnected.send_frame("tool_approval", **request_fields)
    await other.read_until_type("session_status", phase="RUNNING")
    await reconnected.send_frame("tool_result", **request_fields, result='{"output": "a.txt"}')
    assert (
        "a.txt" in get_frame_data(await other.read_until_run_end(), "tool_call_result")[0]["result"]
    )
    assert get_frame_data(other.frames, "tool_execute") == []


async def test_approval_requested_while_disconnected_goes_to_target_device(user, model):
    session_id, gate = (
        (await user.create_session(executionMode="LOCAL", workspace="/w"))["id"],
        generate_marker(),
    )
    sender = await user.open_socket(device=LAPTOP_DEVICE)
    await sender.send_message(
        session_id,
        embed_replies("go", {"gate": gate, "calls": [build_tool_call("shell", command="ls")]}),
    )
    await asyncio.to_thread(model.wait_for_gate, gate)
    await sender.connection.close()
    model.release_gate(gate)

    async def get_waiting_session():
        session = await user.get(f"/sessions/{session_id}")
        return session["phase"] == "WAITING_APPROVAL" and session

    session = await wait_until(get_waiting_session)
    assert (session["pendingApprovalCount"], session["targetDeviceName"]) == (1, "Laptop")
    other_device, same_device = (
        await user.open_socket(device=LAPTOP_DEVICE | {"id": "x"}),
        await user.open_socket(device=LAPTOP_DEVICE),
    )
    for socket in other_device, same_device:
        await socket.send_frame("subscribe", sessionId=session_id)
    request_id = (await same_device.read_until_type("tool_execute"))[-1]["data"]["requestId"]
    await same_device.send_frame(
        "tool_error", sessionId=session_id, requestId=request_id, error="denied"
    )
    assert (await other_device.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"
    assert get_frame_data(other_device.frames, "tool_execute") == []
