import asyncio
import json

import aiohttp
import pytest

from mao_agent.client.personal import ensure_server
from mao_agent.errors import CliError
from mao_protocol.discovery import VERSION
from tests.support.admin import run_mao_server
from tests.support.api import User, join_text_deltas, wait_until
from tests.support.environment import isolate_environment
from tests.support.model import embed_replies, generate_marker
from tests.support.release import load_release_database
from tests.support.server import create_database


@pytest.fixture(autouse=True)
def directory(tmp_path, monkeypatch, model):
    isolate_environment(monkeypatch, tmp_path)
    monkeypatch.setenv("MAO_MODEL", "scripted")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    yield tmp_path
    run_mao_server("stop", MAO_DATA_DIR=tmp_path)


def connect_user(log=lambda message: None, **options):
    server = ensure_server(False, log, **options)
    return User(server.url, server.token, 0, "me")


async def test_next_command_works_after_restore_under_running_server(directory):
    session, backup_path = await connect_user().create_session(), directory / "mao.zip"
    result = run_mao_server("backup", backup_path, MAO_DATA_DIR=directory)
    assert f"private database in {directory}" in result.stderr
    await connect_user().delete(f"/sessions/{session['id']}", purge=1)

    assert "Restored 1" in run_mao_server("restore", backup_path, MAO_DATA_DIR=directory).stdout
    socket = await connect_user().open_socket()
    frames = await socket.run_turn(session["id"], embed_replies("hi", {"text": "restored"}))
    socket.abort_connection()
    assert join_text_deltas(frames) == "restored"


async def test_older_server_is_replaced_once_its_run_ends(directory, model):
    old_user, gate, messages = connect_user(), generate_marker(), []
    session, socket = await old_user.create_session(), await old_user.open_socket()
    await socket.send_message(session["id"], embed_replies("slow", {"text": "done", "gate": gate}))
    await socket.read_until_type("session_status", phase="RUNNING")
    address = json.loads((directory / "server.json").read_text())
    assert address.pop("version") == list(VERSION)
    (directory / "server.json").write_text(json.dumps(address))  # as version 0.1.0 writes it

    assert connect_user(is_chat=False).token == old_user.token
    connecting = asyncio.create_task(asyncio.to_thread(connect_user, messages.append))

    async def is_waiting():
        return any("older personal server" in message for message in messages)

    await wait_until(is_waiting)
    model.release_gate(gate)
    new_user = await connecting
    socket.abort_connection()
    assert new_user.token != old_user.token
    assert (await new_user.fetch_history(session["id"]))[-1]["content"] == "done"
    url, headers = (
        f"{new_user.url}/api/personal/model",
        {"Authorization": f"Bearer {new_user.token}"},
    )
    async with aiohttp.request("PUT", url, headers=headers) as response:
        assert "was upgraded" in (await response.json())["message"]


async def test_personal_server_does_not_migrate_team_database(cluster_url, monkeypatch):
    url = await load_release_database(create_database(cluster_url))
    monkeypatch.setenv("MAO_DATABASE_URL", url)
    with pytest.raises(CliError, match="has schema m001_schema"):
        connect_user()
