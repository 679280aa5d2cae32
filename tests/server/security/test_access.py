"""No token, a revoked token and another user's session, on every route and frame type."""

import json
import re
from dataclasses import replace

import aiohttp
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

from mao_protocol.commands import Command
from mao_server.app import Settings, create_app
from tests.server.security import examples
from tests.support.api import get_frame_data
from tests.support.model import build_tool_call, embed_replies

MISSING_ID = 987_654_321
PRIVATE_TEXT = "private-words"
PROTECTED_ROUTES = examples.USER_ROUTES | examples.SESSION_ROUTES
OPTIONS = [{"label": label, "description": ""} for label in "ab"]
QUESTION = {"question": PRIVATE_TEXT, "header": "h", "options": OPTIONS, "multiSelect": False}


def test_examples_cover_every_route_and_frame_type():
    served_routes = {
        f"{method} {re.sub(r':[a-z]+}', '}', route.path)}"
        for route in create_app(Settings("unused")).routes
        for method in getattr(route, "methods", None) or ["SOCKET"]
        if method not in ("OPTIONS", "HEAD")
    }
    assert served_routes == {*examples.PUBLIC_ROUTES, examples.SOCKET_ROUTE, *PROTECTED_ROUTES}
    assert {command_type.__struct_config__.tag for command_type in Command.__subclasses__()} == set(
        examples.FRAMES
    )


async def call_route(user, route, session_id, todo_id, rewind_id=1):
    method, path = route.split()
    headers = {"Authorization": f"Bearer {user.token}"} if user.token else {}
    path = path.format(id=session_id, todo_id=todo_id, rewind_id=rewind_id)
    url = f"{user.url}{path}?keyword={PRIVATE_TEXT}"
    async with aiohttp.request(
        method, url, json=PROTECTED_ROUTES[route], headers=headers
    ) as response:
        return response.status, await response.json() | {"timestamp": 0}


@pytest.fixture
async def owned_ids(user):
    """The ids of a side task and its todo, for which every route succeeds for the owner."""
    side_document = {
        "format": "mao-session/1",
        "messages": [{"role": role, "content": PRIVATE_TEXT} for role in ("USER", "ASSISTANT")],
        "todos": [{"content": PRIVATE_TEXT}],
    }
    root = await user.import_session(session={"title": PRIVATE_TEXT}, sideTasks=[side_document])
    [child] = await user.get(f"/sessions/{root['id']}/side-tasks")
    [todo] = await user.get(f"/sessions/{child['id']}/todos")
    return child["id"], todo["id"]


@pytest.fixture
def state_reader(user, run_sql):
    """A function that reads all stored session state of `user`."""

    async def read_state():
        return await run_sql(
            """SELECT session::text,
                ARRAY(SELECT t::text FROM todo t WHERE t.session = session.id ORDER BY id),
                ARRAY(SELECT id FROM message m WHERE m.session = session.id ORDER BY id),
                ARRAY(SELECT (decided, answer)::text FROM request r WHERE r.session = session.id)
            FROM session WHERE owner = $1 ORDER BY id""",
            user.id,
        )

    return read_state


async def remove_login(user, token_state):
    if token_state == "no token":
        return replace(user, token="")
    await user.post("/auth/logout", json={})
    return user


async def test_examples_succeed_for_owner(user, owned_ids):
    (session_id, todo_id), rewind_id = owned_ids, None
    for route in PROTECTED_ROUTES:
        if "rewind_id" in route:
            rewind_id = (await user.get(f"/sessions/{session_id}/rounds"))["rewinds"][0]["id"]
        status, envelope = await call_route(user, route, session_id, todo_id, rewind_id)
        assert (status, envelope["code"]) == (200, 0), route
        if route.endswith("promote-side-task"):
            session_id = envelope["data"]["id"]


@pytest.mark.parametrize("token_state", ["no token", "revoked"])
async def test_routes_require_authentication(user, owned_ids, state_reader, token_state):
    anonymous_user, state_before = await remove_login(user, token_state), await state_reader()
    for route in PROTECTED_ROUTES:
        status, envelope = await call_route(anonymous_user, route, *owned_ids)
        assert (status, envelope["code"], envelope.get("data")) == (401, 1001, None), route
    assert await state_reader() == state_before


@pytest.mark.parametrize("token_state", ["no token", "revoked"])
async def test_frames_require_authentication(user, owned_ids, state_reader, token_state):
    anonymous_user, state_before = await remove_login(user, token_state), await state_reader()
    url = user.url.replace("http", "ws", 1) + "/api/ws/stream"
    auth = [{"type": "auth", "token": anonymous_user.token}]
    for frame_type in examples.FRAMES:
        for query, auth_frames in (("", []), ("", auth), (f"?token={anonymous_user.token}", [])):
            async with connect(url + query, proxy=None) as connection:
                with pytest.raises(ConnectionClosed) as exc_info:
                    await send_and_receive(
                        connection, [*auth_frames, examples.build_frame(frame_type, owned_ids[0])]
                    )
                assert exc_info.value.rcvd.code == 1003, frame_type
    assert await state_reader() == state_before


