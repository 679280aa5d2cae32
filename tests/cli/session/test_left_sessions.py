"""What a session keeps to itself after `/new`."""

from mao_agent.session.inbox import Inbox
from mao_protocol import events, objects
from mao_protocol.inbox import InboxState
from mao_protocol.phases import Phase
from tests.support.api import wait_until


async def leave_after_sending(client, *texts):
    inbox = Inbox(client.chat.registry, client.chat.transport, on_change=lambda: None)
    for text in texts:
        client.send_message(text)
    await client.wait_until(lambda: client.chat.foreground.channel.is_owned)
    await client.chat.open_new_session()
    return inbox


async def wait_for_state(inbox, expected_state):
    async def has_state():
        return list(inbox.get_local_states().values()) == [expected_state]

    await wait_until(has_state)


async def test_question_waits_until_its_session_is_open(mock, start_client):
    client = await start_client(mock.url, resume=1)
    inbox = await leave_after_sending(client, "ask")
    mock.release_gate("ask")
    await wait_for_state(inbox, InboxState.QUESTION)
    await client.run_turn("work")
    assert client.question_session_ids == []
    await client.chat.side_tasks.open_session(1)
    await client.wait_until(lambda: "Thanks" in client.answer_text)
    assert client.question_session_ids == [1]


async def test_rejected_message_returns_to_its_own_session(mock, start_client):
    client = await start_client(mock.url, resume=1)
    inbox = await leave_after_sending(client, "slow", " ")  # the server rejects an empty message
    mock.release_gate("slow")
    await wait_for_state(inbox, InboxState.UNREAD)
    assert client.returned_texts == []
    await client.chat.side_tasks.open_session(1)
    assert (client.returned_texts, len(client.send_errors)) == ([" "], 1)


async def test_parent_phase_event_keeps_subagent_approval_until_run_ends(mock, start_client):
    client = await start_client(mock.url, resume=1)
    inbox = Inbox(client.chat.registry, client.chat.transport, on_change=lambda: None)
    parent = objects.Session(id=2, phase=Phase.RUNNING, pending_approval_count=1)
    states = []
    for event in (
        events.InboxSnapshot(objects.Inbox([parent])),
        events.SessionListUpdate(Phase.RUNNING),
        events.SessionListUpdate(Phase.CANCELLED),
    ):
        for listener in list(client.chat.registry.frame_listeners):
            listener(events.Frame(2, event))
        states += [item.state for item in inbox.list_items()]
    assert states == [InboxState.APPROVAL, InboxState.APPROVAL, InboxState.UNREAD]
