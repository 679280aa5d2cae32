"""Opens each kind of file that version 0.1.0 wrote, and compares its content."""

import json
import tomllib
from dataclasses import replace
from pathlib import Path

from mao_mock.handle import in_thread
from mao_mock.recording.cassette import load_cassette
from mao_mock.recording.replay import Replayer
from mao_mock.scenario import load_scenario
from mao_mock.simulation.simulation import Simulation
from mao_protocol.discovery import VERSION
from tests.support.api import User, join_text_deltas
from tests.support.command import run_mao_agent
from tests.support.model import embed_replies
from tests.support.release import RELEASE_DIRECTORY, load_release_database, read_release_json
from tests.support.server import create_database, fetch_rows


def select_fields(value, template, ignored_keys=()):
    """Return `value` without the keys that `template` lacks: a later version may add fields."""
    if isinstance(value, dict) and isinstance(template, dict):
        keys = (value.keys() & template.keys()).difference(ignored_keys)
        return {key: select_fields(value[key], template[key], ignored_keys) for key in keys}
    if isinstance(value, list) and isinstance(template, list) and len(value) == len(template):
        return [select_fields(*pair, ignored_keys) for pair in zip(value, template, strict=True)]
    return value


def assert_contains(actual, expected, ignored_keys=()):
    expected = select_fields(expected, expected, ignored_keys)
    assert select_fields(actual, expected, ignored_keys) == expected


def test_personal_server_version_is_package_version():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert ".".join(map(str, VERSION)) == project["version"]


async def test_database_is_migrated_and_usable(cluster_url, start_server, model):
    """`test_schema_upgrade.py` shows that the backup restores to the same rows."""
    url = await load_release_database(create_database(cluster_url))
    user = User(start_server(url, env={"MAIN_KEY": "key"}).url, "", 1, "ada")
    login = await user.post("/auth/login", json={"username": "ada", "password": "pw"})
    user = replace(user, token=login["accessToken"])
    for path, expected in read_release_json("responses.json").items():
        assert_contains(await user.get(path), expected)

    await fetch_rows(url, "UPDATE model SET base_url = $1", model.url)
    socket = await user.open_socket()
    frames = await socket.run_turn(1, embed_replies("again", {"text": "upgraded"}))
    socket.abort_connection()
    assert join_text_deltas(frames) == "upgraded"


async def test_export_is_imported_whole(user, monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    options = "--base-url", user.url, "--token", user.token
    result = run_mao_agent("session", "import", RELEASE_DIRECTORY / "export.json", *options)
    assert result.exit_code == 0, result.stderr
    [session], expected = await user.get("/sessions"), read_release_json("export.json")
    [side_task] = await user.get(f"/sessions/{session['id']}/side-tasks")
    for actual, document in (session, expected), (side_task, *expected["sideTasks"]):
        assert actual["title"] == document["session"]["title"]
        assert_contains(await user.fetch_history(actual["id"]), document["messages"], ["id"])
        todos = await user.get(f"/sessions/{actual['id']}/todos")
        assert_contains(todos, document.get("todos", []), ["id"])


async def test_scenario_and_cassette_serve_recorded_content():
    """The cassette is a recording of the scenario."""
    cassette_path = RELEASE_DIRECTORY / "cassette.jsonl"
    _, *entries = map(json.loads, cassette_path.read_text().splitlines())
    paths = {e["ref"]: e["path"].removeprefix("/api/v1") for e in entries if e["kind"] == "request"}
    responses = {paths[e["ref"]]: e["body"]["data"] for e in entries if e["kind"] == "response"}
    answer = join_text_deltas(entry["body"] for entry in entries if entry["kind"] == "server")
    assert (len(responses), bool(answer)) == (13, True)

    scenario = load_scenario(RELEASE_DIRECTORY / "scenario.yaml")
    for backend in Simulation(scenario), Replayer(load_cassette(cassette_path)):
        with in_thread(backend) as mock:
            user = User(mock.url, "any-token", 1, "demo")
            for path, expected in responses.items():
                assert_contains(await user.get(path), expected, ["createdAt", "updatedAt"])
            socket = await user.open_socket()
            frames = await socket.run_turn(responses["/sessions"][0]["id"], "你好, mock")
            socket.abort_connection()
            assert join_text_deltas(frames) == answer
