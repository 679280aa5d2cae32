import asyncio
from socket import socket as create_socket

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from websockets.exceptions import ConnectionClosed

from mao_mock.backend import MockConfigError
from mao_mock.recording import cassette
from mao_mock.recording.record import Recorder
from mao_mock.recording.replay import Replayer
from tests.mock.account import TOKEN
from tests.mock.mutation import mutate_bytes
from tests.support.api import ApiResponseError, get_frame_data, join_text_deltas

MINIMAL_CASSETTE = b"""{"format":"mao-cassette/1"}
{"kind":"request","ref":1,"method":"GET","path":"/api/v1/agents"}
{"kind":"response","ref":1,"status":200,"body":{"code":0,"data":[]}}
{"kind":"open","ref":2,"method":"GET","path":"/api/ws/stream"}
{"kind":"client","ref":2,"body":{"type":"auth","token":"[secret]","client":"cli"}}
{"kind":"release","gate":"g"}
{"kind":"server","at":9,"ref":2,"body":{"type":"connected","data":{}}}
{"kind":"close","ref":2,"status":1012}
"""


async def send_basic_requests(user, release):
    await user.get("/sessions/7")
    await user.get("/agents")
    socket = await user.open_socket()
    await socket.drain_frames()
    await socket.run_turn(7, "hi")
    await user.get("/sessions/7")


async def test_replay_rebinds_ids_and_allows_reordered_reads(record_cassette, start_mock):
    lines = await record_cassette(send_basic_requests)
    assert not any(line.entry.type in ("ping", "pong") for line in lines)
    mock, user = start_mock(Replayer(lines))
    await user.get("/agents")
    for _ in range(2):
        assert (await user.get("/sessions/7"))["phase"] == "IDLE"
    socket = await user.open_socket()
    assert [frame["type"] for frame in await socket.drain_frames()] == ["pong"]
    frames = await socket.run_turn(7, "hi", eventId="another")
    assert join_text_deltas(frames) == "You said: hi"
    assert {status["executionId"] for status in get_frame_data(frames, "session_status")} == {
        "another"
    }
    assert (await user.get("/sessions/7"))["phase"] == "COMPLETED"
    assert mock.get_problems() == []


async def test_replay_reports_unexpected_and_missing_requests(record_cassette, start_mock):
    mock, user = start_mock(Replayer(await record_cassette(send_basic_requests)))
    for _ in range(2):  # reported once
        with pytest.raises(ApiResponseError, match=r"c\.jsonl:2: request") as exc_info:
            await user.get("/sessions/8")
    assert 'path: recorded "/api/v1/sessions/7", got "/api/v1/sessions/8"' in exc_info.value.message
    socket = await user.open_socket()
    with pytest.raises(ConnectionClosed, match="1008"):
        await socket.run_turn(7, "bye")
    _, frame, *missing = mock.get_problems()
    assert frame.splitlines()[2:] == ['  body.data.content: recorded "hi", got "bye"']
    assert len(missing) == 4
    assert "c.jsonl:4: never asked for: request 2 GET /api/v1/agents" in missing[1]


async def test_replay_rejects_read_sent_before_preceding_write(
    record_cassette, start_mock, monkeypatch
):
    async def rename_session(user, release):
        await user.patch("/sessions/7", json={"title": "New"})
        await user.get("/sessions/7")

    monkeypatch.setattr("mao_mock.recording.replay._WRITE_TIMEOUT", 0.01)
    _, user = start_mock(Replayer(await record_cassette(rename_session)))
    with pytest.raises(
        ApiResponseError, match=r"Too early: .* recorded after .*:2: request 1 PATCH"
    ):
        await user.get("/sessions/7")


async def test_replayed_run_stays_active_until_gate_release(record_cassette, start_mock):
    async def run_gated_turn(user, release):
        socket = await user.open_socket()
        await socket.send_message(7, "slow")
        await socket.read_until_type("content_delta", delta=" two")
        assert join_text_deltas(await socket.drain_frames()) == ""
        assert (await user.get("/sessions/7"))["running"]
        release("g")
        assert join_text_deltas(await socket.read_until_run_end()) == " three"

    mock, user = start_mock(Replayer(await record_cassette(run_gated_turn)))
    await run_gated_turn(user, mock.release_gate)
    assert mock.get_problems() == []


