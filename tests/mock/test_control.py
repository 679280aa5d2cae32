import asyncio
import os
from socket import create_connection, create_server

import pytest
from websockets.exceptions import ConnectionClosed

from mao_mock import peer
from mao_mock.recording.replay import Replayer
from tests.support.api import ApiResponseError, join_text_deltas


async def test_reset_restores_scenario_and_clears_journal_faults_and_gates(start_mock):
    mock, user = start_mock()
    socket = await user.open_socket()
    await user.delete("/sessions/8")
    mock.release_gate("g")
    await socket.run_turn(7, "slow")
    await socket.send_message(7, "ask")
    await socket.read_until_type("ask_user_questions")
    mock.fault("status", status=500)
    mock.reset()

    with pytest.raises(ConnectionClosed, match="1012"):
        await socket.read_until_run_end()
    assert mock.get_journal() == []
    assert [(s["id"], s["phase"]) for s in await user.get("/sessions")] == [
        (8, "IDLE"),
        (7, "IDLE"),
    ]
    assert await user.fetch_history(7) == []
    await (await user.open_socket()).send_message(7, "slow")
    await asyncio.to_thread(mock.wait_for_gate, "g")


async def test_request_held_at_reset_has_no_effect(start_mock):
    mock, user = start_mock()
    mock.fault("delay", gate="held")
    deletion = asyncio.create_task(user.delete("/sessions/8"))
    await asyncio.to_thread(mock.wait_for_gate, "held")
    mock.reset()
    with pytest.raises(ApiResponseError, match="was reset"):
        await deletion
    assert (await user.get("/sessions/8"))["title"] == "Eight"


async def test_mismatch_is_reported_at_once_and_reset_rewinds_replay(record_cassette, start_mock):
    async def run_turn(user, release=None, model_id=1):
        return await (await user.open_socket()).run_turn(7, "hi", modelId=model_id)

    reported = []
    mock, user = start_mock(Replayer(await record_cassette(run_turn), on_mismatch=reported.append))
    assert mock.get_mismatches() == []
    mismatches = asyncio.create_task(asyncio.to_thread(mock.get_mismatches, 60))
    with pytest.raises(ConnectionClosed):
        await run_turn(user, model_id=2)
    assert await mismatches == reported
    assert reported[0].endswith("body.data.modelId: recorded 1, got 2")
    for _ in range(2):
        mock.reset()
        assert join_text_deltas(await run_turn(user)) == "You said: hi"
        assert mock.get_problems() == []


def test_control_api_refuses_another_user(start_mock, monkeypatch):
    mock, _ = start_mock()
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.raises(ValueError, match="Only the user who started the mock"):
        mock.get_journal()


def test_connection_owner_is_found_by_both_ports():
    with create_server(("127.0.0.1", 0)) as server, create_connection(server.getsockname()) as own:
        client_port, server_port = own.getsockname()[1], server.getsockname()[1]
        assert peer.is_own_connection(client_port, server_port)
        assert not peer.is_own_connection(client_port, server_port + 1)
