"""Terminals with different models and keys share one personal server."""

import json
from contextlib import AsyncExitStack

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from mao_agent.config.settings import get_settings_path
from mao_server import cluster
from tests.cli.session.recorder import open_client
from tests.server.personal.test_personal import connect_user, fetch_answer, kill_server
from tests.support.api import wait_until
from tests.support.environment import isolate_environment
from tests.support.model import generate_marker
from tests.support.server import fetch_rows


@pytest.fixture(autouse=True)
def clean_environment(directory, tmp_path, monkeypatch):
    isolate_environment(monkeypatch, directory)
    for name in "XDG_STATE_HOME", "XDG_CONFIG_HOME":
        monkeypatch.setenv(name, str(tmp_path))


@pytest.fixture
async def base_url():
    """Serve endpoints at `base_url`/NAME that answer with their name, the model and the key."""

    async def echo_request(request):
        body = await request.json()
        api_key = request.headers.get("Authorization", "none").removeprefix("Bearer ")
        words = request.match_info["name"], body["model"], api_key, body.get("reasoning_effort")
        choice = {"delta": {"content": " ".join(filter(None, words))}, "finish_reason": "stop"}
        text = f"data: {json.dumps({'choices': [choice]})}\n\ndata: [DONE]\n\n"
        return web.Response(text=text, content_type="text/event-stream")

    app = web.Application()
    app.router.add_post("/{name}/chat/completions", echo_request)
    async with TestServer(app) as server:
        yield f"http://127.0.0.1:{server.port}"


@pytest.fixture
def configure_shell(monkeypatch, base_url):
    def set_variables(description):
        """`description` is "ENDPOINT MODEL KEY", or "" for a shell without variables."""
        name, model, api_key = description.split() or ("", "", "")
        monkeypatch.setenv("OPENAI_BASE_URL", name and f"{base_url}/{name}")
        monkeypatch.setenv("MAO_MODEL", model)
        monkeypatch.setenv("OPENAI_API_KEY", "" if api_key == "none" else api_key)

    return set_variables


@pytest.fixture
async def open_terminal(configure_shell):
    async with AsyncExitStack() as stack:

        def start_client(description, **options):
            configure_shell(description)
            return stack.enter_async_context(open_client(None, None, **options))

        yield start_client


async def get_route(client):
    return (await client.run_turn("hello")).answer_text


@pytest.mark.parametrize("other", ["two m k2", "two n k2", "one n k1", "one m k2", "one m none"])
async def test_other_terminal_changes_neither_endpoint_nor_key(open_terminal, other):
    started, unstarted = await open_terminal("one m k1"), await open_terminal("one m k1")
    assert await get_route(started) == "one m k1"
    other_client = await open_terminal(other)
    routes = [await get_route(client) for client in (other_client, started, unstarted)]
    assert routes == [other, "one m k1", "one m k1"]


async def test_resumed_session_changes_endpoint_only_on_request(open_terminal):
    first = await open_terminal("one m k1")
    await get_route(first)
    await open_terminal("one m k3")
    for shell, options, expected_route in (
        ("", {}, "one m k1"),
        ("two m k2", {}, "one m k1"),
        ("two m k2", {"model": "m"}, "two m k2"),
        ("one m k1", {}, "two m k2"),
    ):
        client = await open_terminal(shell, resume=first.session_id, **options)
        assert await get_route(client) == expected_route


async def test_terminal_without_variables_uses_the_model_it_displayed(open_terminal):
    await open_terminal("one m k1")
    client = await open_terminal("")
    await open_terminal("two m k2")
    assert await get_route(client) == "one m k1"


async def test_restarted_server_gets_each_key_from_its_own_terminal(open_terminal, directory):
    closed = await open_terminal("two m k2")
    await get_route(closed)
    await closed.socket.close()
    client = await open_terminal("one m k1")
    await get_route(client)
    await kill_server(directory / "server.pid")

    async def has_reconnected():
        return client.connection_count == 2

    await wait_until(has_reconnected)
    await open_terminal("one m k3")
    assert await get_route(client) == "one m k1"

    keyless = await open_terminal("one m k1", resume=closed.session_id)
    keyless.send_message("kept")
    await keyless.wait_until(lambda: keyless.send_errors)
    assert keyless.returned_texts == ["kept"]
    assert "/two. Start mao-agent with that model and OPENAI_API_KEY" in keyless.send_errors[0]


async def test_sessions_of_first_schema_keep_their_endpoint(open_terminal, directory, base_url):
    user, database_url = connect_user(), cluster.ensure_cluster(directory)
    await fetch_rows(database_url, "UPDATE model SET is_default = false")
    insert_sql = """
        INSERT INTO model (name, vendor_id, base_url, context_window, is_default, personal)
        VALUES ('old', 'old', $1, 256000, true, true) RETURNING id"""
    [(model_id,)] = await fetch_rows(database_url, insert_sql, f"{base_url}/release/")
    sessions = await user.create_session(), await user.create_session(modelId=model_id)
    assert await get_route(await open_terminal("two old k2")) == "two old k2"
    await open_terminal("release newer k1")
    for session in sessions:
        client = await open_terminal("two old k2", resume=session["id"])
        assert await get_route(client) == "release old k1"
    assert await fetch_answer(user, "a new session") == "two old k2"


async def test_named_models_have_their_own_keys_and_settings(open_terminal, base_url, monkeypatch):
    name = generate_marker()
    get_settings_path().parent.mkdir()
    get_settings_path().write_text(f"""
        model = "small"
        [models.{name}]
        model = "m"
        base_url = "{base_url}/one"
        api_key_env = "BIG_KEY"
        context_window = 5000
        reasoning_effort = "high"
        [models.small]
        model = "m"
        base_url = "{base_url}/one"
        api_key_env = "SMALL_KEY"
        [models.unset]
        model = "m"
        base_url = "{base_url}/one"
        api_key_env = "UNSET_KEY"
    """)
    monkeypatch.setenv("BIG_KEY", "big-key")
    monkeypatch.setenv("SMALL_KEY", "small-key")
    client = await open_terminal("")
    assert await get_route(client) == "one m small-key"
    await client.chat.sender.select_model(name.upper())
    assert await get_route(client) == "one m big-key high"
    assert client.chat.foreground.context_window == 5000
    assert await get_route(await open_terminal("", model=name)) == "one m big-key high"
    assert await get_route(await open_terminal("two n k2")) == "two n k2"

    await client.chat.sender.select_model("unset")
    client.send_message("kept")
    await client.wait_until(lambda: client.send_errors)
    assert "UNSET_KEY" in client.send_errors[0]
