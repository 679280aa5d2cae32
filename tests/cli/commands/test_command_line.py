import json
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from mao_agent.commands import flags
from mao_agent.commands.parser import parse_arguments
from tests.support.command import run_mao_agent
from tests.support.model import embed_replies, generate_marker
from tests.support.terminal import serve_scenario

SCENARIO = r"""
sessions:
  - {id: 1, title: "Old \e]0;owned\aone", age: 2d}
  - {id: 2, title: 修复baseUrl登录问题, age: 3m, mode: LOCAL, workspace: /ws}
  - {id: 3, title: Shelved, archived: true}
"""


@pytest.mark.parametrize(
    ("line", "resume", "prompt"),
    [
        ("fix the bug", None, "fix the bug"),
        ("resume", "latest", None),
        ("resume #12 go on", 12, "go on"),
        ("resume go on", "latest", "go on"),
        ("--ascii resume １２ -p go", 12, "go"),
        ("-p resume 12 go", 12, "go"),
        ("--resume 12 go", 12, "go"),
        ("--resume go on", "latest", "go on"),
        ("--resume last week", "latest", "last week"),
        ("--continue 12", "last", "12"),
        ("--model ls update the docs", None, "update the docs"),
        ("help me", None, "help me"),
    ],
)
def test_positionals_parse_into_session_id_and_prompt(line, resume, prompt):
    options = parse_arguments(line.split())
    assert (options.resume, options.prompt) == (resume, prompt)


@pytest.mark.parametrize(
    ("line", "expected_text"),
    [
        *((f"{flag} x", flag) for flag in flags.UNSUPPORTED_FLAGS),
        ("update --check", "update"),
        ("local --serve", "--serve"),
        ("--local --on-approval remote", "--on-approval remote"),
        ("--yolo", "--yolo needs --local"),
        ("--max-duration nan", "--max-duration"),
        ("--timeout-ms -1", "--timeout-ms"),
        ("--frobnicate", "--frobnicate"),
        ("ls --limit x", "--limit"),
        ("search word --running", "--running"),
        ("search word --unread", "--unread"),
        ("resume 99999999999999999999 -p x", "not found"),
        ("--local --workspace /no/such/directory -p x", "/no/such/directory"),
        ("--local --approve-rule nonsense -p x", "nonsense"),
        ("ls --base-url localhost:9080", "http://host:port"),
        ("ls --base-url http://host:port", "http://host:port"),
        ("ls --base-url http://127.0.0.1 --token 令牌", "token"),
        ("ls --token x", "--base-url"),
    ],
)
def test_invalid_usage_prints_one_line_naming_the_argument(line, expected_text):
    exit_code, stdout, stderr = run_mao_agent(*line.split())
    assert (exit_code, stdout, expected_text in stderr, stderr.count("\n")) == (1, "", True, 1)


@pytest.mark.parametrize("command", ["ls", "-p hello"])
def test_unreachable_server_prints_one_line(command):
    with socket.socket() as unlistened_socket:
        unlistened_socket.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{unlistened_socket.getsockname()[1]}"
        exit_code, _stdout, stderr = run_mao_agent(
            *command.split(), "--base-url", url, "--token", "t"
        )
    assert (exit_code, stderr.count("\n")) == (1, 1)
    assert stderr.startswith(f"Cannot reach the server at {url} (Connection refused)")


@pytest.mark.parametrize("cursors", [True, False])
def test_ls_lists_and_filters_sessions(cursors, monkeypatch):
    with serve_scenario(SCENARIO, cursors) as mock:
        monkeypatch.setenv("MAO_BASE_URL", f"{mock.url}/api/v1/")
        monkeypatch.setenv("MAO_TOKEN", "token")
        assert run_mao_agent("resume", 1, "-p", "hello").exit_code == 0
        assert run_mao_agent("ls").stdout.splitlines()[1:] == [
            "1   *  COMPLETED  CLOUD  Assistant  Old one              just now",
            "2      IDLE       LOCAL  Assistant  修复baseUrl登录问题  3 min ago  /ws",
        ]
        for arguments, expected in (["登录"], [2]), (["-n", 1], [1]), (["--archived"], [3]):
            output = json.loads(run_mao_agent("--output-format", "json", "ls", *arguments).stdout)
            assert [session["id"] for session in output] == expected


async def test_session_survives_killed_client_and_age_ignores_time_zone(user, model):
    await user.create_session(title="older")
    command = [sys.executable, "-m", "mao_agent", "--base-url", user.url, "--token", user.token]
    prompt = embed_replies("newest", {"count": 2, "gate": (gate := generate_marker("gate"))})
    with subprocess.Popen([*command, "-p", prompt], stdin=subprocess.DEVNULL) as client:
        model.wait_for_gate(gate)
        client.kill()
    environment = {**os.environ, "TZ": "XYZ-13"}
    output = subprocess.run([*command, "ls"], env=environment, capture_output=True, text=True)
    model.release_gate(gate)
    assert output.stdout.splitlines()[1].split()[-3:] == ["newest", "just", "now"]


def test_argument_parsing_imports_no_expensive_module():
    script = (
        "import sys, mao_agent.__main__ as m, mao_agent.commands.chat; m.parse_arguments([]);"
        "print(*sys.modules)"
    )
    modules = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout
    assert "mao_agent.commands.chat" in modules
    assert not {"msgspec", "http.client", "websockets", "asyncio", "wcwidth"} & set(modules.split())


@pytest.mark.parametrize("command", [[], ["session", "export"]])
def test_help_is_wrapped_to_the_terminal_width(command, monkeypatch, capsys):
    line_counts = []
    for columns in "50", "200":
        monkeypatch.setenv("COLUMNS", columns)
        with pytest.raises(SystemExit):
            parse_arguments([*command, "--help"])
        line_counts.append(len(capsys.readouterr().out.splitlines()))
    assert line_counts[0] > line_counts[1]


def test_help_lists_fork_among_the_session_actions(capsys):
    with pytest.raises(SystemExit):
        parse_arguments(["--help"])
    assert re.search(r"session ACTION ID .*\bfork\b", capsys.readouterr().out)


def test_manual_documents_every_flag():
    manual = (Path(__file__).parents[3] / "docs" / "cli.md").read_text()
    help_text = flags.build_shared_parser().format_help() + flags.build_chat_parser().format_help()
    assert not {flag for flag in re.findall(r"--[a-z-]+[a-z]", help_text) if flag not in manual}