async def send_and_receive(connection, frames):
    for frame in frames:
        await connection.send(json.dumps(frame))
    return await connection.recv()


async def test_other_users_session_is_indistinguishable_from_missing(
    user_factory, owned_ids, state_reader
):
    other_client, state_before = user_factory(), await state_reader()
    session_id, todo_id = owned_ids
    own_id = (await other_client.create_session())["id"]
    for route in examples.SESSION_ROUTES:
        foreign_reply = await call_route(other_client, route, session_id, todo_id)
        missing_reply = await call_route(other_client, route, MISSING_ID, todo_id)
        assert foreign_reply[1]["code"] == 3002, route
        assert str(foreign_reply).replace(f"#{session_id}", f"#{MISSING_ID}") == str(
            missing_reply
        ), route
        if "todo_id" in route:
            assert (await call_route(other_client, route, own_id, todo_id))[1][
                "reason"
            ] == "todo_not_found"
    for route in examples.USER_ROUTES:
        assert PRIVATE_TEXT not in str(await call_route(other_client, route, None, None)), route
    assert await state_reader() == state_before


async def test_frames_cannot_affect_other_users_run(user, user_factory, state_reader):
    session_id = (await user.create_session(executionMode="LOCAL", workspace="/ws"))["id"]
    identity = {"processId": "same", "device": {"id": "same", "name": "n", "platform": "linux"}}
    other_client = await (other_user := user_factory()).open_socket(**identity)
    own_id = (await other_user.create_session())["id"]
    socket = await user.open_socket(**identity)
    calls = [
        build_tool_call("shell", command=PRIVATE_TEXT),
        build_tool_call("ask_user_questions", questions=[QUESTION]),
    ]
    execution_id = await socket.send_message(
        session_id, embed_replies(PRIVATE_TEXT, {"calls": calls}, {"text": PRIVATE_TEXT})
    )
    expected_types = "tool_execute", "ask_user_questions"
    await socket.read_until(
        lambda _: all(get_frame_data(socket.frames, frame_type) for frame_type in expected_types)
    )
    request_ids = [
        get_frame_data(socket.frames, frame_type)[0]["requestId"] for frame_type in expected_types
    ]
    state_before = await state_reader()

    async def collect_replies(frame):
        await other_client.connection.send(json.dumps(frame))
        return [reply for reply in await other_client.drain_frames() if reply["type"] != "pong"]

    for frame_type in examples.FRAMES.keys() - {"ping"}:
        for request_id in request_ids:
            foreign_reply = await collect_replies(
                examples.build_frame(frame_type, session_id, request_id)
            )
            missing_reply = await collect_replies(
                examples.build_frame(frame_type, MISSING_ID, request_id)
            )
            assert re.sub(rf"\b{session_id}\b", str(MISSING_ID), str(foreign_reply)) == str(
                missing_reply
            ), frame_type
            reasons = [error["reason"] for error in get_frame_data(foreign_reply, "error")]
            assert reasons == ["session_not_found"] * (frame_type in examples.OWNER_ONLY_FRAMES), (
                frame_type
            )
            if "REQUEST" in str(examples.FRAMES[frame_type]):
                await collect_replies(examples.build_frame(frame_type, own_id, request_id))
    for target_id in (session_id, own_id):
        await collect_replies(
            examples.build_frame("subscribe", target_id)
            | {"after": {"executionId": execution_id, "seq": 0}}
        )
    assert await state_reader() == state_before

    for frame_type, request_id in zip(
        ("tool_result", "ask_user_questions_result"), request_ids, strict=True
    ):
        await socket.connection.send(
            json.dumps(examples.build_frame(frame_type, session_id, request_id))
        )
    assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"
    await other_client.drain_frames()
    assert PRIVATE_TEXT not in str(other_client.frames)


async def test_other_users_ids_and_idempotency_keys_grant_no_access(user, user_factory, owned_ids):
    other_client, headers = user_factory(), {"Idempotency-Key": "same"}
    message, _ = await user.fetch_history(owned_ids[0])
    own_session = await user.post("/sessions", json={}, headers=headers)
    other_session = await other_client.post("/sessions", json={}, headers=headers)
    assert other_session["id"] != own_session["id"]

    socket = await other_client.open_socket()
    data = {"content": "x", "contextMode": "fork", "forkFromMessageId": message["id"]}
    await socket.send_frame("create_side_session", sessionId=other_session["id"], data=data)
    await socket.read_until_type("error", code="side_session_rejected")
    imported_session = await other_client.import_session(
        session={"id": owned_ids[0], "parentSessionId": own_session["id"]}
    )
    assert "parentSessionId" not in imported_session
    assert await user.get(f"/sessions/{own_session['id']}/side-tasks") == []
