"""Large frames, immediate disconnects and stalled_client readers."""

import asyncio

from mao_protocol import limits
from mao_server.stream import connection
from tests.support.api import get_frame_data, wait_until
from tests.support.model import build_tool_call, embed_replies, generate_marker


async def test_frames_larger_than_outbox_do_not_close_reading_socket(user):
    session = await user.create_session(executionMode="LOCAL", workspace="/ws")
    socket = await user.open_socket()
    await socket.send_message(
        session["id"],
        embed_replies("read", {"calls": [build_tool_call("read_file", path="a")] * 2}),
    )
    requests = [(await socket.read_until_type("tool_execute"))[-1]["data"] for _ in range(2)]
    for request in requests:
        result = "x" * (connection.MAX_OUTBOX_CHARS + limits.MIB)
        await socket.send_frame(
            "tool_result", sessionId=session["id"], requestId=request["requestId"], result=result
        )
    frames = await socket.read_until_run_end()
    assert len(get_frame_data(frames, "tool_call_result")) == 2
    assert frames[-1]["data"]["phase"] == "COMPLETED"


async def test_commands_sent_before_close_are_executed(user):
    session_id = (await user.create_session())["id"]
    socket = await user.open_socket()
    side_task_ids = [
        await socket.create_side_task(
            session_id, embed_replies("wait", {"gate": generate_marker()})
        )
        for _ in range(8)
    ]
    for side_task_id in side_task_ids:
        await socket.send_frame("subscribe", sessionId=side_task_id)
        await socket.send_frame("cancel_side_task", sideSessionId=side_task_id)
    await socket.connection.close()

    async def is_every_task_cancelled():
        side_tasks = await user.get(f"/sessions/{session_id}/side-tasks")
        return all(side_task["phase"] == "CANCELLED" for side_task in side_tasks)

    await wait_until(is_every_task_cancelled)


async def test_stalled_socket_is_closed_during_replay(monkeypatch):
    monkeypatch.setattr(connection, "IDLE_TIMEOUT_SECONDS", 0)
    stalled_client = connection.ClientConnection(1, 1, "process", None, False, has_url_token=False)
    stalled_client.send_frame("a replay", is_replay=True)
    async with asyncio.timeout(60):
        await stalled_client.wait_until_drained()
    assert stalled_client.close_status.result() == connection.CloseStatus.OVERFLOW
