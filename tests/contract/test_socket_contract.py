from itertools import groupby

import pytest
from websockets.exceptions import ConnectionClosed

from tests.support.api import ApiResponseError, get_frame_data, join_text_deltas


def get_frame_types(frames):
    """Return the types of the numbered frames, with consecutive duplicates collapsed."""
    return [
        frame_type for frame_type, _ in groupby(frame["type"] for frame in frames if "seq" in frame)
    ]


async def start_gated_run(context, title="main"):
    """Start a run that sends one delta and blocks at a gate. Return its socket and id."""
    socket = await context.user.open_socket()
    run_id = await socket.send_message(context.ids[title], "contract held")
    await socket.read_until_type("content_delta")
    return socket, run_id


async def test_invalid_token_closes_socket(context):
    with pytest.raises(ConnectionClosed) as exc_info:
        await context.user.open_socket(token="wrong")
    assert exc_info.value.rcvd.code == 1003


async def test_turn_emits_numbered_frames_and_is_idempotent(context):
    session_id = (await context.user.create_session())["id"]
    socket = await context.user.open_socket()
    frames = await socket.run_turn(session_id, "contract plain\nmore", eventId="mine")
    assert get_frame_types(frames) == [
        *("user_message_saved", "session_status", "context_window", "thinking_start"),
        *("thinking_end", "content_delta", "context_window", "messages_stored", "message_end"),
        "session_status",
    ]
    numbered = [frame for frame in frames if "seq" in frame]
    assert [frame["seq"] for frame in numbered] == list(range(1, len(numbered) + 1))
    assert {frame["data"]["executionId"] for frame in numbered} == {"mine"}
    assert join_text_deltas(frames) == "Hello there"
    stored = await context.user.get(f"/sessions/{session_id}")
    assert (
        stored.items() >= {"title": "contract plain", "phase": "COMPLETED", "unread": True}.items()
    )
    last = (await context.user.fetch_history(session_id))[-1]
    assert last["id"] == get_frame_data(frames, "messages_stored")[0]["lastMessageId"]
    assert last["content"] == "Hello there"

    repeat_frames = await socket.run_turn(session_id, "contract plain", eventId="mine")
    assert (
        get_frame_types(repeat_frames),
        len(get_frame_data(repeat_frames, "user_message_saved")),
    ) == (
        [],
        1,
    )
    assert len(await context.user.fetch_history(session_id)) == 2


async def test_idle_snapshot_has_todos_and_last_message_id(context):
    socket = await context.user.open_socket()
    await socket.send_frame("subscribe", sessionId=context.ids["main"])
    snapshot = (await socket.read_until_type("session_snapshot"))[-1]["data"]
    assert [todo["content"] for todo in snapshot["todos"]] == ["first", "second"]
    assert (
        snapshot["lastMessageId"]
        == (await context.user.fetch_history(context.ids["main"]))[-1]["id"]
    )
    assert "executionId" not in snapshot


async def test_late_subscriber_gets_partial_answer(context):
    _, run_id = await start_gated_run(context)
    late_socket = await context.user.open_socket()
    await late_socket.send_frame("subscribe", sessionId=context.ids["main"])
    snapshot, reset = (await late_socket.read_until_type("llm_stream_reset"))[-2:]
    assert (snapshot["data"]["phase"], snapshot["data"]["executionId"]) == ("RUNNING", run_id)
    assert ("seq" in snapshot, "seq" in reset) == (True, False)
    context.release_gate("held")
    assert join_text_deltas(await late_socket.read_until_run_end()) == "Before after"


async def test_cursor_replays_only_later_frames(context):
    first, run_id = await start_gated_run(context)
    seq = first.frames[-1]["seq"]
    context.release_gate("held")
    await first.read_until_run_end()
    second = await context.user.open_socket()
    await second.send_frame(
        "subscribe", sessionId=context.ids["main"], after={"executionId": run_id, "seq": seq}
    )
    frames = await second.read_until_type("session_snapshot", resumed=True)
    assert join_text_deltas(frames) == " after"
    await second.send_frame(
        "subscribe", sessionId=context.ids["main"], after={"executionId": "x", "seq": 0}
    )
    assert get_frame_data(await second.read_until_type("session_snapshot"), "history_reload") == [
        {"executionId": "x"}
    ]


