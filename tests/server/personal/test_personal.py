"""The personal server, started through the client's discovery function."""

import json
import os
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import aiohttp
import platformdirs
import psutil
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import InvalidHandshake

from mao_agent.client.personal import ensure_server
from mao_agent.errors import CliError
from mao_protocol.discovery import get_data_directory, is_locked
from mao_server import cluster
from tests.support.admin import run_mao_server
from tests.support.api import ApiResponseError, User, join_text_deltas, wait_until
from tests.support.environment import isolate_environment
from tests.support.model import embed_replies, generate_marker, run_scripted_model
from tests.support.processes import wait_for_exit
from tests.support.server import fetch_rows

API_KEY = "sk-only-in-memory"
CONNECT_SCRIPT = """
from mao_agent.client.personal import ensure_server
print(ensure_server({}, lambda _: None).url)
"""
DISCONNECT_LISTENER_SQL = """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE query LIKE '%transaction_read_only%' AND pid <> pg_backend_pid()"""


@pytest.fixture(autouse=True)
def clean_environment(directory, monkeypatch):
    isolate_environment(monkeypatch, directory)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(directory / "config"))


def connect_user(is_demo=False):
    server = ensure_server(is_demo, lambda step: None)
    return User(server.url, server.token, 0, "me")


def get_process(pid_file):
    return psutil.Process(int(pid_file.read_text().split()[0]))


def get_process_tree(directory):
    """Return the server and postmaster processes of `directory`, and their children."""
    parents = [get_process(directory / name) for name in ("server.pid", "postgres/postmaster.pid")]
    return [*parents, *(child for parent in parents for child in parent.children())]


async def kill_server(pid_file):
    get_process(pid_file).kill()

    async def is_unlocked():
        return not is_locked(pid_file) and not is_locked(pid_file.with_suffix(".json"))

    await wait_until(is_unlocked)


async def fetch_answer(user, text):
    connection = await user.open_socket()
    frames = await connection.run_turn((await user.create_session())["id"], text)
    connection.abort_connection()
    return join_text_deltas(frames)


def test_concurrent_clients_share_one_server(directory):
    command = [sys.executable, "-c", CONNECT_SCRIPT.format(False)]
    with ThreadPoolExecutor() as pool:
        urls = set(pool.map(lambda _: subprocess.check_output(command, text=True), range(3)))
    assert urls == {f"{connect_user().url}\n"}
    assert (directory / "postgres.log").read_text().count("ready to accept connections") == 1


def test_connecting_to_running_server_skips_slow_imports():
    connect_user()
    script = f"{CONNECT_SCRIPT.format(False)}import sys; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"asyncio", "subprocess", "http.client", "platformdirs"} & set(modules)


async def test_cluster_is_sized_for_one_user(directory):
    connect_user()
    rows = await fetch_rows(cluster.ensure_cluster(directory), "SHOW max_connections")
    assert rows[0][0] == "64"


async def test_server_rejects_other_users_and_browsers(directory):
    user = connect_user()
    assert (directory / "server.json").stat().st_mode & 0o777 == 0o600
    sockets = get_process(directory / "server.pid").net_connections()
    assert {connection.laddr.ip for connection in sockets} == {"127.0.0.1"}
    for headers in {"Origin": "http://page.invalid"}, {"Host": "page.invalid"}:
        with pytest.raises(ApiResponseError, match="403"):
            await user.get("/sessions", headers=headers)
    with pytest.raises(InvalidHandshake):
        await connect(f"ws{user.url[4:]}/api/ws/stream", origin="http://page.invalid", proxy=None)
    async with aiohttp.request("PUT", f"{user.url}/api/personal/models", json={}) as response:
        assert response.status == 401
    async with aiohttp.request("GET", f"{user.url}/metrics") as response:
        assert response.status == 404


