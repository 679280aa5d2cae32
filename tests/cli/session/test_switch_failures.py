"""A switch that is rejected, fails or is cancelled changes nothing."""

import asyncio

import pytest

from mao_agent.client.threads import run_in_thread
from mao_agent.session import switching
from tests.cli.session.switching_helpers import (
    FIRST_STATE,
    LIST_ROUTE,
    SECOND_STATE,
    FakePicker,
    get_error_text,
    get_frame_session_ids,
    get_state,
)

FAULTS = {
    "session": ("status", {"status": 500, "path": "*/sessions/2"}),
    "history": ("status", {"status": 500, "path": "*/messages"}),
    "snapshot": ("missing_snapshot", {}),
}


async def test_d4_e6_if_running_fail_rejects_switch(mock, start_client):
    client = await start_client(mock.url, resume=1, if_running="fail")
    assert "--if-running=fail): #3" in await get_error_text(client.switch_session(3))
    assert get_state(client) == FIRST_STATE


async def test_d8_e1_switch_is_rejected_during_owned_run(mock, start_client):
    client = await start_client(mock.url, resume=1)
    client.send_message("slow")  # not even acknowledged when the switch is requested
    mark = mock.get_journal_length()
    assert "/cancel" in await get_error_text(client.switch_session(2))
    await client.wait_until(lambda: client.answer_text)
    assert "/cancel" in await get_error_text(client.chat.finder.select_session("", FakePicker(2)))
    journal = mock.get_journal(mark)
    assert not journal.sent("subscribe", "unsubscribe")
    assert not journal.get_requests(*LIST_ROUTE)


@pytest.mark.parametrize("step", FAULTS)
@pytest.mark.parametrize("resume", [1, None], ids=["session", "draft"])
async def test_d9_e9_failure_at_any_step_changes_nothing(
    mock, start_client, step, resume, monkeypatch
):
    client = await start_client(mock.url, resume=resume)
    before, attached, mark = get_state(client), client.chat.foreground, mock.get_journal_length()
    mock.fault(FAULTS[step][0], **FAULTS[step][1])
    monkeypatch.setattr(
        "mao_agent.session.subscription._SNAPSHOT_TIMEOUT", 0.1 if step == "snapshot" else 60
    )
    await get_error_text(client.switch_session(2))
    assert client.chat.foreground is attached
    assert get_state(client) == before
    assert client.last_session_id == resume
    monkeypatch.setattr("mao_agent.session.subscription._SNAPSHOT_TIMEOUT", 60)
    assert (await client.run_turn("still here")).answer_text == "You said: still here"
    journal = mock.get_journal(mark)
    assert get_frame_session_ids(journal, "unsubscribe") == ([] if step == "session" else [2])
    assert get_frame_session_ids(journal, "send_message") != [2]


async def test_e9_offline_switch_error_includes_resume_command(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mock.fault("status", status=503, path="/api/ws/stream", times=1000)
    mock.fault("drop_socket")
    await client.wait_until(lambda: client.chat.connector.state == "offline")
    assert "mao-agent resume 2" in await get_error_text(client.switch_session(2))
    assert get_state(client) == FIRST_STATE


async def test_d9_failed_mark_read_does_not_stop_switch(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mock.fault("status", status=500, path="*/read")
    await client.switch_session(2)
    assert get_state(client) == SECOND_STATE


@pytest.mark.parametrize("is_failing", [False, True])
async def test_e15_input_during_switch_waits_for_its_result(mock, start_client, is_failing):
    client = await start_client(mock.url, resume=1)
    mock.fault("delay", path="*/sessions/2", gate="held")
    if is_failing:
        mock.fault("status", status=500, path="*/messages")
    switch = asyncio.create_task(client.switch_session(2))
    await asyncio.to_thread(mock.wait_for_gate, "held")
    client.send_message("one")
    client.send_message("two")
    mock.release_gate("held")
    await asyncio.gather(switch, return_exceptions=True)
    await (client.chat.operations.wait_until_empty() if is_failing else client.wait_for_run(2))
    assert client.returned_texts == (["one", "two"] if is_failing else [])
    assert get_frame_session_ids(mock.get_journal(), "send_message") == (
        [] if is_failing else [2, 2]
    )


async def test_cancel_ends_switch_when_last_response_arrives_simultaneously(
    start_client, mock, monkeypatch
):
    client = await start_client(mock.url, resume=1)
    requested, response = asyncio.Event(), asyncio.Future()

    def intercept_call(function, *args):
        if function != client.rest.list_side_tasks:
            return run_in_thread(function, *args)
        requested.set()
        return response

    monkeypatch.setattr(switching, "run_in_thread", intercept_call)
    switch = asyncio.create_task(client.switch_session(3))
    await requested.wait()
    response.set_result([])
    switch.cancel()
    await asyncio.wait([switch])
    assert switch.cancelled()
