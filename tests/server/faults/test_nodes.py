"""Two servers on one database behave as one."""

import asyncio
import uuid

import pytest

from tests.support.api import get_frame_data, join_text_deltas, wait_until
from tests.support.model import build_counted_text, build_tool_call, embed_replies, generate_marker
from tests.support.server import Server, create_database, fetch_rows

DEVICE = {"id": "laptop", "name": "Laptop", "platform": "linux"}
SHELL_REPLY = {"calls": [build_tool_call("shell", command="make")]}


@pytest.fixture(scope="module")
def second_node(database_url, tmp_path_factory):
    node = Server(database_url, tmp_path_factory.mktemp("second") / "server.log")
    yield node
    node.kill()


@pytest.fixture
async def session_id(user):
    return (await user.create_session())["id"]


@pytest.fixture
async def local_session_id(user):
    body = {"executionMode": "LOCAL", "workspace": "/ws", "permissionLevel": "READ_WRITE"}
    return (await user.create_session(**body))["id"]


async def open_subscription(user, session_id, **auth):
    socket = await user.open_socket(**auth)
    await socket.send_frame("subscribe", sessionId=session_id)
    await socket.read_until_type("session_snapshot")
    return socket


def filter_run_frames(frames):
    return [frame for frame in frames if "seq" in frame]


async def test_subscriber_on_other_node_receives_same_frames(user, second_node, session_id):
    subscriber = await open_subscription(user.with_server(second_node), session_id)
    tool_reply = {
        "text": "First",
        "calls": [build_tool_call("task_create", items=[{"content": "a"}])],
    }
    sender = await user.open_socket()
    sender_frames = await sender.run_turn(
        session_id, embed_replies("go", tool_reply, {"count": 20, "paceMs": 2})
    )
    assert filter_run_frames(await subscriber.read_until_run_end()) == filter_run_frames(
        sender_frames
    )
    assert join_text_deltas(sender_frames) == "First" + build_counted_text(20)


async def test_late_subscriber_on_other_node_cancels_run(user, second_node, session_id):
    sender = await user.open_socket()
    await sender.send_message(
        session_id, embed_replies("go", {"count": 9, "gate": generate_marker(), "gateAfter": 3})
    )
    subscriber = await open_subscription(user.with_server(second_node), session_id)
    assert join_text_deltas(
        await subscriber.read_until_type("content_delta")
    ) == build_counted_text(3)
    await subscriber.send_frame("cancel", sessionId=session_id)
    for socket in sender, subscriber:
        assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "CANCELLED"
    assert (await user.fetch_history(session_id))[-1]["content"] == build_counted_text(3)


