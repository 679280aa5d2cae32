"""Inherited signal dispositions and stream modes, line framing and mistyped commands."""

import json
import os
import select
import signal
import subprocess

import pytest

from mao_agent.commands.parser import parse_arguments
from mao_agent.session.registry import SessionRegistry
from mao_protocol.events import ContentDelta
from tests.cli.commands.test_print_mode import spawn_client
from tests.support.command import run_mao_agent
from tests.support.terminal import serve_scenario

LONG_ANSWER = "word " * 40_000 + "end"
SCENARIO = rf"""
turns:
  - {{when: slow, steps: [{{say: First half}}, {{gate: slow}}, {{say: " second half"}}]}}
  - {{when: separators, steps: [{{say: "a\Lb\Pc\Nd\x1ce\vf"}}]}}
  - {{when: long, steps: [{{say: {LONG_ANSWER}}}]}}
"""


@pytest.fixture
def mock(monkeypatch):
    with serve_scenario(SCENARIO) as server:
        monkeypatch.setenv("MAO_BASE_URL", server.url)
        monkeypatch.setenv("MAO_TOKEN", "token")
        yield server


def test_run_under_nohup_survives_sighup(mock):
    with open(os.devnull, "w") as write_only_stdin:  # what nohup substitutes for a terminal
        client = spawn_client("-p", "slow", wrapper=["nohup"], stdin=write_only_stdin)
    mock.wait_for(lambda journal: journal.sent("send_message"))
    client.send_signal(signal.SIGHUP)
    mock.release_gate("slow")
    assert (*client.communicate(), client.returncode) == ("First half second half\n", "", 0)


def test_non_blocking_pipes_lose_no_data_and_keep_their_mode(mock):
    (input_read, input_write), (output_read, output_write) = os.pipe(), os.pipe()
    os.set_blocking(input_read, False)
    os.set_blocking(output_write, False)
    os.write(input_write, b"lo")
    client = spawn_client("-p", stdin=input_read, stdout=output_write)
    while select.select([input_read], [], [], 0)[0]:  # until the client has read the first part
        with pytest.raises(subprocess.TimeoutExpired):
            client.wait(0.01)
    os.write(input_write, b"ng")
    os.close(input_write)
    assert not any(map(os.get_blocking, (input_read, output_write)))
    os.close(input_read)
    os.close(output_write)
    with open(output_read) as output:
        assert output.read() == f"{LONG_ANSWER}\n"
    assert (client.communicate()[1], client.returncode) == ("", 0)


def test_stream_json_has_one_record_per_line_for_splitlines(mock):
    output = run_mao_agent("-p", "separators", "--output-format", "stream-json").stdout
    records = [json.loads(line) for line in output.splitlines()]
    assert records[-1]["result"] == "a\u2028b\u2029c\x85d\x1ce\vf"


def test_frame_handler_error_is_shown_and_client_reconnects(mock, monkeypatch):
    route_frame, errors = SessionRegistry.route_frame, [RuntimeError("handler bug")]

    def fail_once(registry, frame):
        if errors and isinstance(frame.event, ContentDelta):
            raise errors.pop()
        route_frame(registry, frame)

    monkeypatch.setattr(SessionRegistry, "route_frame", fail_once)
    mock.release_gate("slow")
    result = run_mao_agent("-p", "slow", "--timeout-ms", "10000")
    assert (result.exit_code, result.stdout) == (0, "First half second half\n")
    assert "handler bug" in result.stderr


@pytest.mark.parametrize("command", [[], ["ls"], ["session"], ["session", "import"]])
def test_no_color_flag_applies_to_help(command, monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setenv("TERM", "xterm")
    for flags in [], ["--no-color"]:
        with pytest.raises(SystemExit):
            parse_arguments([*flags, *command, "--help"])
        assert ("\x1b" in capsys.readouterr().out) == (not flags)


@pytest.mark.parametrize(
    "command_line",
    [
        "--demo session import F",
        "session --demo import F",
        "--token import session --demo import F",
    ],
)
def test_shared_flags_may_precede_session_action(command_line):
    options = parse_arguments(command_line.split())
    assert (options.command, options.file, options.demo) == ("import", "F", True)


@pytest.mark.parametrize(
    ("command_line", "expected"),
    [("sessions", "session"), ("sessions delete 4", "session"), ("resmue 4", "resume")],
)
def test_mistyped_command_is_not_sent(mock, command_line, expected):
    result = run_mao_agent(*command_line.split())
    assert result.exit_code == 1
    assert f"did you mean `{expected}`" in result.stderr
    assert not mock.get_journal()


@pytest.mark.parametrize(
    "command_line", ["-- sessions", "-p sessions", "sessions are slow", "hello"]
)
def test_prompt_that_resembles_command_is_accepted(command_line):
    assert command_line.endswith(parse_arguments(command_line.split()).prompt)
