"""What a successful switch carries over, shows and leaves with the previous session."""

import pytest

from mao_agent.session.attachment import Draft
from mao_agent.session.updates import MessageQueued, MessagesReturned, SessionOpened
from mao_protocol.events import ContentDelta, Frame, TodoUpdated
from mao_protocol.objects import Todo
from tests.cli.session.switching_helpers import (
    FIRST_STATE,
    LIST_ROUTE,
    SECOND_STATE,
    FakePicker,
    for_both_servers,
    get_frame_session_ids,
    get_state,
)
from tests.support.terminal import wait_for_journal


@for_both_servers
async def test_d1_e16_all_state_and_next_message_belong_to_new_session(mock, start_client):
    client = await start_client(mock.url, resume=1)
    assert get_state(client) == FIRST_STATE
    mark = mock.get_journal_length()
    assert await client.chat.finder.select_session("2", FakePicker())
    assert get_state(client) == SECOND_STATE
    assert client.last_session_id == 2
    await client.run_turn("hello")
    journal = mock.get_journal(mark)
    assert (
        get_frame_session_ids(journal, "subscribe"),
        get_frame_session_ids(journal, "unsubscribe"),
    ) == ([2], [1])
    assert len(journal.get_requests("PUT", "/api/v1/sessions/1/read")) == 1
    assert not journal.get_requests(*LIST_ROUTE)
    [sent] = journal.sent("send_message")
    assert (sent["sessionId"], sent["data"]["modelId"]) == (2, 2)


async def test_tools_run_in_target_sessions_subdirectory(
    mock, start_client, local_options, workspace
):
    client = await start_client(mock.url, **local_options)
    await client.switch_session(6)
    await client.run_turn("shell")
    assert (workspace / "sub" / "log").read_text() == "ran\n"


async def test_other_devices_session_is_read_only(mock, start_client, local_options):
    client = await start_client(mock.url, **local_options)
    await client.switch_session(12)
    client.send_message("hello")
    await client.wait_until(lambda: client.get_updates(MessagesReturned))
    assert "mao-agent resume 12" in client.send_errors[-1]
    assert not mock.get_journal().sent("send_message")


@for_both_servers
@pytest.mark.parametrize("policy", ["wait", "cancel"])
async def test_d4_e7_e8_running_session_is_followed_and_never_cancelled(mock, start_client, policy):
    client = await start_client(mock.url, if_running=policy)
    await client.switch_session(3)
    assert client.get_updates(SessionOpened)[0].is_running
    assert (client.chat.foreground.channel.is_watching, client.chat.foreground.channel.is_busy) == (
        True,
        False,
    )
    assert not client.chat.sender.cancel_run()
    mock.release_gate("slow")
    assert (await client.wait_for_run()).phase == "COMPLETED"
    assert client.answer_text == "First half second half"
    assert not mock.get_journal().sent("cancel")


async def test_d4_partial_answer_is_shown_immediately(mock, start_client):
    client = await start_client(mock.url, resume=3)
    await client.wait_until(lambda: client.answer_text == "First half")
    assert client.chat.sender.cancel_run(include_watched=True)
    assert (await client.wait_for_run()).phase == "CANCELLED"


@for_both_servers
async def test_d5_d11_recap_is_three_rounds_even_with_replay_full(mock, start_client):
    client = await start_client(mock.url, resume=2, replay_full=True)
    await client.switch_session(1)
    await client.switch_session(2)
    first, _other, second = client.get_updates(SessionOpened)
    assert (first.is_switch, len(first.recap)) == (False, 8)
    assert second.is_switch
    assert [message.content for message in second.recap] == [*"bBcCd", "reply of two"]


async def test_e17_f12_draft_is_never_stored_and_exit_marks_new_session(mock, start_client):
    client = await start_client(mock.url)
    await client.switch_session(1)
    await client.run_turn("hello")
    assert await client.chat.close() == []
    journal = mock.get_journal()
    assert not journal.get_requests("POST", "/api/v1/sessions")
    assert [request.path for request in journal.get_requests("PUT")] == ["/api/v1/sessions/1/read"]
    await wait_for_journal(
        mock, lambda journal: get_frame_session_ids(journal, "unsubscribe") == [1]
    )


async def test_f12_draft_is_stored_once_at_its_first_message(mock, start_client):
    client = await start_client(mock.url, model="beta")
    assert not mock.get_journal().get_requests("POST")
    mock.fault("status", status=503, method="POST", handled=True)
    client.send_message("one")
    client.send_message("two")
    await client.wait_for_run(2)
    assert client.answer_text == "You said: oneYou said: two"
    assert client.chat.foreground.view.title == "one"
    assert client.chat.foreground.model_name == "beta"
    assert (await client.chat.finder.list_candidates()).total == 3


async def test_queue_and_late_frames_stay_with_previous_session(mock, start_client):
    client = await start_client(mock.url, resume=3)
    client.send_message("marker")
    await client.wait_until(lambda: client.get_updates(MessageQueued))
    await client.switch_session(2)
    client.clear_updates()
    mock.push_frame(Frame(3, TodoUpdated([Todo("marker")])).encode())
    mock.push_frame(Frame(2, ContentDelta("marker", execution_id="old")).encode())
    mock.release_gate("slow")
    await wait_for_journal(
        mock, lambda journal: get_frame_session_ids(journal, "unsubscribe") == [3]
    )
    assert get_frame_session_ids(mock.get_journal(), "send_message") == [3]
    assert get_state(client) == SECOND_STATE
    assert "marker" not in repr(client.updates)


async def test_updates_carry_their_session_id(mock, start_client):
    client = await start_client(mock.url, resume=1)
    await client.run_turn("work")
    assert set(client.session_ids) == {1}
    client.clear_updates()
    await client.switch_session(2)
    await client.run_turn("work")
    assert set(client.session_ids) == {2}


async def test_switch_passes_typeahead_workspace_and_executor_to_new_session(
    mock, start_client, local_options
):
    client = await start_client(mock.url, resume=5, **local_options)
    previous = client.chat.foreground
    previous.draft = Draft("unfinished", images=["image"])
    await client.switch_session(6)
    current = client.chat.foreground
    assert (previous.draft, current.draft) == (Draft(images=["image"]), Draft("unfinished"))
    assert (current.mode, current.workspace) == ("LOCAL", previous.workspace)
    assert current.executor is previous.executor is not None
