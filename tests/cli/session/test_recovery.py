"""Socket faults leave the displayed transcript identical to an uninterrupted one."""

import asyncio
import socket
from itertools import groupby

import pytest

from mao_agent.errors import CliError
from mao_agent.session.updates import (
    MessageQueued,
    MessagesMissed,
    MessagesReturned,
    Notice,
    PendingMessage,
    Reconnected,
)
from mao_protocol import transcript
from mao_protocol.events import Error, Frame, SessionStatus
from tests.cli.session.recorder import RecordingClient
from tests.support.terminal import wait_for_journal

for_both_servers = pytest.mark.parametrize("has_cursors", [True, False], ids=["ours", "mao"])


def summarize_transcript(client):
    """Return the transcript items, with consecutive items of one type merged."""
    rows = []
    for item_type, group in groupby(client.get_updates(transcript.TranscriptItem), type):
        parts = [
            getattr(item, "text", "") or getattr(getattr(item, "call", ""), "name", "")
            for item in group
        ]
        rows.append((item_type.__name__, "".join(parts)))
    return rows


EXPECTED_TRANSCRIPT = [
    ("ReasoningText", "Let me see"),
    ("AnswerText", "Looking now"),
    ("ToolCallStarted", "task_list"),
    ("ToolCallEnded", "task_list"),
    ("StepEnded", ""),
    ("AnswerText", "All is done"),
    ("StepEnded", ""),
    ("RunEnded", ""),
]


async def start_outage(mock, client):
    mock.fault("delay", path="/api/ws/stream", gate="back")
    mock.fault("drop_socket")
    await client.wait_until(lambda: not client.is_online)


@for_both_servers
@pytest.mark.parametrize(
    ("fault", "times"), [("drop_socket", 1), ("drop_socket", 2), ("broken_frame", 1)]
)
async def test_fault_after_each_frame_keeps_transcript_intact(
    mock, start_client, monkeypatch, fault, times
):
    monkeypatch.setattr("mao_agent.client.websocket._MAX_DELAY_SECONDS", 0)
    client = await start_client(mock.url, resume=1)
    mark = mock.get_journal_length()
    await client.run_turn("work")
    assert summarize_transcript(client) == EXPECTED_TRANSCRIPT
    frame_count = len(mock.get_journal(mark).get_received_frames())
    for after in range(1, frame_count - 2):
        client.clear_updates()
        mock.clear_faults()
        mock.fault(fault, after=after, times=times)
        run = await client.run_turn(f"work {after}")
        assert (summarize_transcript(client), run.phase) == (EXPECTED_TRANSCRIPT, "COMPLETED"), (
            after
        )
        assert not client.get_updates(MessagesMissed | MessagesReturned)
    assert client.connection_count > 10 or fault == "broken_frame"


