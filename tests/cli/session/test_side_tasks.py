import asyncio

import pytest

from mao_agent.errors import CliError
from mao_agent.session.updates import (
    Notice,
    SessionOpened,
    SideTaskEnded,
    SideTaskPromoted,
    SideTaskWaiting,
)
from tests.support.terminal import wait_for_journal

for_both_servers = pytest.mark.parametrize("has_cursors", [True, False], ids=["ours", "mao"])


@for_both_servers
async def test_side_task_runs_in_background_and_is_promoted_with_history(mock, start_client):
    client = await start_client(mock.url, resume=1)
    chat = client.chat
    task_id = await chat.side_tasks.start_task("slow")
    assert [task.id for task in chat.registry.list_running_sessions()] == [task_id]
    assert list(chat.foreground.side_tasks) == [task_id]
    assert (await client.run_turn("meanwhile")).answer_text == client.answer_text
    with pytest.raises(CliError):
        await chat.side_tasks.promote_task(task_id)
    mock.release_gate("slow")
    await client.wait_until(lambda: client.get_updates(SideTaskEnded))
    assert (client.answer_text, chat.registry.list_running_sessions()) == (
        "You said: meanwhile",
        [],
    )
    assert client.get_session_ids(SideTaskEnded) == [task_id]
    assert await chat.side_tasks.find_default_task() == task_id
    new_id = await chat.side_tasks.promote_task(task_id)
    assert (client.get_updates(SideTaskPromoted), client.session_id) == (
        [SideTaskPromoted(task_id, new_id)],
        new_id,
    )
    assert client.get_updates(SessionOpened)[-1].recap[-1].content == "First half second half"


async def test_side_task_and_parent_can_be_opened_while_busy(mock, start_client):
    client = await start_client(mock.url, resume=1)
    client.send_message("slow parent")
    task_id = await client.chat.side_tasks.start_task("slow side", is_fresh=True)
    await client.chat.side_tasks.open_session(task_id)
    assert client.chat.foreground.channel.is_busy
    await client.chat.side_tasks.open_parent()
    client.clear_updates(before=client.get_updates(SessionOpened)[-1])
    mock.release_gate("slow")
    await client.wait_for_run()
    assert (client.session_id, client.answer_text) == (1, "First half second half")


async def test_promotion_while_foreground_session_is_busy_reports_new_id(mock, start_client):
    client = await start_client(mock.url, resume=2)
    client.send_message("slow")
    # Without the gate, the request can finish before the first promotion yields to the second.
    mock.fault("delay", path="*/promote-side-task", gate="promotion")
    promotion = asyncio.create_task(client.chat.side_tasks.promote_task(20))
    await asyncio.to_thread(mock.wait_for_gate, "promotion")
    with pytest.raises(CliError, match="being promoted already"):
        await client.chat.side_tasks.promote_task(20)
    mock.release_gate("promotion")
    new_id = await promotion
    with pytest.raises(CliError, match="Session not found"):
        await client.chat.side_tasks.promote_task(20)
    assert client.get_updates(SideTaskPromoted) == [SideTaskPromoted(20, new_id)]
    assert (client.session_id, client.get_texts(Notice)) == (2, [f"Open it with /resume {new_id}."])


async def test_unstored_session_rejects_side_task(mock, start_client):
    client = await start_client(mock.url)
    with pytest.raises(CliError, match="Send a message first"):
        await client.chat.side_tasks.start_task("aside")
    assert not mock.get_journal().get_requests("POST")


async def test_side_task_is_created_once_across_reconnect(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mock.fault("drop_socket")
    task_id = await client.chat.side_tasks.start_task("aside")
    await client.wait_until(lambda: client.get_updates(SideTaskEnded))
    assert [child.id for child in await client.chat.side_tasks.list_tasks()] == [task_id]


async def test_side_task_questions_and_tool_requests_are_handled(
    mock, start_client, local_options, workspace
):
    client = await start_client(mock.url, resume=5, **local_options)
    mock.release_gate("ask")
    question_task_id, tool_task_id = [
        await client.chat.side_tasks.start_task(text) for text in ("ask", "shell")
    ]
    await client.wait_until(lambda: len(client.get_updates(SideTaskEnded)) == 2)
    assert (client.question_session_ids, client.approvals[0].session_id) == (
        [question_task_id],
        tool_task_id,
    )
    assert set(client.get_session_ids(SideTaskWaiting)) == {question_task_id, tool_task_id}
    assert (workspace / "log").read_text() == "ran\n"


@pytest.mark.parametrize(("resume", "cancel_count"), [(1, 1), (5, 2)], ids=["cloud", "local"])
async def test_exit_cancels_owned_run_and_only_local_side_tasks(
    mock, start_client, resume, cancel_count
):
    client = await start_client(mock.url, resume=resume, trust=True)
    client.send_message("slow")
    client.send_message("queued")
    await client.chat.side_tasks.start_task("slow")
    assert await client.chat.close() == ["queued"]
    await wait_for_journal(mock, lambda journal: len(journal.sent("unsubscribe")) == 2)
    assert len(mock.get_journal().sent("cancel")) == cancel_count