@pytest.mark.parametrize("paced", [False, True])
async def test_replay_applies_recorded_delays_only_when_paced(start_mock, paced):
    delayed_cassette = MINIMAL_CASSETTE.replace(b'"at":9', b'"at":3600000')
    mock, user = start_mock(Replayer(cassette.parse_cassette(delayed_cassette), is_paced=paced))
    mock.release_gate("g")
    connect_task = asyncio.create_task(user.open_socket())
    if paced:
        await asyncio.to_thread(mock.wait_for, lambda journal: journal.sent("auth"))
        await user.get("/agents")
        assert not mock.get_journal().get_received_frames()
        connect_task.cancel()
    else:
        assert (await connect_task).frames == [{"type": "connected", "data": {}}]


async def test_cassette_is_redacted_and_still_replays(record_cassette, start_mock, tmp_path):
    async def send_secrets(user, release):
        await user.post("/auth/login", json={"username": "demo", "password": "correct horse"})
        return await (await user.open_socket()).run_turn(7, f"use {TOKEN} or correct horse")

    mock, user = start_mock(Replayer(await record_cassette(send_secrets)))
    text = (tmp_path / "c.jsonl").read_text()
    assert not [part for part in (TOKEN[:6], TOKEN[-4:], "horse", "mock-access") if part in text]
    assert join_text_deltas(await send_secrets(user, None)) == "You said: use [secret] or [secret]"
    assert mock.get_problems() == []


async def test_recorder_reports_unreachable_upstream_url(start_mock, tmp_path):
    with create_socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unused_socket.getsockname()[1]}"
        mock, user = start_mock(Recorder(f"{url}/api/v1/", tmp_path / "c"))
        with pytest.raises(ApiResponseError, match=f"502 .*could not reach {url}"):
            await user.get("/agents")
        with pytest.raises(ConnectionClosed, match="1014"):
            await user.open_socket()
    assert len(mock.get_problems()) == 1


@pytest.mark.parametrize(
    ("old", "new", "expected_error"),
    [
        (b"cassette/1", b"cassette/2", "c:1: expected mao-cassette/1, got"),
        (b'{"format":"mao-cassette/1"}\n', b"", "c:1: not a cassette"),
        (b'"status":1012}', b'"sta', "c:8: Input data was truncated"),
        (b'"kind":"open"', b'"kind":"opn"', "c:4: Invalid enum value 'opn'"),
        (b'"client","ref":2', b'"client","ref":3', "c:5: no `open` with ref 3"),
        (b'"status":200,', b"", "c:3: a response needs an HTTP `status`"),
    ],
)
def test_invalid_cassette_is_rejected_with_file_line_and_cause(old, new, expected_error):
    with pytest.raises(MockConfigError) as error:
        cassette.parse_cassette(MINIMAL_CASSETTE.replace(old, new), "c")
    assert str(error.value).startswith(expected_error)


def test_cassette_accepts_bom_and_crlf():
    windows_content = b"\xef\xbb\xbf" + MINIMAL_CASSETTE.replace(b"\n", b"\r\n") + b"\r\n"
    assert [line.entry for line in cassette.parse_cassette(windows_content)] == [
        line.entry for line in cassette.parse_cassette(MINIMAL_CASSETTE)
    ]


@settings(derandomize=True, max_examples=400, deadline=None)
@given(mutate_bytes(MINIMAL_CASSETTE) | st.binary())
def test_arbitrary_bytes_parse_or_fail_with_line_number(content):
    try:
        Replayer(cassette.parse_cassette(content, "c")).get_problems()
    except MockConfigError as error:
        message = str(error)
    else:
        return
    assert message.split(":")[1].isdigit()


@pytest.mark.parametrize(("api_key", "echoed"), [("ollama", "ollama"), ("my-server", "[secret]")])
async def test_prompt_containing_environment_key_replays(
    record_cassette, start_mock, api_key, echoed
):
    async def send_prompt(user, release=None):
        return await (await user.open_socket()).run_turn(7, f"Is {api_key} up?")

    mock, user = start_mock(Replayer(await record_cassette(send_prompt, [api_key])))
    assert join_text_deltas(await send_prompt(user)) == f"You said: Is {echoed} up?"
    assert mock.get_problems() == []


async def test_replay_answers_unrecorded_history_read_before_purge(record_cassette, start_mock):
    async def read_and_purge(user, release):
        await user.get("/sessions/7/messages", roundLimit=3)
        await user.send_request("DELETE", "/sessions/7", purge="true")

    mock, user = start_mock(Replayer(await record_cassette(read_and_purge)))
    await user.get("/sessions/7/messages", roundLimit=3)
    assert (await user.get("/sessions/7/messages", roundLimit=50))["messages"] == []
    await user.send_request("DELETE", "/sessions/7", purge="true")
    assert mock.get_problems() == []
    with pytest.raises(ApiResponseError, match="Unexpected request"):
        await user.get("/sessions/7/messages")
