"""A second node is killed, suspended or terminated, while the shared server keeps running."""

import asyncio
import json
import signal

import asyncpg
import pytest

from mao_protocol.step import NO_OUTCOME_RESULT
from tests.support.api import get_frame_data, join_text_deltas, wait_until
from tests.support.model import build_counted_text, build_tool_call, embed_replies, generate_marker

LOCAL_SETTINGS = {"executionMode": "LOCAL", "workspace": "/ws", "permissionLevel": "READ_WRITE"}
QUESTION = {"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}


def build_gated_prompt(gate):
    return embed_replies(gate, {"count": 6, "gate": gate, "gateAfter": 3})


async def wait_for_phase(user, session_id, phase):
    async def get_session_in_phase():
        session = await user.get(f"/sessions/{session_id}")
        return session["phase"] == phase and session

    return await wait_until(get_session_in_phase)


async def wait_until_logged(user, session_id, event_type):
    """Wait until a frame of `event_type` is committed, and return the subscribed socket."""
    subscriber = await user.open_socket(local=False)
    await subscriber.send_frame("subscribe", sessionId=session_id)
    await subscriber.read_until_type(event_type)
    return subscriber


async def retry_run(user, session_id):
    socket = await user.open_socket()
    await socket.send_frame("retry_execution", sessionId=session_id)
    frames = await socket.read_until_run_end(session_id)
    assert frames[-1]["data"]["phase"] == "COMPLETED", frames
    return join_text_deltas(frames)


@pytest.fixture
async def resume_blocker(database_url):
    """Blocks the RESUMING to RUNNING transition until the returned callback is awaited."""
    connection = await asyncpg.connect(database_url)

    async def block_transition(session_id):
        await connection.execute(f"""
            SELECT pg_advisory_lock(-{session_id});
            CREATE FUNCTION stall() RETURNS trigger LANGUAGE plpgsql
                AS 'BEGIN PERFORM pg_advisory_xact_lock(-NEW.id); RETURN NEW; END';
            CREATE TRIGGER stall BEFORE UPDATE ON session FOR EACH ROW
                WHEN (NEW.id = {session_id} AND OLD.phase = 'RESUMING' AND NEW.phase = 'RUNNING')
                EXECUTE FUNCTION stall()
        """)
        return lambda: connection.execute("SELECT pg_advisory_unlock_all()")

    yield block_transition
    await connection.execute("SELECT pg_advisory_unlock_all()")
    await connection.execute("DROP FUNCTION IF EXISTS stall CASCADE")
    await connection.close()


async def start_runs_in_every_phase(user, node_user, resume_blocker, gate):
    """Start side tasks through `node_user`. Return their ids and a callback to unblock RESUMING."""
    parent_id = (await user.create_session(**LOCAL_SETTINGS))["id"]
    tool_calls = [build_tool_call("read_file", path=name) for name in "abc"]
    session_ids = {}
    for name, text, event_type in (
        ("streaming", build_gated_prompt(gate), "content_delta"),
        ("cancelling", build_gated_prompt(gate), "content_delta"),
        (
            "approval",
            embed_replies(gate, {"calls": [build_tool_call("shell", command="make")]}),
            "tool_call_start",
        ),
        (
            "question",
            embed_replies(
                gate, {"calls": [build_tool_call("ask_user_questions", questions=[QUESTION])]}
            ),
            "ask_user_questions",
        ),
        ("tools", embed_replies(gate, {"calls": tool_calls}), "tool_call_start"),
    ):
        socket = await node_user.open_socket()
        session_ids[name] = await socket.create_side_task(parent_id, text)
        await wait_until_logged(user, session_ids[name], event_type)
    request = (await socket.read_until_type("tool_execute"))[-1]["data"]
    assert request["arguments"] == '{"path":"a"}'
    await socket.send_frame(
        "tool_result", sessionId=session_ids["tools"], requestId=request["requestId"], result="{}"
    )
    await wait_until_logged(user, session_ids["tools"], "tool_call_result")
    await wait_for_phase(user, session_ids["approval"], "WAITING_APPROVAL")

    session_ids["resuming"] = await socket.create_side_task(
        parent_id, embed_replies(gate, {"text": "ok", "status": 400, "times": 1})
    )
    await socket.read_until_run_end(session_ids["resuming"])
    unblock_resume = await resume_blocker(session_ids["resuming"])
    await socket.send_frame("retry_execution", sessionId=session_ids["resuming"])
    await socket.read_until_type("session_status", phase="RESUMING")
    return session_ids, unblock_resume


async def test_runs_are_reaped_after_sigkill_in_every_busy_phase(
    user, model, database_url, start_server, resume_blocker
):
    node, gate = start_server(database_url), generate_marker()
    session_ids, unblock_resume = await start_runs_in_every_phase(
        user, user.with_server(node), resume_blocker, gate
    )
    subscriber = await wait_until_logged(user, session_ids["streaming"], "content_delta")
    node.process.send_signal(
        signal.SIGSTOP
    )  # otherwise the cancellation would complete immediately
    await subscriber.send_frame("cancel", sessionId=session_ids["cancelling"])
    await wait_for_phase(user, session_ids["cancelling"], "CANCELLING")
    node.kill()
    await unblock_resume()
    request_count = len(model.get_requests(gate))

    assert (
        get_frame_data(await subscriber.read_until_run_end(), "error")[0]["reason"] == "server_lost"
    )
    for session_id in session_ids.values():
        session = await wait_for_phase(user, session_id, "FAILED")
        assert session["pendingApprovalCount"] == session["pendingQuestionCount"] == 0
    stored_contents = {
        name: [m["content"] for m in (await user.fetch_history(i))[1:]]
        for name, i in session_ids.items()
    }
    assert stored_contents == {
        "streaming": [build_counted_text(3)],
        "cancelling": [build_counted_text(3)],
        "approval": ["", NO_OUTCOME_RESULT],
        "question": ["", NO_OUTCOME_RESULT],
        "tools": ["", "{}", NO_OUTCOME_RESULT, NO_OUTCOME_RESULT],
        "resuming": [],
    }
    assert len(model.get_requests(gate)) == request_count  # no run is retried automatically

    model.release_gate(gate)
    assert await retry_run(user, session_ids["streaming"]) == build_counted_text(6)
    assert await retry_run(user, session_ids["tools"]) == "Done."
    assert await retry_run(user, session_ids["resuming"]) == "ok"
    socket = await user.open_socket()
    for session_id in session_ids.values():
        promoted = await user.post(f"/sessions/{session_id}/promote-side-task")
        assert (
            join_text_deltas(
                await socket.run_turn(promoted["id"], embed_replies("next", {"text": "ok"}))
            )
            == "ok"
        )
    assert not get_frame_data(socket.frames, "tool_execute")


async def test_suspended_node_cannot_write_after_lease_expires(
    user, model, database_url, start_server
):
    node, gate = start_server(database_url), generate_marker()
    session_id = (await user.create_session())["id"]
    stale_socket = await user.with_server(node).open_socket()
    create_call = build_tool_call("task_create", items=[{"content": "stale"}])
    reply = {"count": 6, "calls": [create_call], "gate": gate, "gateAfter": 3}
    await stale_socket.send_message(session_id, embed_replies("go", reply))
    subscriber = await wait_until_logged(user, session_id, "content_delta")
    node.process.send_signal(signal.SIGSTOP)
    model.release_gate(gate)  # the rest of the answer is buffered in the suspended node's socket
    await subscriber.read_until_type("session_status", phase="FAILED")
    await subscriber.run_turn(session_id, embed_replies("next", {"text": "newer"}))
    history_before = await user.fetch_history(session_id)

    node.process.send_signal(signal.SIGCONT)
    assert await stale_socket.wait_for_close_code() == 1012
    assert "COMPLETED" not in [
        status["phase"] for status in get_frame_data(stale_socket.frames, "session_status")
    ]
    assert await user.with_server(node).fetch_history(session_id) == history_before
    assert [message["content"] for message in history_before[1::2]] == [
        build_counted_text(3),
        "newer",
    ]
    assert await user.get(f"/sessions/{session_id}/todos") == []
    assert (await user.get(f"/sessions/{session_id}"))["phase"] == "COMPLETED"
    resumed_socket = await user.with_server(node).open_socket()
    assert (
        join_text_deltas(
            await resumed_socket.run_turn(session_id, embed_replies("again", {"text": "ok"}))
        )
        == "ok"
    )


async def test_sigterm_drains_runs_while_clients_reconnect(user, model, database_url, start_server):
    node = start_server(database_url, "--drain-seconds", 3)
    fast_id, slow_id, tool_id = [
        (await user.create_session(**LOCAL_SETTINGS))["id"] for _ in range(3)
    ]
    gates = {fast_id: generate_marker(), slow_id: generate_marker()}
    old_socket, execution_ids = await user.with_server(node).open_socket(processId="one"), {}
    for session_id, gate in gates.items():
        execution_ids[session_id] = await old_socket.send_message(
            session_id, build_gated_prompt(gate)
        )
        await old_socket.read_until_type("content_delta")
    execution_ids[tool_id] = await old_socket.send_message(
        tool_id, embed_replies("go", {"calls": [build_tool_call("read_file", path="a")]})
    )
    request = (await old_socket.read_until_type("tool_execute"))[-1]["data"]
    new_socket = await user.open_socket(processId="one")

    node.process.terminate()
    assert await old_socket.wait_for_close_code() == 1012
    model.release_gate(gates[fast_id])
    await new_socket.send_frame(
        "tool_result", sessionId=tool_id, requestId=request["requestId"], result="{}"
    )
    outcomes = {}
    for session_id, execution_id in execution_ids.items():
        received_frames = [
            f for f in old_socket.frames if "seq" in f and f["sessionId"] == session_id
        ]
        cursor = {"executionId": execution_id, "seq": received_frames[-1]["seq"]}
        await new_socket.send_frame("subscribe", sessionId=session_id, after=cursor)
        received_frames += [
            frame for frame in await new_socket.read_until_run_end(session_id) if "seq" in frame
        ]
        assert [frame["seq"] for frame in received_frames] == list(
            range(1, len(received_frames) + 1)
        )
        outcomes[session_id] = (
            received_frames[-1]["data"]["phase"],
            join_text_deltas(received_frames),
        )
    assert outcomes == {
        fast_id: ("COMPLETED", build_counted_text(6)),
        slow_id: ("FAILED", build_counted_text(3)),
        tool_id: ("COMPLETED", "Done."),
    }
    assert await asyncio.to_thread(node.process.wait) in (0, -signal.SIGTERM)
    partial = (await user.fetch_history(slow_id))[-1]
    assert (partial["content"], json.loads(partial["metadata"])) == (
        build_counted_text(3),
        {"interrupted": True},
    )
    model.release_gate(gates[slow_id])
    assert await retry_run(user, slow_id) == build_counted_text(6)


async def test_stalled_socket_is_closed_without_delaying_other_clients(user, model):
    session_id, marker, turn_count = (await user.create_session())["id"], generate_marker(), 12
    model.add_rule(marker, {"reasoning": ["x" * 2**18] * 8, "text": "ok"})
    stalled_socket, sender = await user.open_socket(), await user.open_socket()
    await stalled_socket.send_frame("subscribe", sessionId=session_id)
    await stalled_socket.read_until_type("session_snapshot")
    stalled_socket.connection.transport.pause_reading()
    for _ in range(turn_count):
        assert join_text_deltas(await sender.run_turn(session_id, marker)) == "ok"

    stalled_socket.connection.transport.resume_reading()
    assert await stalled_socket.wait_for_close_code() in (
        1013,
        None,
    )  # None if sending the close frame timed out
    assert (
        len(join_text_deltas(stalled_socket.frames)) < len("ok") * turn_count / 2
    )  # later frames were not buffered
    last_frame = next(frame for frame in reversed(stalled_socket.frames) if "seq" in frame)
    new_socket = await user.open_socket()
    cursor = {"executionId": last_frame["data"]["executionId"], "seq": last_frame["seq"]}
    await new_socket.send_frame("subscribe", sessionId=session_id, after=cursor)
    frames = stalled_socket.frames + await new_socket.read_until_type("session_snapshot")
    assert [f for f in frames if "seq" in f] == [f for f in sender.frames if "seq" in f]