@for_both_servers
async def test_undelivered_message_is_resent_once(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mock.fault("drop_socket")  # the client has not noticed when it sends
    await client.run_turn("hello")
    await client.switch_session(2)
    await client.switch_session(1)
    recap = [message.content for message in client.updates[-1].recap]
    assert recap == ["q1", "reply of one", "hello", "You said: hello"]


@for_both_servers
async def test_message_with_lost_acknowledgment_is_not_resent(mock, start_client):
    client = await start_client(mock.url, resume=1)
    channel = client.chat.foreground.channel

    def drop_frame(frame):
        if isinstance(frame.event, SessionStatus) and frame.event.phase == "COMPLETED":
            del channel.receive_frame
            mock.fault("drop_socket")

    channel.receive_frame = drop_frame
    client.send_message("work")
    await client.wait_for_run()
    assert summarize_transcript(client) == EXPECTED_TRANSCRIPT
    assert len(mock.get_journal().sent("send_message")) == 1


@for_both_servers
async def test_malformed_acknowledgment_keeps_transcript_intact(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mock.fault("broken_frame")
    assert (await client.run_turn("work")).answer_text == "All is done"
    assert summarize_transcript(client) == EXPECTED_TRANSCRIPT
    assert not client.get_updates(MessagesMissed)
    assert len(mock.get_journal().sent("send_message")) == 1


@for_both_servers
async def test_reconnect_recovers_runs_that_ended_during_outage(mock, start_client, has_cursors):
    client = await start_client(mock.url, resume=1)
    client.send_message("slow")
    await client.wait_until(lambda: client.answer_text == "First half")
    await start_outage(mock, client)
    await asyncio.to_thread(mock.wait_for_gate, "back")
    other = await start_client(mock.url, resume=1)
    mock.release_gate("slow")
    await other.wait_for_run()
    await other.run_turn("fail")
    mock.release_gate("back")
    assert (await client.wait_for_run()).phase == "COMPLETED"
    await client.wait_until(lambda: client.chat.foreground.view.phase == "FAILED")
    assert client.get_updates(Reconnected)
    if has_cursors:
        assert client.answer_text == "First half second halfPartly"
        assert client.get_texts(transcript.PromptText) == ["fail"]
    else:
        assert client.answer_text == "First half second half"
        assert [message.content for message in client.get_updates(MessagesMissed)[0].messages] == [
            "fail"
        ]


@for_both_servers
async def test_cancel_during_outage_is_sent_after_reconnect(mock, start_client):
    client = await start_client(mock.url, resume=1)
    client.send_message("slow")
    client.send_message("queued")
    await client.wait_until(lambda: client.answer_text and client.get_updates(MessageQueued))
    await start_outage(mock, client)
    assert client.chat.sender.cancel_run()
    assert client.returned_texts == ["queued"]
    mock.release_gate("back")
    assert (await client.wait_for_run()).phase == "CANCELLED"


async def test_unreachable_server_is_reported_once_and_message_is_returned(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mock.fault("status", status=503, path="/api/ws/stream", times=1000)
    mock.fault("drop_socket")
    await client.wait_until(lambda: client.chat.connector.state == "offline")
    client.send_message("unsent", ["data:image/png;base64,AA=="])
    await client.chat.operations.wait_until_empty()
    [returned] = client.get_updates(MessagesReturned)
    assert returned.messages == [PendingMessage("unsent", ("data:image/png;base64,AA==",))]
    [notice] = client.get_texts(Notice)
    assert notice.startswith("Cannot reach")
    assert str(returned.error).startswith("Cannot reach")
    mock.clear_faults()
    assert (await client.run_turn("again")).answer_text == "You said: again"


async def test_connection_error_includes_cause():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        client = RecordingClient(f"http://127.0.0.1:{closed.getsockname()[1]}")
        with pytest.raises(CliError, match="Connection refused"):
            await client.connect_socket()
        await client.chat.close()


@pytest.mark.parametrize("has_cursors", [False])
async def test_generic_error_from_mao_returns_message(mock, start_client):
    client = await start_client(mock.url, resume=1)
    error_frame = Frame(1, Error("overloaded")).encode()
    client.socket.send_command = lambda command: mock.push_frame(error_frame)
    client.send_message("unsent")
    await client.wait_until(lambda: client.get_updates(MessagesReturned))
    assert (client.send_errors, client.chat.foreground.channel.is_busy) == (["overloaded"], False)


async def test_resent_tool_request_executes_once(mock, start_client, local_options, workspace):
    client = await start_client(mock.url, **local_options)
    approve, resent = client.request_approval, asyncio.Event()

    async def approve_after_resend(approval):
        mock.fault("drop_socket")
        await wait_for_journal(
            mock, lambda journal: len(journal.get_received_frames("tool_execute")) == 2
        )
        resent.set()
        return await approve(approval)

    client.request_approval = approve_after_resend
    assert (await client.run_turn("shell")).answer_text == "Ran"
    assert resent.is_set()
    assert (len(client.approvals), (workspace / "log").read_text()) == (1, "ran\n")


async def test_answer_during_outage_is_sent_after_reconnect(mock, start_client):
    client = await start_client(mock.url, resume=1)
    ask = client.ask_questions

    async def answer_questions_offline(session_id, questions):
        await start_outage(mock, client)
        asyncio.get_running_loop().call_soon(mock.release_gate, "back")
        return await ask(session_id, questions)

    client.ask_questions = answer_questions_offline
    mock.release_gate("ask")
    assert (await client.run_turn("ask")).answer_text == "Thanks"
    assert client.question_session_ids == [1]


async def test_run_ends_by_polling_when_final_frame_is_lost(mock, start_client, monkeypatch):
    monkeypatch.setattr("mao_agent.session.subscription._IDLE_TIMEOUT", 0)
    client = await start_client(mock.url, resume=1)
    channel = client.chat.foreground.channel
    receive = channel.receive_frame

    def drop_final_frame(frame):
        if not (isinstance(frame.event, SessionStatus) and frame.event.phase == "COMPLETED"):
            receive(frame)

    channel.receive_frame = drop_final_frame
    await client.run_turn("work")
    assert summarize_transcript(client) == EXPECTED_TRANSCRIPT
