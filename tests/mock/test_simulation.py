"""Mock-only behavior, outside the contract suite: gates, faults and Mao emulation."""

import asyncio
import json

import aiohttp
import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from mao_mock.recording.record import Recorder
from mao_mock.scenario import parse_scenario
from mao_mock.simulation.simulation import Simulation
from tests.mock.account import SCENARIO, TOKEN
from tests.support.api import ApiResponseError, get_frame_data, join_text_deltas


@pytest.fixture(params=["serve", "record"])
def mock_and_user(request, start_mock, tmp_path):
    mock, user = start_mock()
    return (
        (mock, user) if request.param == "serve" else start_mock(Recorder(mock.url, tmp_path / "c"))
    )


async def test_journal_records_requests_and_frames_without_token(mock_and_user):
    mock, user = mock_and_user
    await user.get("/sessions", keyword="sev")
    socket = await user.open_socket()
    await socket.run_turn(7, "hi")
    journal = mock.get_journal()
    assert [(item.path, item.query) for item in journal.get_requests()] == [
        ("/api/v1/sessions", {"keyword": "sev"})
    ]
    assert [frame["type"] for frame in journal.sent()] == ["auth", "send_message"]
    assert journal.get_received_frames()[: len(socket.frames)] == socket.frames
    assert TOKEN not in str(journal)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://page.invalid"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost.page.invalid"}, 403),
        ({"Origin": "http://localhost:5173"}, 200),
    ],
)
async def test_control_api_accepts_only_localhost_origins(start_mock, headers, status):
    mock, _ = start_mock()
    for method, route in ("GET", "journal"), ("POST", "frames"):
        async with aiohttp.request(method, f"{mock.url}/_mock/{route}", headers=headers) as reply:
            assert reply.status == status


@pytest.mark.parametrize(("handled", "session_count"), [(False, 3), (True, 5)])
async def test_status_fault_fails_matching_requests(mock_and_user, handled, session_count):
    mock, user = mock_and_user
    mock.fault("status", status=503, method="post", path="*/sessions", times=2, handled=handled)
    for _ in range(2):
        await user.get("/sessions")
        with pytest.raises(ApiResponseError, match="503"):
            await user.create_session()
    await user.create_session()
    assert len(await user.get("/sessions")) == session_count


async def test_status_fault_rejects_handshake(mock_and_user):
    mock, user = mock_and_user
    mock.fault("status", status=502, path="/api/ws/stream")
    with pytest.raises(InvalidStatus, match="502"):
        await user.open_socket()


async def test_delay_fault_blocks_until_gate_release(mock_and_user):
    mock, user = mock_and_user
    mock.fault("delay", path="*/7", gate="later")
    delayed_request = asyncio.create_task(user.get("/sessions/7"))
    await asyncio.to_thread(mock.wait_for_gate, "later")
    await user.get("/sessions/8")
    assert not delayed_request.done()
    mock.release_gate("later")
    assert (await delayed_request)["title"] == "Seven"


@pytest.mark.parametrize("code", [None, 1012])
async def test_drop_socket_fault_closes_after_frame_count(mock_and_user, code):
    mock, user = mock_and_user
    socket = await user.open_socket()
    mock.fault("drop_socket", after=3, code=code)
    with pytest.raises(ConnectionClosed) as exc_info:
        await socket.run_turn(7, "hi")
    assert len(socket.frames) == 1 + 3
    assert (exc_info.value.rcvd and exc_info.value.rcvd.code) == code


async def test_missing_snapshot_and_broken_frame_faults_apply_once(mock_and_user):
    mock, user = mock_and_user
    socket = await user.open_socket()
    mock.fault("missing_snapshot")
    await socket.send_frame("subscribe", sessionId=7)
    assert [frame["type"] for frame in await socket.drain_frames()] == ["pong"]
    mock.fault("broken_frame")
    await socket.send_frame("subscribe", sessionId=7)
    with pytest.raises(json.JSONDecodeError):
        await socket.drain_frames()
    await socket.send_frame("subscribe", sessionId=7)
    await socket.read_until_type("session_snapshot")


async def test_invalid_fault_error_names_field_or_kind(start_mock):
    mock, _ = start_mock()
    with pytest.raises(ValueError, match="unknown field `pth`"):
        mock.fault("status", status=500, pth="/")
    with pytest.raises(ValueError, match="Invalid value 'fire'"):
        mock.fault("fire")


async def test_pending_tool_request_is_resent_after_reconnect(start_mock):
    _, user = start_mock()
    first = await user.open_socket(processId="p")
    await first.send_message(8, "tool")
    [request] = get_frame_data(
        await first.read_until_type("session_status", phase="WAITING_APPROVAL"), "tool_execute"
    )
    first.abort_connection()
    second = await user.open_socket(processId="p")
    await second.read_until_type("tool_execute", requestId=request["requestId"], needApproval=True)
    await second.send_frame("subscribe", sessionId=8)
    await second.send_frame(
        "tool_result", sessionId=8, requestId=request["requestId"], result='{"a":1}'
    )
    assert (
        get_frame_data(await second.read_until_run_end(), "tool_call_result")[0]["result"]
        == '{"a":1}'
    )


async def test_question_blocks_run_until_answered(start_mock):
    _, user = start_mock()
    socket = await user.open_socket()
    await socket.send_message(7, "ask")
    question = (await socket.read_until_type("ask_user_questions"))[-1]["data"]
    assert (await user.get("/sessions/7"))["pendingQuestionCount"] == 1
    answers = [{"question": "Which", "selectedLabels": ["b"]}]
    data = {"requestId": question["requestId"], "answers": answers}
    await socket.send_frame("ask_user_questions_result", sessionId=7, data=data)
    [result] = get_frame_data(await socket.read_until_run_end(), "tool_call_result")
    assert json.loads(result["result"]) == {"answers": answers}


async def test_late_subscriber_without_cursors_gets_only_new_deltas(start_mock):
    mock, user = start_mock(Simulation(parse_scenario(SCENARIO), cursors=False))
    await (await user.open_socket()).send_message(7, "slow")
    await asyncio.to_thread(mock.wait_for_gate, "g")
    late_socket = await user.open_socket()
    await late_socket.send_frame("subscribe", sessionId=7)
    await late_socket.read_until_type("session_snapshot")
    mock.release_gate("g")
    assert join_text_deltas(await late_socket.read_until_run_end()) == " three"
    assert not any("seq" in frame for frame in late_socket.frames)
    assert isinstance(await user.get("/sessions", limit=1), list)
