"""Runs on one server, from `send_message` to the stored answer."""

import asyncio
import json

import pytest

from tests.support.api import get_frame_data, join_text_deltas
from tests.support.model import build_counted_text, build_tool_call, embed_replies, generate_marker


async def test_turn_is_streamed_numbered_and_stored(user):
    session = await user.create_session()
    socket = await user.open_socket()
    message = embed_replies("Plan the trip", {"reasoning": "hmm", "count": 20, "promptTokens": 70})
    frames = await socket.run_turn(session["id"], message, eventId="first")

    run_frames = [frame for frame in frames if "seq" in frame]
    assert [frame["seq"] for frame in run_frames] == list(range(1, len(run_frames) + 1))
    assert {frame["data"]["executionId"] for frame in run_frames} == {"first"}
    assert [frame["type"] for frame in run_frames[:2]] == ["user_message_saved", "session_status"]
    assert run_frames[-1]["data"].pop("usage")["callCount"] == 1
    assert run_frames[-1]["data"] == {"phase": "COMPLETED", "unread": True, "executionId": "first"}
    assert join_text_deltas(frames) == build_counted_text(20)

    question, answer = await user.fetch_history(session["id"])
    assert question["content"] == message
    assert (answer["content"], answer["thinkingContent"]) == (build_counted_text(20), "hmm")
    updated_session = await user.get(f"/sessions/{session['id']}")
    assert (updated_session["title"], updated_session["phase"], updated_session["unread"]) == (
        "Plan the trip",
        "COMPLETED",
        True,
    )
    assert updated_session["contextTokens"] >= 70
    assert get_frame_data(frames, "session_title_updated")[0]["title"] == "Plan the trip"


async def test_cancel_keeps_partial_answer_and_retry_omits_it(user, model):
    session_id, gate = (await user.create_session())["id"], generate_marker()
    socket = await user.open_socket()
    await socket.send_message(
        session_id, embed_replies(gate, {"count": 6, "gate": gate, "gateAfter": 3})
    )
    await socket.read_until(lambda _: join_text_deltas(socket.frames) == build_counted_text(3))
    await socket.send_frame("cancel", sessionId=session_id)
    assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "CANCELLED"
    partial = (await user.fetch_history(session_id))[-1]
    assert (partial["content"], json.loads(partial["metadata"])) == (
        build_counted_text(3),
        {"interrupted": True},
    )

    model.release_gate(gate)
    await socket.send_frame("retry_execution", sessionId=session_id)
    frames = await socket.read_until_run_end()
    phases = [status["phase"] for status in get_frame_data(frames, "session_status")]
    assert phases == ["RESUMING", "RUNNING", "COMPLETED"]
    assert (await user.fetch_contents(session_id))[1:] == [
        build_counted_text(3),
        build_counted_text(6),
    ]
    first, second = model.get_requests(gate)
    assert second["messages"] == first["messages"]

    await socket.send_frame("retry_execution", sessionId=session_id)
    assert (
        get_frame_data(await socket.read_until_run_end(), "error")[0]["reason"]
        == "nothing_to_retry"
    )


async def test_failed_run_reports_cause_and_keeps_message(user):
    session_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    frames = await socket.run_turn(
        session_id, embed_replies("go", {"status": 400, "error": "no such model"})
    )
    assert "no such model" in get_frame_data(frames, "error")[0]["message"]
    session = await user.get(f"/sessions/{session_id}")
    assert session["phase"] == "FAILED"
    assert "no such model" in session["runtimeStatus"]["executionError"]
    assert session["runtimeStatus"]["reason"] == "model_error"
    assert [message["role"] for message in await user.fetch_history(session_id)] == ["USER"]


async def test_out_of_range_token_count_does_not_fail_run(user):
    reply = {"text": "ok", "promptTokens": 2**40}
    frames = await (await user.open_socket()).run_turn(
        (await user.create_session())["id"], embed_replies("hi", reply)
    )
    assert frames[-1]["data"]["phase"] == "COMPLETED"


