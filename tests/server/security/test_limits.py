"""Each documented limit accepts its maximum value and rejects the next with a clear error."""

import asyncio
from urllib.parse import urlsplit

import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from mao_protocol import limits
from tests.support.api import ApiResponseError, get_frame_data


def build_padded_body(size):
    return b"{}".ljust(size)


async def test_body_size_limit(user):
    async def stream_body():
        yield build_padded_body(limits.BODY_BYTES + 1)

    await user.post("/sessions", data=build_padded_body(limits.BODY_BYTES))
    with pytest.raises(ApiResponseError, match="1,048,576 bytes") as exc_info:
        await user.post("/sessions", data=stream_body())
    assert (exc_info.value.status, exc_info.value.reason) == (413, "too_large")


@pytest.mark.parametrize(
    ("path", "size", "is_logged_in", "expected_status"),
    [
        ("/auth/login", limits.BODY_BYTES + 1, False, b"413"),
        ("/sessions/import", limits.IMPORT_BYTES + 1, True, b"413"),
        ("/sessions/import", limits.IMPORT_BYTES, False, b"401"),
    ],
)
async def test_oversized_body_is_rejected_before_reading(
    user, path, size, is_logged_in, expected_status
):
    address = urlsplit(user.url)
    reader, writer = await asyncio.open_connection(address.hostname, address.port)
    writer.write(
        f"POST /api/v1{path} HTTP/1.1\r\nHost: {address.netloc}\r\nContent-Length: {size}\r\n"
        f"Authorization: Bearer {user.token if is_logged_in else ''}\r\n\r\n".encode()
    )
    assert expected_status in await reader.readline()
    writer.close()


async def test_import_has_larger_body_limit(user):
    text = "word " * limits.BODY_BYTES
    session = await user.import_session(messages=[{"role": "USER", "content": text}])
    assert (await user.fetch_history(session["id"]))[0]["content"] == text


async def test_frame_size_limit(user):
    socket = await user.open_socket()
    await socket.connection.send('{"type":"ping"}'.ljust(limits.FRAME_BYTES))
    await socket.read_until_type("pong")
    with pytest.raises(ConnectionClosed) as exc_info:
        await send_and_flush(socket, " " * (limits.FRAME_BYTES + 1))
    # The close frame can be lost to the TCP reset caused by unread bytes.
    assert exc_info.value.rcvd is None or exc_info.value.rcvd.code == 1009
    await (await user.open_socket()).drain_frames()


async def send_and_flush(socket, text):
    await socket.connection.send(text)
    await socket.drain_frames()


@pytest.mark.parametrize(
    ("field_name", "max_length"),
    [
        ("title", limits.TITLE_CHARS),
        ("source", limits.NAME_CHARS),
        ("targetDeviceId", limits.NAME_CHARS),
        ("workspace", limits.WORKSPACE_BYTES),
    ],
)
async def test_field_length_limit(user, field_name, max_length):
    await user.create_session(executionMode="LOCAL", **{field_name: "/".ljust(max_length, "x")})
    with pytest.raises(ApiResponseError, match=field_name):
        await user.create_session(
            executionMode="LOCAL", **{field_name: "/".ljust(max_length + 1, "x")}
        )


async def test_keyword_length_limit(user):
    await user.get("/sessions/search", keyword="字" * limits.KEYWORD_CHARS)
    with pytest.raises(ApiResponseError, match="keyword"):
        await user.get("/sessions/search", keyword="字" * (limits.KEYWORD_CHARS + 1))


async def test_images_per_message_limit(user):
    session_id, socket = (await user.create_session())["id"], await user.open_socket()
    images = ["data:image/png;base64,AAAA"] * limits.IMAGES_PER_MESSAGE
    for sent_images, expected_phase in ((images, "COMPLETED"), ([*images, images[0]], "FAILED")):
        frames = await socket.run_turn(session_id, "look", images=sent_images)
        assert frames[-1]["data"]["phase"] == expected_phase
    assert "images" in get_frame_data(frames, "error")[0]["message"]


async def test_side_task_depth_limit(user):
    def build_nested_document(depth):
        return {
            "format": "mao-session/1",
            "sideTasks": [build_nested_document(depth - 1)] if depth else [],
        }

    await user.import_session(**build_nested_document(limits.NESTING_DEPTH))
    for depth in (limits.NESTING_DEPTH + 1, 200):
        with pytest.raises(ApiResponseError) as exc_info:
            await user.import_session(**build_nested_document(depth))
        assert exc_info.value.reason == "nested_too_deep"
    assert len(await user.get("/sessions")) == 1


async def create_side_tasks(user, task_count):
    root = await user.import_session(sideTasks=[{"format": "mao-session/1"}] * task_count)
    return [child["id"] for child in await user.get(f"/sessions/{root['id']}/side-tasks")]


async def test_runs_per_user_limit(user, user_factory, model):
    model.add_rule(user.name, {"gate": user.name, "text": "done"})
    *allowed_ids, excess_id = await create_side_tasks(user, limits.RUNS_PER_USER + 1)
    socket = await user.open_socket()
    for session_id in allowed_ids:
        await socket.send_message(session_id, user.name)
    try:
        errors = get_frame_data(await socket.run_turn(excess_id, "one more"), "error")
        assert [error["reason"] for error in errors] == ["too_many_runs"]
        assert await user.fetch_history(excess_id) == []
        other_user = user_factory()
        frames = await (await other_user.open_socket()).run_turn(
            (await other_user.create_session())["id"], "hello"
        )
        assert frames[-1]["data"]["phase"] == "COMPLETED"
    finally:
        model.release_gate(user.name)
    for _ in allowed_ids:
        await socket.read_until_run_end()
    assert (await socket.run_turn(excess_id, "again"))[-1]["data"]["phase"] == "COMPLETED"


async def test_subscriptions_per_socket_limit(user):
    socket = await user.open_socket()
    for session_id in await create_side_tasks(user, limits.SUBSCRIPTIONS_PER_SOCKET + 1):
        await socket.send_frame("subscribe", sessionId=session_id)
    frames = await socket.drain_frames()
    assert len(get_frame_data(frames, "session_snapshot")) == limits.SUBSCRIPTIONS_PER_SOCKET
    assert len(get_frame_data(frames, "error")) == 1


async def test_unauthenticated_socket_is_closed_after_timeout(server):
    async with connect(
        server.url.replace("http", "ws", 1) + "/api/ws/stream", proxy=None
    ) as connection:
        await connection.wait_closed()
    assert connection.close_code == 1003
