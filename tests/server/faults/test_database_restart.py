import asyncio

import asyncpg
import pytest

from mao_server import cluster
from tests.support.api import ApiResponseError, get_frame_data, join_text_deltas, wait_until
from tests.support.model import build_counted_text, build_tool_call, embed_replies, generate_marker
from tests.support.server import fetch_rows, prepare_database


@pytest.fixture
def dedicated_cluster(tmp_path, model):
    directory = tmp_path / "data"
    try:
        prepare_database(url := cluster.ensure_cluster(directory), model.url)
        yield directory, url
    finally:
        cluster.stop_cluster(directory)


async def test_runs_and_sockets_survive_database_restart(
    dedicated_cluster, start_server, user_factory, model
):
    directory, url = dedicated_cluster
    user, gate = user_factory(start_server(url)), generate_marker()
    session_id, idle_id = [(await user.create_session())["id"] for _ in range(2)]
    sender, other_socket = await user.open_socket(), await user.open_socket()
    await sender.send_message(
        session_id, embed_replies(gate, {"count": 6, "gate": gate, "gateAfter": 3})
    )
    await sender.read_until_type("content_delta")

    await asyncio.to_thread(cluster.stop_cluster, directory)
    model.release_gate(gate)
    await sender.read_until_type(
        "content_delta"
    )  # streaming continues; the final commit is retried
    with pytest.raises(ApiResponseError) as exc_info:
        await user.get("/sessions")
    assert (exc_info.value.status, exc_info.value.reason) == (503, "database_unavailable")
    frames = await other_socket.run_turn(idle_id, "during", eventId="again")
    assert get_frame_data(frames, "error")[0]["reason"] == "database_unavailable"
    assert not get_frame_data(frames, "user_message_saved")
    assert not get_frame_data(await sender.drain_frames(), "messages_stored")

    await asyncio.to_thread(cluster.ensure_cluster, directory)
    assert (await sender.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"
    assert (
        join_text_deltas(sender.frames)
        == (await user.fetch_history(session_id))[-1]["content"]
        == build_counted_text(6)
    )
    assert (await other_socket.run_turn(idle_id, "during", eventId="again"))[-1]["data"][
        "phase"
    ] == "COMPLETED"
    assert len(await user.fetch_history(idle_id)) == 2
    assert len(model.get_requests(gate)) == 1


async def test_run_waits_while_database_rejects_connections(
    cluster_url, fresh_database, start_server, user_factory, model
):
    user, gate = user_factory(start_server(fresh_database)), generate_marker()
    session_id, socket = (await user.create_session())["id"], await user.open_socket()
    await socket.send_message(
        session_id, embed_replies(gate, {"count": 6, "gate": gate, "gateAfter": 3})
    )
    await socket.read_until_type("content_delta")
    [(name,)] = await fetch_rows(fresh_database, "SELECT current_database()")
    await fetch_rows(cluster_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
    terminate_query = (
        "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE datname = $1"
    )
    await fetch_rows(cluster_url, terminate_query, name)
    model.release_gate(gate)
    await socket.read_until_type("content_delta")
    with pytest.raises(ApiResponseError, match="database_unavailable"):
        await user.get("/sessions")
    await fetch_rows(cluster_url, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
    assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"
    assert (
        join_text_deltas(socket.frames)
        == (await user.fetch_history(session_id))[-1]["content"]
        == build_counted_text(6)
    )


async def test_tool_result_sent_during_restart_reaches_run(
    dedicated_cluster, start_server, user_factory
):
    directory, url = dedicated_cluster
    user = user_factory(start_server(url))
    session_id = (await user.create_session(executionMode="LOCAL", workspace="/ws"))["id"]
    socket = await user.open_socket()
    await socket.send_message(
        session_id, embed_replies("go", {"calls": [build_tool_call("read_file", path="a")]})
    )
    request = (await socket.read_until_type("tool_execute"))[-1]["data"]
    result = {"sessionId": session_id, "requestId": request["requestId"], "result": '{"a":1}'}

    await asyncio.to_thread(cluster.stop_cluster, directory)
    await socket.send_frame("tool_result", **result)
    await asyncio.to_thread(cluster.ensure_cluster, directory)
    # The server may keep the result or resend the request, but must not hang.
    frames = await socket.read_until(lambda f: f["type"] in ("tool_execute", "tool_call_result"))
    if frames[-1]["type"] == "tool_execute":
        await socket.send_frame("tool_result", **result)
    await socket.read_until_type("session_status", phase="COMPLETED")
    assert (await user.fetch_history(session_id))[2]["content"] == '{"a":1}'


async def test_connection_loss_before_writing_tool_does_not_fail_run(
    fresh_database, start_server, user_factory, model
):
    user, gate = user_factory(start_server(fresh_database)), generate_marker()
    session_id = (await user.create_session(executionMode="LOCAL", workspace="/ws"))["id"]
    socket, call = await user.open_socket(), build_tool_call("write_file", path="a", content="b")
    await socket.send_message(session_id, embed_replies("go", {"calls": [call], "gate": gate}))
    await asyncio.to_thread(model.wait_for_gate, gate)

    # The lock blocks the query for the round id, whose connection is then terminated.
    terminate_query = """SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity
        WHERE datname = current_database() AND wait_event_type = 'Lock'
            AND query LIKE '%SELECT created_at FROM message%'"""
    connection = await asyncpg.connect(fresh_database)
    try:
        await connection.execute("BEGIN; LOCK TABLE message")
        model.release_gate(gate)
        await wait_until(lambda: fetch_rows(fresh_database, terminate_query))
    finally:
        await connection.close()

    frame = (await socket.read_until(lambda f: f["type"] in ("tool_execute", "error")))[-1]
    assert frame["type"] == "tool_execute", frame
    assert frame["data"]["roundId"]
    result = {"sessionId": session_id, "requestId": frame["data"]["requestId"], "result": "{}"}
    await socket.send_frame("tool_result", **result)
    assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"