async def test_history_loaded_in_batches_is_sent_completely(user, model):
    marker = generate_marker()
    messages = [{"role": ("USER", "ASSISTANT")[n % 2], "content": str(n)} for n in range(5002)]
    session = await user.import_session(messages=messages)
    await (await user.open_socket()).run_turn(session["id"], marker)
    [request] = model.get_requests(marker)
    assert [m["content"] for m in request["messages"][1:-1]] == [m["content"] for m in messages]


async def test_duplicate_event_id_is_acknowledged_without_new_run(user, model):
    session_id, marker = (await user.create_session())["id"], generate_marker()
    socket = await user.open_socket()
    first = await socket.run_turn(session_id, marker, eventId="same")
    repeated_frames = await socket.run_turn(session_id, marker, eventId="same")
    [saved], [repeated_saved] = (
        get_frame_data(frames, "user_message_saved") for frames in (first, repeated_frames)
    )
    assert repeated_saved["messageId"] == saved["messageId"]
    assert repeated_frames[-1]["data"]["phase"] == "COMPLETED"
    assert len(model.get_requests(marker)) == 1
    assert len(await user.fetch_history(session_id)) == 2


async def test_concurrent_sends_start_one_run(user, model):
    session_id, gate = (await user.create_session())["id"], generate_marker()
    sockets = [await user.open_socket() for _ in range(8)]
    await asyncio.gather(
        *(s.send_message(session_id, embed_replies("go", {"gate": gate})) for s in sockets)
    )
    frames = [frame for socket in sockets for frame in await socket.drain_frames()]
    model.release_gate(gate)
    [saved] = get_frame_data(frames, "user_message_saved")
    active_execution_ids = [
        busy["executionId"] for busy in get_frame_data(frames, "session_already_running")
    ]
    assert active_execution_ids == [saved["executionId"]] * 7


@pytest.mark.parametrize(
    "event_type",
    [
        *("user_message_saved", "thinking_start", "tool_call_start", "subagent_session_created"),
        *("tool_call_result", "messages_stored", "message_end"),
    ],
)
async def test_cancel_after_any_event_ends_run_once(user, run_sql, event_type):
    session_id, socket = (await user.create_session())["id"], await user.open_socket()
    calls = [
        build_tool_call("spawn_subagent", agent_type="coder", task="help"),
        build_tool_call("task_list"),
    ]
    await socket.send_message(session_id, embed_replies("go", {"calls": calls}))
    await socket.read_until_type(event_type)
    await socket.send_frame("cancel", sessionId=session_id)
    phase = (await socket.read_until_run_end(session_id))[-1]["data"]["phase"]
    sequence_numbers = [frame["seq"] for frame in socket.frames if "seq" in frame]
    assert sequence_numbers == list(range(1, len(sequence_numbers) + 1))
    assert (await user.get(f"/sessions/{session_id}"))["phase"] == phase != "FAILED"
    assert await run_sql("SELECT FROM run WHERE owner = $1 AND ended_at IS NULL", user.id) == []
    assert (await socket.run_turn(session_id, "next"))[-1]["data"]["phase"] == "COMPLETED"


async def test_cancel_with_other_execution_id_is_ignored(user, model):
    session_id, gate = (await user.create_session())["id"], generate_marker()
    socket = await user.open_socket()
    await socket.send_message(session_id, embed_replies("go", {"gate": gate, "text": "done"}))
    await socket.send_frame("cancel", sessionId=session_id, executionId="an earlier one")
    await socket.drain_frames()
    model.release_gate(gate)
    assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"


@pytest.mark.parametrize(
    ("settings", "data", "reason"),
    [
        ({}, {"content": " \n"}, "missing_parameter"),
        ({}, {"modelId": 999_999}, "model_not_found"),
        ({"executionMode": "LOCAL", "targetDeviceId": "laptop"}, {}, "other_device"),
    ],
)
async def test_rejected_send_reports_failure_and_changes_nothing(user, settings, data, reason):
    session = await user.create_session(**settings)
    socket = await user.open_socket(
        device={"id": "desktop", "name": "Desktop", "platform": "linux"}
    )
    error, status_frame = await socket.run_turn(session["id"], "hello", eventId="mine", **data)
    assert (error["data"]["reason"], error["data"]["executionId"]) == (reason, "mine")
    assert status_frame["data"] == {"phase": "FAILED", "executionId": "mine"}
    assert await user.get(f"/sessions/{session['id']}") == session
    assert await user.fetch_history(session["id"]) == []