async def test_killed_server_restarts_without_contacting_old_port(directory, monkeypatch):
    old_user, identity = connect_user(), ensure_server(False, print).identity
    session = await old_user.create_session(title="kept")
    await kill_server(directory / "server.pid")
    with (
        socket.create_server(
            ("127.0.0.1", int(old_user.url.rpartition(":")[2]))
        ) as impostor_listener,
        run_scripted_model("--api-key-env", "KEY", env={"KEY": API_KEY}) as model,
    ):
        with monkeypatch.context() as patch:
            patch.setenv("MAO_MODEL", "mine")
            patch.setenv("OPENAI_BASE_URL", model.url)
            patch.setenv("OPENAI_API_KEY", f"{API_KEY}\n")
            connect_user()
        new_client = connect_user()  # a client without these variables keeps the model
        assert await fetch_answer(new_client, embed_replies("hi", {"text": "hello"})) == "hello"
        impostor_listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            impostor_listener.accept()

    assert ensure_server(False, print).identity == identity
    assert (await new_client.get(f"/sessions/{session['id']}"))["title"] == "kept"
    with pytest.raises(ApiResponseError, match="401"):
        await User(new_client.url, old_user.token, 0, "me").get("/sessions")
    assert API_KEY not in str(get_process(directory / "server.pid").environ())
    assert API_KEY not in str(
        await fetch_rows(cluster.ensure_cluster(directory), "SELECT model::text FROM model")
    )
    assert not [
        path
        for path in directory.iterdir()
        if path.is_file() and API_KEY.encode() in path.read_bytes()
    ]


def test_address_file_owned_by_another_user_is_rejected(monkeypatch):
    connect_user()
    other_uid = os.geteuid() + 1
    monkeypatch.setattr(os, "geteuid", lambda: other_uid)
    with pytest.raises(CliError, match="belongs to another user"):
        connect_user()


async def test_killed_database_is_restarted(directory):
    user = connect_user()
    get_process(directory / "postgres/postmaster.pid").kill()

    async def try_list_agents():
        with suppress(ApiResponseError):
            return await user.get("/agents")

    assert await wait_until(try_list_agents)


async def test_warning_is_logged_as_json(directory):
    connect_user()
    (log_path := directory / "server.log").write_text("")

    async def disconnect_and_read_log():
        await fetch_rows(cluster.ensure_cluster(directory), DISCONNECT_LISTENER_SQL)
        return [line for line in log_path.read_text().splitlines() if "is unavailable" in line]

    record = json.loads((await wait_until(disconnect_and_read_log))[0])
    assert (record["level"], record["logger"]) == ("warning", "mao_server.db.connector")


def test_print_mode_skips_unused_imports(directory, model):
    def parse_module_names(import_log):
        return {line.rpartition("|")[2].strip() for line in import_log.splitlines()}

    connect_user()  # the first start also imports the migration runner
    run_mao_server("stop", MAO_DATA_DIR=directory)
    (log_path := directory / "server.log").write_text("")
    variables = {"MAO_MODEL": "m", "OPENAI_BASE_URL": model.url, "PYTHONPROFILEIMPORTTIME": "1"}
    variables["XDG_STATE_HOME"] = str(directory / "state")
    command = [sys.executable, "-m", "mao_agent", "-p", embed_replies("hi", {"text": "hello"})]
    client = subprocess.run(
        command, env=os.environ | variables, input="", capture_output=True, text=True
    )
    assert client.stdout.strip() == "hello"
    client_modules, server_modules = map(parse_module_names, (client.stderr, log_path.read_text()))
    assert "mao_protocol.events" in client_modules & server_modules
    assert not client_modules & {"shutil", "prompt_toolkit", "markdown_it", "psutil", "sqlite3"}
    assert not client_modules & {"mao_agent.session.branches", "mao_agent.local.toolbox"}
    assert not server_modules & {"anyio", "argon2", "rich", "pydantic", "structlog.processors"}


