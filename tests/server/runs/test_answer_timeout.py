"""An approval or question times out only while no client is connected."""

import sys

from tests.support.model import build_tool_call, embed_replies

SERVER_SCRIPT = f"""#!{sys.executable}
from mao_server.__main__ import main
from mao_server.runs import client_requests
client_requests.ANSWER_TIMEOUT_SECONDS = 5
main()
"""
DEVICE = {"id": "desk", "name": "desk"}
QUESTION = {"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}


async def start_call(user, call, **auth):
    session = await user.create_session(
        executionMode="LOCAL", workspace="/ws", targetDeviceId=DEVICE["id"]
    )
    socket = await user.open_socket(device=DEVICE, **auth)
    await socket.send_message(session["id"], embed_replies("go", {"calls": [call]}))
    return socket, session["id"]


async def start_approval(user, process_id):
    call = build_tool_call("shell", command="true")
    socket, session_id = await start_call(user, call, processId=process_id)
    request = (await socket.read_until_type("tool_execute"))[-1]["data"]
    await socket.send_frame("tool_deferred", sessionId=session_id, requestId=request["requestId"])
    await socket.drain_frames()
    return socket, session_id


async def test_requests_of_connected_clients_outlast_the_timeout(
    fresh_database, start_server, user_factory, tmp_path
):
    (program := tmp_path / "server").write_text(SERVER_SCRIPT)
    program.chmod(0o700)
    user = user_factory(start_server(fresh_database, program=program))
    question_call = build_tool_call("ask_user_questions", questions=[QUESTION])
    question_socket, question_id = await start_call(user, question_call)
    await question_socket.read_until_type("ask_user_questions")
    _, approval_id = await start_approval(user, "connected")

    closed_socket, abandoned_id = await start_approval(user, "closed")
    closed_socket.abort_connection()
    watcher = await user.open_socket()
    await watcher.send_frame("subscribe", sessionId=abandoned_id)
    await watcher.read_until_type("error", reason="tool_unanswered")
    assert (await user.get(f"/sessions/{approval_id}"))["pendingApprovalCount"] == 1
    assert (await user.get(f"/sessions/{question_id}"))["pendingQuestionCount"] == 1
