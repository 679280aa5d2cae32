"""Server requests to this process, and the start-up of a resumed session."""

import asyncio

import pytest

from mao_agent.errors import CliError, ExitCode
from mao_agent.local.approval import Decision
from mao_protocol import events
from tests.cli.session.recorder import RecordingClient
from tests.support.terminal import wait_for_journal


def encode_tool_request(session_id, workspace):
    arguments = '{"path":"made","content":""}'
    request = events.ToolExecute("r", "write_file", arguments, str(workspace))
    return events.Frame(session_id, request).encode()


async def test_cloud_client_declines_tool_request(mock, start_client, workspace):
    await start_client(mock.url, resume=1)
    mock.push_frame(encode_tool_request(1, workspace))
    await wait_for_journal(mock, lambda journal: journal.sent("tool_error"))
    assert not (workspace / "made").exists()


async def test_tool_request_for_unattached_session_is_declined(
    mock, start_client, local_options, workspace
):
    await start_client(mock.url, **local_options)
    mock.push_frame(encode_tool_request(5, workspace))
    await wait_for_journal(mock, lambda journal: journal.sent("tool_error"))
    assert not (workspace / "made").exists()


@pytest.mark.parametrize(
    ("cause", "expected_count"), [("snapshot", 1), ("malformed_frame", 2), ("reconnect", 2)]
)
async def test_deferral_is_resent_only_if_a_frame_may_have_been_lost(
    mock, start_client, local_options, cause, expected_count
):
    client = await start_client(mock.url, permission_level="READ_ONLY", **local_options)
    decision = asyncio.get_running_loop().create_future()
    client.request_approval = lambda _approval: asyncio.wait_for(decision, None)
    client.send_message("shell")
    await wait_for_journal(mock, lambda journal: journal.sent("tool_deferred"))
    channel = client.chat.foreground.channel
    if cause == "malformed_frame":
        mock.push_frame("{")
    elif cause == "reconnect":
        mock.fault("drop_socket", after=0)
    await wait_for_journal(mock, lambda j: len(j.sent("tool_deferred")) >= expected_count)
    await channel.refresh_view()
    decision.set_result(Decision.YES)
    assert (await client.wait_for_run()).answer_text == "Ran"
    assert len(mock.get_journal().sent("tool_deferred")) == expected_count
    assert len(mock.get_journal().sent("tool_approval")) == 1


@pytest.mark.parametrize("has_cursors", [False])
async def test_mao_broadcasts_are_answered_only_for_owned_run(
    mock, start_client, local_options, workspace
):
    client = await start_client(mock.url, resume=5, **local_options)
    mock.push_frame(encode_tool_request(5, workspace))
    mock.push_frame(events.Frame(5, events.SkillSyncRequired("theirs")).encode())
    mock.push_frame(events.Frame(5, events.SessionTitleUpdated("seen")).encode())
    await client.wait_until(lambda: client.chat.foreground.view.title == "seen")
    client.send_message("slow")
    await client.wait_until(lambda: client.answer_text)
    mock.push_frame(events.Frame(5, events.SkillSyncRequired("skills")).encode())
    mock.push_frame(events.Frame(5, events.McpSyncRequired("mcp")).encode())
    await wait_for_journal(mock, lambda journal: journal.sent("mcp_tools_report"))
    answers = mock.get_journal().sent(
        "skill_sync_done", "mcp_tools_report", "tool_result", "tool_error"
    )
    assert [answer["syncId"] for answer in answers] == ["skills", "mcp"]


async def test_question_in_watched_run_does_not_trigger_on_question_fail(mock, start_client):
    watcher = await start_client(mock.url, resume=1, on_question="fail")
    sender = await start_client(mock.url, resume=1)
    mock.release_gate("ask")
    await sender.run_turn("ask")
    assert (await watcher.wait_for_run()).phase == "COMPLETED"
    assert (watcher.question_session_ids, watcher.chat.registry.requests.has_rejected_question) == (
        [],
        False,
    )


async def test_resume_adopts_mode_and_workspace_after_trust_prompt(mock, start_client, workspace):
    declining_client = RecordingClient(mock.url, resume=6)
    declining_client.is_approving = False
    with pytest.raises(CliError) as raised:
        await declining_client.chat.start_session()
    await declining_client.chat.close()
    assert raised.value.exit_code is ExitCode.REFUSED
    client = await start_client(mock.url, resume=6)
    assert (client.chat.foreground.mode, client.chat.foreground.workspace) == (
        "LOCAL",
        workspace / "sub",
    )
    assert client.confirmations == ["Trust this folder?"]
    assert (await start_client(mock.url, resume=6)).confirmations == []


async def test_trust_flag_does_not_cover_server_provided_directory(
    mock, start_client, workspace, monkeypatch
):
    monkeypatch.chdir(workspace.with_name("ws2"))
    declining_client = RecordingClient(mock.url, resume=6, trust=True)
    declining_client.is_approving = False
    with pytest.raises(CliError, match="not trusted"):
        await declining_client.chat.start_session()
    await declining_client.chat.close()
    monkeypatch.chdir(workspace)
    assert (await start_client(mock.url, resume=6, trust=True)).confirmations == []


async def test_resume_rebinds_other_devices_session_after_confirmation(
    mock, start_client, local_options
):
    client = await start_client(mock.url, resume=12, **local_options)
    assert "Take it over" in client.confirmations[0]
    assert (await client.run_turn("shell")).answer_text == "Ran"


async def test_continue_falls_back_to_newest_session_when_last_is_deleted(mock, start_client):
    first = await start_client(mock.url, resume=2)
    assert (await start_client(mock.url, resume="last")).session_id == 2
    first.rest.delete_session(2)
    assert (await start_client(mock.url, resume="last")).session_id == 3


async def test_max_duration_cancels_owned_run(mock, start_client):
    client = await start_client(mock.url, max_duration=0.01)
    assert (await client.run_turn("slow")).phase == "CANCELLED"