async def test_question_is_answered_through_other_node(user, second_node, session_id, model):
    question = {"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}
    sender, marker = await user.open_socket(), generate_marker()
    question_call = build_tool_call("ask_user_questions", questions=[question])
    await sender.send_message(session_id, embed_replies(marker, {"calls": [question_call]}))
    await sender.read_until_type("ask_user_questions")
    subscriber = await open_subscription(user.with_server(second_node), session_id)
    question_event = (await subscriber.read_until_type("ask_user_questions"))[-1]["data"]
    answers = [{"question": "Which?", "selectedLabels": ["B"]}]
    data = {"requestId": question_event["requestId"], "answers": answers}
    await subscriber.send_frame("ask_user_questions_result", sessionId=session_id, data=data)
    await sender.read_until_type("session_status", phase="COMPLETED")
    assert '"selectedLabels":["B"]' in model.get_requests(marker)[-1]["messages"][-1]["content"]


async def test_approval_is_resent_to_same_process_on_other_node(
    user, second_node, local_session_id
):
    auth = {"device": DEVICE, "processId": "one"}
    first = await user.open_socket(**auth)
    await first.send_message(local_session_id, embed_replies("go", SHELL_REPLY))
    request = (await first.read_until_type("tool_execute"))[-1]["data"]
    subscriber = await open_subscription(
        user.with_server(second_node), local_session_id, device=DEVICE, processId="two"
    )
    first.abort_connection()
    new_socket = await user.with_server(second_node).open_socket(**auth)
    assert (await new_socket.read_until_type("tool_execute"))[-1]["data"] == request
    request_fields = {"sessionId": local_session_id, "requestId": request["requestId"]}
    await new_socket.send_frame("tool_approval", **request_fields)
    await subscriber.read_until_type("session_status", phase="WAITING_APPROVAL")
    await subscriber.read_until_type("session_status", phase="RUNNING")
    for output in "first", "second":
        await new_socket.send_frame(
            "tool_result", **request_fields, result=f'{{"output":"{output}"}}'
        )
    frames = await subscriber.read_until_run_end()
    assert [r["result"] for r in get_frame_data(frames, "tool_call_result")] == [
        '{"output":"first"}'
    ]
    assert not get_frame_data(subscriber.frames, "tool_execute")


async def test_undelivered_approval_is_sent_to_one_new_client(
    user, second_node, local_session_id, model
):
    gate, sender = generate_marker(), await user.open_socket(device=DEVICE)
    await sender.send_message(local_session_id, embed_replies("go", SHELL_REPLY | {"gate": gate}))
    await sender.read_until_type("thinking_start")
    await sender.connection.close()
    model.release_gate(gate)

    async def is_waiting():
        return (await user.get(f"/sessions/{local_session_id}"))["phase"] == "WAITING_APPROVAL"

    await wait_until(is_waiting)

    async def count_tool_requests(node):
        socket = await open_subscription(node, local_session_id, device=DEVICE)
        frame = (await socket.read_until(lambda f: f["type"] in ("tool_execute", "message_end")))[
            -1
        ]
        if frame["type"] == "tool_execute":
            request_id = frame["data"]["requestId"]
            await socket.send_frame(
                "tool_result", sessionId=local_session_id, requestId=request_id, result="{}"
            )
        await socket.read_until_type("session_status", phase="COMPLETED")
        return len(get_frame_data(socket.frames, "tool_execute"))

    assert sorted(
        await asyncio.gather(
            count_tool_requests(user), count_tool_requests(user.with_server(second_node))
        )
    ) == [0, 1]


@pytest.mark.parametrize("is_same_event", [False, True], ids=["two messages", "one message twice"])
async def test_concurrent_sends_to_both_nodes_start_one_run(
    user, second_node, model, is_same_event
):
    sockets = [await user.open_socket(), await user.with_server(second_node).open_socket()]
    for _ in range(10):
        session_id, gate = (await user.create_session())["id"], generate_marker()
        data = {"eventId": str(uuid.uuid4())} if is_same_event else {}
        text = embed_replies(gate, {"text": "once", "gate": gate})
        await asyncio.gather(*(socket.send_message(session_id, text, **data) for socket in sockets))
        frames = [frame for socket in sockets for frame in await socket.drain_frames()]
        assert len(get_frame_data(frames, "session_already_running")) == (0 if is_same_event else 1)
        model.release_gate(gate)
        await sockets[0].read_until_type("session_list_update", phase="COMPLETED")
        assert await user.fetch_contents(session_id) == [text, "once"]
        assert len(model.get_requests(gate)) == 1


async def test_large_todo_update_is_published_on_other_node(user, second_node):
    session_id = (await user.import_session(todos=[{"content": "很长 😀" * 100}] * 50))["id"]
    subscriber = await user.with_server(second_node).open_socket()
    await subscriber.send_frame("subscribe", sessionId=session_id)
    first, *rest = (await subscriber.read_until_type("session_snapshot"))[-1]["data"]["todos"]
    await user.delete(f"/sessions/{session_id}/todos/{first['id']}")
    assert (await subscriber.read_until_type("todo_updated"))[-1]["data"]["todos"] == rest


async def test_promotion_is_published_on_other_node(user, second_node, session_id):
    sender = await user.open_socket()
    side_id = await sender.create_side_task(session_id, "explore")
    await sender.read_until_run_end(side_id)
    subscriber = await open_subscription(user.with_server(second_node), side_id)
    promoted = await user.post(f"/sessions/{side_id}/promote-side-task")
    await subscriber.read_until_type("session_promoted", newSessionId=promoted["id"])


async def test_reconnect_after_every_frame_loses_no_frames(user, second_node, session_id):
    subscriber = await open_subscription(user, session_id)
    tool_reply = {
        "reasoning": "hm",
        "calls": [build_tool_call("task_create", items=[{"content": "a"}])],
    }
    socket = await user.open_socket()
    execution_id = await socket.send_message(
        session_id, embed_replies("go", tool_reply, {"count": 8, "paceMs": 20})
    )
    frames = []
    while not frames or frames[-1]["data"].get("phase") != "COMPLETED":
        frames.append((await socket.read_until(lambda frame: "seq" in frame))[-1])
        socket.abort_connection()
        for node in (user, user.with_server(second_node))[:: 1 if len(frames) % 2 else -1]:
            socket.abort_connection()  # the second iteration reconnects without reading a frame
            socket = await node.open_socket()
            cursor = {"executionId": execution_id, "seq": frames[-1]["seq"]}
            await socket.send_frame("subscribe", sessionId=session_id, after=cursor)
    assert frames == filter_run_frames(await subscriber.read_until_run_end())


async def test_terminated_listener_reconnects_without_losing_frames(
    user, second_node, session_id, run_sql
):
    async def get_listener_pids():
        rows = await run_sql(
            "SELECT pid FROM pg_stat_activity "
            "WHERE datname = current_database() AND query ~ '^LISTEN|^SELECT current_setting[^,]*$'"
        )
        return len(rows) == 2 and {row["pid"] for row in rows}

    subscriber, sender = (
        await open_subscription(user.with_server(second_node), session_id),
        await user.open_socket(),
    )
    terminated_pids = await wait_until(get_listener_pids)
    await run_sql(
        "SELECT pg_terminate_backend(pid, 5000) FROM unnest($1::int[]) pid", list(terminated_pids)
    )
    await sender.run_turn(session_id, embed_replies("go", {"count": 5}))
    assert join_text_deltas(await subscriber.read_until_run_end()) == build_counted_text(5)
    assert (await wait_until(get_listener_pids)).isdisjoint(terminated_pids)
    other_id = (await user.create_session())["id"]
    await sender.run_turn(other_id, "Only a notice tells of this")
    await subscriber.read_until_type("session_title_updated", title="Only a notice tells of this")


async def test_workers_start_and_stream_existing_run(
    user, session_id, model, database_url, start_server
):
    gate, sender = generate_marker(), await user.open_socket()
    await sender.send_message(
        session_id, embed_replies(gate, {"count": 5, "gate": gate, "gateAfter": 2})
    )
    await sender.read_until_type("content_delta")
    workers = start_server(database_url, "--workers", 2)
    try:
        subscribers = await asyncio.gather(
            *(open_subscription(user.with_server(workers), session_id) for _ in range(8))
        )
        model.release_gate(gate)
        for subscriber in subscribers:
            frames = await subscriber.read_until_type("session_status", phase="COMPLETED")
            assert join_text_deltas(frames) == build_counted_text(5)
    finally:
        await asyncio.to_thread(workers.stop)
    assert len(model.get_requests(gate)) == 1


async def test_concurrently_started_nodes_migrate_once(cluster_url, tmp_path):
    empty_database = create_database(cluster_url)
    start_coroutines = [
        asyncio.to_thread(Server, empty_database, tmp_path / f"{name}.log") for name in "ab"
    ]
    nodes = await asyncio.gather(*start_coroutines, return_exceptions=True)
    for node in nodes:
        if isinstance(node, Server):
            node.kill()
    assert all(isinstance(node, Server) for node in nodes), nodes
    migration_names = [
        row["name"] for row in await fetch_rows(empty_database, "SELECT name FROM migration")
    ]
    assert len(migration_names) == len(set(migration_names)) > 0
    assert len(await fetch_rows(empty_database, "SELECT FROM agent")) == 1