@pytest.mark.parametrize(
    ("variables", "expected_text"),
    [
        ({"MAO_MODEL": "x"}, "requires OPENAI_BASE_URL"),
        ({"MAO_MODEL": "x", "OPENAI_BASE_URL": "127.0.0.1:1"}, "must look like"),
        ({"MAO_DATABASE_URL": "postgresql:///mao?host=/nonexistent"}, "Cannot reach the database"),
        ({"MAO_DATA_DIR": "/dev/null/data"}, "Not a directory"),
    ],
)
def test_invalid_setting_is_reported(monkeypatch, variables, expected_text):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(CliError, match=expected_text):
        connect_user()


async def test_personal_model_is_rejected_in_shared_database(user, database_url, monkeypatch):
    monkeypatch.setenv("MAO_DATABASE_URL", database_url)
    monkeypatch.setenv("MAO_MODEL", "mine")
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    models_before = await user.get("/models/active")
    with pytest.raises(CliError, match="has other users"):
        connect_user()
    monkeypatch.delenv("MAO_MODEL")
    assert await connect_user().get("/models/active") == models_before


async def test_run_completes_after_disconnect_and_idle_server_exits(directory, model, monkeypatch):
    run_mao_server("stop", MAO_DATA_DIR=directory)
    monkeypatch.setenv("MAO_IDLE_SECONDS", "2")
    monkeypatch.setenv("MAO_MODEL", "mine")
    monkeypatch.setenv("OPENAI_BASE_URL", model.url)
    user, gate = connect_user(), generate_marker()
    connection, session = await user.open_socket(), await user.create_session()
    await connection.send_message(
        session["id"], embed_replies("slow", {"text": "done", "gate": gate})
    )
    await connection.read_until_type("session_status", phase="RUNNING")
    processes = get_process_tree(directory)
    connection.abort_connection()
    model.release_gate(gate)
    await wait_for_exit(processes)
    phase_sql = "SELECT phase FROM session WHERE id = $1"
    assert (await fetch_rows(cluster.ensure_cluster(directory), phase_sql, session["id"]))[0][
        0
    ] == "COMPLETED"


def test_non_numeric_idle_timeout_is_reported(directory, monkeypatch):
    run_mao_server("stop", MAO_DATA_DIR=directory)
    monkeypatch.setenv("MAO_IDLE_SECONDS", "10m")
    with pytest.raises(CliError, match="MAO_IDLE_SECONDS"):
        connect_user()


async def test_interrupted_demo_is_reseeded_and_stop_kills_orphans(directory, monkeypatch):
    monkeypatch.setenv("MAO_DATABASE_URL", "ignored by the demo")
    demo_directory = directory / "demo"

    async def is_partly_seeded():
        is_seeding = is_locked(demo_directory / "helper-generate.pid")
        return is_seeding and await fetch_rows(
            cluster.ensure_cluster(demo_directory), "SELECT FROM session"
        )

    command = [sys.executable, "-c", CONNECT_SCRIPT.format(True)]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as client_process:
        await wait_until(is_partly_seeded)
        client_process.kill()
        await kill_server(demo_directory / "server.pid")
    assert (demo_directory / "unseeded").exists()

    user = connect_user(is_demo=True)
    assert len(await user.get("/sessions")) == 477
    assert all("scripted" in model["name"] for model in await user.get("/models/active"))
    assert await fetch_answer(user, embed_replies("hi", {"text": "hello"})) == "hello"

    processes = get_process_tree(demo_directory)
    await kill_server(demo_directory / "server.pid")
    assert is_locked(demo_directory / "helper-model.pid")
    assert run_mao_server("stop", MAO_DATA_DIR=directory).stdout == "Stopped.\n"
    await wait_for_exit(processes)


@pytest.mark.parametrize("xdg_data_home", ["", "/somewhere"])
def test_default_data_directory_matches_platformdirs(monkeypatch, xdg_data_home):
    monkeypatch.delenv("MAO_DATA_DIR")
    monkeypatch.setenv("XDG_DATA_HOME", xdg_data_home)
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    assert get_data_directory() == platformdirs.user_data_path("mao-sessions").resolve()