async def test_unsubscribed_socket_gets_list_updates_but_no_deltas(context):
    unsubscribed_socket = await context.user.open_socket()
    await unsubscribed_socket.send_frame("subscribe", sessionId=context.ids["main"])
    await unsubscribed_socket.send_frame("unsubscribe", sessionId=context.ids["main"])
    await unsubscribed_socket.drain_frames()
    await (await context.user.open_socket()).run_turn(context.ids["main"], "contract plain")
    assert (
        get_frame_types(
            await unsubscribed_socket.read_until_type("session_list_update", phase="COMPLETED")
        )
        == []
    )


async def test_busy_session_rejects_writes_and_cancel_keeps_partial_answer(context):
    session_id = context.ids["leaf"]
    socket, run_id = await start_gated_run(context, "leaf")
    await socket.send_message(session_id, "contract plain")
    await socket.read_until_type("session_already_running", executionId=run_id)
    with pytest.raises(ApiResponseError, match="session_running"):
        await context.user.post(f"/sessions/{session_id}/promote-side-task")
    with pytest.raises(ApiResponseError, match="descendant_busy"):
        await context.user.delete(f"/sessions/{context.ids['main']}")
    await socket.send_frame("cancel", sessionId=session_id)
    await socket.read_until_type("session_status", phase="CANCELLED", executionId=run_id)
    last = (await context.user.fetch_history(session_id))[-1]
    assert (last["content"], last["metadata"]) == ("Before", '{"interrupted":true}')


async def test_failed_run_can_be_retried(context):
    socket = await context.user.open_socket()
    frames = await socket.run_turn(context.ids["main"], "contract fail")
    assert get_frame_types(frames)[-2:] == ["error", "session_status"]
    assert "no luck" in get_frame_data(frames, "error")[0]["message"]
    await socket.send_frame("retry_execution", sessionId=context.ids["main"])
    phases = [
        status["phase"]
        for status in get_frame_data(await socket.read_until_run_end(), "session_status")
    ]
    assert phases == ["RESUMING", "RUNNING", "FAILED"]


async def test_rejected_message_ends_with_failed_status(context):
    socket = await context.user.open_socket()
    error, status = await socket.run_turn(987654321, "hello", eventId="lost")
    assert (error["data"]["reason"], error["data"]["executionId"]) == ("session_not_found", "lost")
    assert status["data"] == {"phase": "FAILED", "executionId": "lost"}


async def test_invalid_field_error_carries_request_id(context):
    socket, session_id = await context.user.open_socket(), context.ids["main"]
    error, status = await socket.run_turn(session_id, "hello", eventId="bad", modelId=0)
    assert error["data"]["reason"] == "invalid_parameter"
    assert status["data"] == {"phase": "FAILED", "executionId": "bad"}
    data = {"content": 1, "clientRequestId": "mine"}
    await socket.send_frame("create_side_session", sessionId=session_id, data=data)
    await socket.read_until_type("error", code="side_session_rejected", clientRequestId="mine")


async def test_tool_call_emits_frames_and_stores_messages(context):
    frames = await (await context.user.open_socket()).run_turn(
        context.ids["100% done"], "contract plan"
    )
    frame_types = ["tool_call_start", "tool_call_result", "messages_stored", "content_delta"]
    assert [frame_type for frame_type in get_frame_types(frames) if frame_type in frame_types] == [
        *frame_types,
        "messages_stored",
    ]
    assert [todo["content"] for todo in get_frame_data(frames, "todo_updated")[-1]["todos"]] == [
        "planned"
    ]
    roles = [item["role"] for item in await context.user.fetch_history(context.ids["100% done"])]
    assert roles == ["USER", "ASSISTANT", "TOOL", "ASSISTANT"]


@pytest.mark.parametrize(("mode", "inherited_count"), [("fork", 6), ("none", 0)])
async def test_side_task_inherits_history_by_context_mode(context, mode, inherited_count):
    socket = await context.user.open_socket()
    side_task_id = await socket.create_side_task(
        context.ids["main"], "contract plain", contextMode=mode
    )
    assert join_text_deltas(await socket.read_until_run_end(side_task_id)) == "Hello there"
    history = await context.user.fetch_history(side_task_id)
    assert [item.get("inherited", False) for item in history] == [True] * inherited_count + [
        False
    ] * 2
    assert len(await context.user.fetch_history(context.ids["main"])) == 6
    await socket.send_frame("subscribe", sessionId=side_task_id)
    await socket.read_until_type("session_snapshot")
    created = await context.user.post(f"/sessions/{side_task_id}/promote-side-task")
    await socket.read_until_type("session_promoted", newSessionId=created["id"])
