"""Seeded fuzzing of the routes, the frame parsers and the live socket."""

import contextlib
import json
import random

import msgspec
import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from mao_protocol import events
from mao_protocol.commands import decode_command
from mao_protocol.wire import to_snake_case
from tests.server.security import examples
from tests.support.api import ApiResponseError, get_frame_data
from tests.support.model import build_tool_call, embed_replies
from tests.support.server import Server

DETERMINISTIC = settings(
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
)
EDGE_VALUES = [
    *(None, True, 0, -1, 1.5, 1e308, 2**31, 2**53, 2**63, 10**40, "1", [], [None], {}, {"a": {}}),
    *("", " ", "\0", "\ud800", "%_\\'\"{}$1", "\n", "\x1b[2J", "字" * 200, "x" * 5000),
]
FIELD_NAMES = """sessionId requestId executionId after seq data content eventId images modelId
    result agentsMdContent contextMode forkFromMessageId permissionLevel clientRequestId
    answers""".split()  # noqa: SIM905


def mutate_value(value, rng):
    """Return a copy of `value` with one field replaced by an edge value, removed or added."""
    if isinstance(value, list) and value:
        index = rng.randrange(len(value))
        return [*value[:index], mutate_value(value[index], rng), *value[index + 1 :]]
    if not isinstance(value, dict) or rng.random() < 0.05:
        return rng.choice(EDGE_VALUES)
    name = rng.choice([*value] * 4 + ["data"] * 8 * ("data" in value) + FIELD_NAMES)
    other_fields = {key: field_value for key, field_value in value.items() if key != name}
    return (
        other_fields
        if rng.random() < 0.1
        else other_fields | {name: mutate_value(value.get(name), rng)}
    )


def mutate_frame(frame, rng):
    raw = json.dumps(mutate_value(frame, rng)).encode()
    if rng.random() < 0.15:
        index = rng.randrange(len(raw))
        noise = rng.choice([b"\xff", b"\\", b'"', b"\\ud83d", b"[" * 5000, b"9" * 5000, b""])
        raw = raw[:index] + noise + raw[index + rng.randrange(3) :]
    return raw


def assert_round_trip_or_error(decode, raw):
    """Assert that `raw` is rejected, or decodes to a frame that round-trips and has no NUL."""
    with contextlib.suppress(msgspec.DecodeError):
        if (frame := decode(raw)) is not None:
            assert decode(frame.encode()) == frame
            assert "\\u0000" not in frame.encode().replace("\\\\", "")


async def test_parsers_handle_mutated_frames(user):
    socket, rng = await user.open_socket(), random.Random(1)
    reply = {"reasoning": "hm", "calls": [build_tool_call("task_create", items=[{"content": "a"}])]}
    await socket.run_turn(
        (await user.create_session())["id"], embed_replies("go", reply, {"text": "ok"})
    )
    empty_events = [
        {"type": to_snake_case(event_type.__name__), "data": {}}
        for event_type in events.Event.__subclasses__()
    ]
    commands = [examples.build_frame(event_type, 1) for event_type in examples.FRAMES]
    for _ in range(10_000):
        assert_round_trip_or_error(decode_command, mutate_frame(rng.choice(commands), rng))
        assert_round_trip_or_error(
            events.decode_frame, mutate_frame(rng.choice(socket.frames + empty_events), rng)
        )


@settings(DETERMINISTIC, max_examples=200)
@given(st.binary() | st.text())
def test_parsers_handle_random_input(raw):
    assert_round_trip_or_error(decode_command, raw)
    assert_round_trip_or_error(events.decode_frame, raw)


@pytest.fixture(scope="module")
def server(database_factory, tmp_path_factory):
    """A dedicated server, so that its log and login rate limit are isolated from other tests."""
    fuzz_server = Server(database_factory(), tmp_path_factory.mktemp("fuzzed") / "server.log")
    yield fuzz_server
    fuzz_server.kill()


async def test_socket_stays_usable_after_mutated_frames(server, user):
    socket, rng = await user.open_socket(), random.Random(2)
    session_id = (await user.create_session())["id"]
    for iteration in range(1500):
        frame = examples.build_frame(rng.choice(list(examples.OWNER_ONLY_FRAMES)), session_id)
        if iteration % 10 == 0 and "eventId" in frame.get("data", {}):
            frame["data"]["eventId"] = str(iteration)
        raw = mutate_frame(frame, rng)
        await socket.connection.send(raw if iteration % 2 else raw.decode(errors="replace"))
        if iteration % 100 == 0:
            await socket.drain_frames()
    await socket.drain_frames()
    errors = {error.get("reason") for error in get_frame_data(socket.frames, "error")}
    assert "malformed_request" in errors
    assert not errors & {"internal", "database_unavailable"}
    new_session_id = (await user.create_session())["id"]
    assert (await socket.run_turn(new_session_id, "hello"))[-1]["data"]["phase"] == "COMPLETED"
    assert "Traceback" not in server.log_path.read_text()


DOCUMENT = {
    "format": "mao-session/1",
    "session": {
        "title": "t",
        "summary": "s",
        "workspace": "/w",
        "createdAt": "2024-01-01T00:00:00Z",
    },
    "messages": [
        {"role": "USER", "content": "c", "tokenCount": 1, "metadata": "{}"},
        {
            "role": "ASSISTANT",
            "content": "c",
            "thinkingContent": "t",
            "toolCalls": json.dumps(
                [{"id": "a", "function": {"name": "shell", "arguments": "{}"}}]
            ),
            "fileChanges": [{"path": "p", "linesAdded": 1}],
        },
        {"role": "TOOL", "content": "{}", "toolCallId": "a"},
    ],
    "todos": [{"content": "c", "status": "pending", "id": 1}],
}


async def test_mutated_import_is_rejected_or_usable(server, user):
    socket, rng, import_count = await user.open_socket(), random.Random(3), 0
    for _ in range(300):
        body = mutate_frame(DOCUMENT | {"sideTasks": [DOCUMENT]}, rng)
        try:
            session_id = (await user.post("/sessions/import", data=body))["id"]
        except ApiResponseError as error:
            if error.status >= 500:
                raise
            continue
        await user.fetch_history(session_id)
        if (import_count := import_count + 1) % 4 == 0:
            assert (await socket.run_turn(session_id, "hi"))[-1]["data"]["phase"] == "COMPLETED", (
                body
            )
    assert 30 < import_count < 270
    assert "Traceback" not in server.log_path.read_text()


async def test_schemathesis_finds_no_server_error(server, user):
    schema = schemathesis.openapi.from_url(f"{server.url}/api/docs/openapi.json")
    operations = [result.ok() for result in schema.get_all_operations()]
    assert len(operations) >= len(examples.USER_ROUTES | examples.SESSION_ROUTES)
    for operation in operations:
        if operation.path.endswith("/logout"):  # would revoke the token that other operations use
            continue
        session_id = (await user.import_session(**DOCUMENT))["id"]
        fuzz_operation(operation, user.token, session_id)


def fuzz_operation(operation, token, session_id):
    @settings(DETERMINISTIC, max_examples=20)
    @given(
        st.one_of([operation.as_strategy(mode) for mode in schemathesis.GenerationMode]),
        st.integers(0, 3),
    )
    def check_case(case, use_valid_id):
        if use_valid_id and "id" in (case.path_parameters or {}):
            case.path_parameters["id"] = session_id
        response = case.call(headers={"Authorization": f"Bearer {token}"})
        assert response.status_code < 500, case.as_curl_command()
        assert isinstance(response.json()["code"], int)
        operation.validate_response(response, case=case)

    check_case()
