import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.mock.account import TOKEN
from tests.support.api import User

COMMAND = sys.executable, "-m", "mao_mock"
RELEASE_CASSETTE = Path(__file__).with_name("release_cassette.jsonl")  # never record it again
CLIENT = sys.executable, "-m", "mao_agent", "--local", "--trust", "--yolo", "-p", "Use the tools"


def run_command(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, text=True, **options)


@contextmanager
def start_listener(*arguments):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, *arguments], **pipes) as process:
        try:
            yield process, User(process.stdout.readline().strip(), TOKEN, 1, "demo")
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


async def test_generate_serve_record_and_replay_work_end_to_end(tmp_path):
    scenario, cassette_path = tmp_path / "account.yaml", tmp_path / "cassette.jsonl"
    assert run_command("generate", "-o", scenario).returncode == 0
    with (
        start_listener("serve", scenario) as (_, upstream_user),
        start_listener("record", cassette_path, "--upstream", upstream_user.url) as (
            recorder,
            user,
        ),
    ):
        page = await user.get("/sessions", limit=20)
        await user.get("/agents")
        port_conflict = run_command(
            "serve", scenario, "--port", upstream_user.url.rpartition(":")[2]
        )
    assert (page["total"], recorder.returncode) == (477, 0)
    assert port_conflict.stderr.startswith("mao-mock: Cannot listen on port")
    assert "--force" in run_command("record", cassette_path, "--upstream", upstream_user.url).stderr

    with start_listener("replay", cassette_path) as (player, user):
        assert await user.get("/sessions", limit=20) == page
        player.terminate()
        assert "never asked for: request 2 GET /api/v1/agents" in player.stderr.read()
    assert player.returncode == 1


@pytest.fixture
def replay_release_cassette(tmp_path):
    (workspace := tmp_path / "another directory").mkdir()
    (workspace / "a.txt").write_text("one\n")
    env = {"PATH": os.environ["PATH"], "HOME": str(tmp_path), "TZ": "Pacific/Kiritimati"}
    env["MAO_DATA_DIR"] = str(tmp_path / "data")
    options = {"cwd": workspace, "env": env, "input": "", "start_new_session": True}
    return lambda *command: run_command("replay", RELEASE_CASSETTE, "--", *command, **options)


def test_release_cassette_replays_in_another_directory(replay_release_cassette, tmp_path):
    result = replay_release_cassette(*CLIENT, "--model", "alpha")
    assert (result.returncode, result.stdout) == (0, "Done.\n"), result.stderr
    assert (tmp_path / "another directory" / "a.txt").read_text() == "two\n"


def test_replay_stops_command_and_descendants_at_first_mismatch(replay_release_cassette):
    # The `sleep` inherits the pipes, so the call returns only if it is stopped too.
    script = 'trap "" TERM; sleep 600 & "$@"; wait'
    result = replay_release_cassette("sh", "-c", script, "sh", *CLIENT, "--model", "beta")
    assert result.returncode == 1
    assert result.stderr.endswith("  body.modelId: recorded 1, got 2\n")


def test_replay_prints_mismatch_once(replay_release_cassette):
    # The client ignores SIGTERM, so that it has time to print its own error.
    result = replay_release_cassette(
        "sh", "-c", 'trap "" TERM; "$@"', "sh", *CLIENT, "--model", "beta"
    )
    assert result.stderr.count("body.modelId") == 1


def test_replay_fails_when_successful_command_omits_requests(replay_release_cassette):
    result = replay_release_cassette("true")
    assert result.returncode == 1
    assert ":2: never asked for: request 1 GET /api/v1/agents" in result.stderr


def test_replay_returns_exit_status_of_command(tmp_path):
    (cassette_path := tmp_path / "empty.jsonl").write_text('{"format":"mao-cassette/1"}')
    assert run_command("replay", cassette_path, "--", "sh", "-c", "exit 7").returncode == 7


async def test_forced_record_keeps_equivalent_cassette(start_mock, tmp_path):
    (upstream, _), cassette_path, contents = start_mock(), tmp_path / "c.jsonl", []
    for path in "/sessions/7", "/sessions/7", "/agents":
        with start_listener("record", cassette_path, "--upstream", upstream.url, "--force") as (
            _,
            user,
        ):
            await user.get(path)
        contents.append(cassette_path.read_bytes())
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600]
    assert contents[0] == contents[1] != contents[2]


async def test_generate_imports_into_real_server(user):
    arguments = "generate", "--sessions", "12", "--into", user.url
    assert (
        run_command(*arguments, env={"MAO_TOKEN": user.token}).stdout == "Imported 12 sessions.\n"
    )
    assert len(await user.get("/sessions")) == 12
    assert "stopped after 0 sessions" in run_command(*arguments, env={"MAO_TOKEN": "wrong"}).stderr


@pytest.mark.parametrize(
    ("arguments", "expected_error"),
    [
        (["serve", "missing.yaml"], "missing.yaml: No such file"),
        (["replay", RELEASE_CASSETTE, "--", "missing"], "Cannot run missing: No such file"),
        (["record", "cassette", "--upstream", "localhost"], "must have the form http://HOST:PORT"),
        (["generate", "--into", "http://127.0.0.1"], "Set MAO_TOKEN"),
    ],
)
def test_invalid_input_prints_one_error_line(tmp_path, arguments, expected_error):
    result = run_command(*arguments, cwd=tmp_path, env={})
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert expected_error in result.stderr