async def test_todos_persist_across_turns(user):
    session_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    create_call = build_tool_call("task_create", items=[{"content": "pack"}, {"content": "go"}])
    invalid_call = build_tool_call("task_update", items=[{"id": 9, "status": "completed"}])
    frames = await socket.run_turn(
        session_id, embed_replies("plan", {"calls": [create_call, invalid_call]}, {"text": "ok"})
    )
    assert [r["status"] for r in get_frame_data(frames, "tool_call_result")].count("error") == 1
    await socket.run_turn(session_id, "thanks")
    todos = await user.get(f"/sessions/{session_id}/todos")
    assert [todo["content"] for todo in todos] == ["pack", "go"]
    assert get_frame_data(frames, "todo_updated")[-1]["todos"] == todos


async def test_subagent_returns_answer_and_is_cancelled_with_parent(user, model):
    session_id, gate = (await user.create_session())["id"], generate_marker()
    socket = await user.open_socket()

    def build_subagent_prompt(reply):
        task = embed_replies("look", reply)
        return embed_replies(
            "ask",
            {"calls": [build_tool_call("spawn_subagent", agent_type="researcher", task=task)]},
        )

    frames = await socket.run_turn(session_id, build_subagent_prompt({"text": "forty-two"}))
    assert (
        json.loads(get_frame_data(frames, "tool_call_result")[0]["result"])["result"] == "forty-two"
    )

    await socket.send_message(session_id, build_subagent_prompt({"gate": gate}))
    await asyncio.to_thread(model.wait_for_gate, gate)
    await socket.send_frame("cancel", sessionId=session_id)
    await socket.read_until_run_end(session_id)
    children = await user.get(f"/sessions/{session_id}/subagents")
    assert [child["phase"] for child in children] == ["CANCELLED", "COMPLETED"]
    assert [session["id"] for session in await user.get("/sessions")] == [session_id]


async def test_subagent_approval_is_counted_once_in_its_parent(user):
    device = {"id": "desk", "name": "desk"}
    session = await user.create_session(
        executionMode="LOCAL", workspace="/ws", targetDeviceId="desk"
    )
    socket = await user.open_socket(device=device, processId="first")
    task = embed_replies("look", {"calls": [build_tool_call("shell", command="make")]})
    call = build_tool_call("spawn_subagent", agent_type="coder", task=task)
    await socket.send_message(session["id"], embed_replies("ask", {"calls": [call]}))
    await socket.read_until_type("tool_execute", needApproval=True)

    rows = [*await user.get("/sessions"), *(await user.get("/sessions/inbox"))["items"]]
    assert [(row["id"], row["pendingApprovalCount"]) for row in rows] == [(session["id"], 1)] * 2
    await socket.send_frame("cancel", sessionId=session["id"])
    await socket.read_until_run_end(session["id"])


async def test_removed_model_falls_back_to_default(user, model, run_sql):
    name = generate_marker("model")
    [(model_id,)] = await run_sql(
        "INSERT INTO model (name, vendor_id, base_url, context_window)"
        " VALUES ($1, $1, $2, 9000) RETURNING id",
        name,
        model.url,
    )
    session_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    await socket.run_turn(session_id, name, modelId=model_id)
    await socket.run_turn(session_id, "the choice holds")
    await run_sql("UPDATE model SET removed = true WHERE id = $1", model_id)
    await socket.run_turn(session_id, "and then it is gone")
    assert [request["model"] for request in model.get_requests(name)] == [name, name, "scripted"]
    session = await user.get(f"/sessions/{session_id}")
    assert (session["modelName"], session["modelRemoved"]) == ("scripted", True)
