"""`mao-e2e record`: the generated test, its secrets, and the grouping of keys into actions."""

import re
import sys
from itertools import pairwise

import pytest

from mao_harness.record.actions import Action, ActionLog, Snapshot
from mao_harness.record.script import Script
from mao_harness.record.waits import StatusWait, TextWait, choose_waits
from mao_harness.steps import say
from mao_mock.secrets import SecretRedactor

API_KEY = "sk-" + "abcdefghij" * 4
ACCOUNT = f"""
format: mao-scenario/1
token: recorded-token
models: [alpha, beta]
turns:
  - when: long task
    steps: [{{say: Half of it is done.}}, {{gate: half}}, {{say: " Now all is done."}}]
  - steps: [{{say: "Rotate {API_KEY} today, please."}}]
"""


def test_recorded_test_passes_offline_and_fails_for_a_changed_client(sandbox, serve):
    mock = serve(ACCOUNT)
    arguments = "record", "chat", "--upstream", mock.url
    terminal = sandbox.launch(*arguments, program="mao-e2e", env={"MAO_TOKEN": "recorded-token"})
    terminal.wait_status("ready")
    say(terminal, f"My key is {API_KEY}", "today, please.")
    terminal.submit("Run the long task")
    terminal.wait_for("Half of it is done.")
    mock.release_gate("half")
    terminal.wait_for("Now all is done.")
    terminal.wait_status("ready")
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0, terminal.text

    source = (sandbox.workspace / "e2e/test_chat.py").read_text()
    files = source + (sandbox.workspace / "e2e/cassettes/chat.jsonl").read_text()
    assert "abcdefghij" not in files
    assert "recorded-token" not in files
    assert 'terminal.submit("My key is [secret]")' in source
    assert 'terminal.wait_for("Half of it is done. Now all is done.")' in source

    journal_length = mock.get_journal_length()
    command = "-m", "pytest", "--disable-plugin-autoload", "--junitxml=junit.xml"
    result = sandbox.run(*command, program=sys.executable)
    assert result.returncode == 0, result.stdout
    client_options = "-p", "mao_harness.plugin", "--mao-client", "mao-agent --model beta"
    result = sandbox.run(*command, *client_options, program=sys.executable)
    assert result.returncode == 1
    for report in result.stdout, (sandbox.workspace / "junit.xml").read_text():
        assert re.search(r"modelId: recorded \w+, got 2", report)
        assert "Timed out" not in report
    assert mock.get_journal_length() == journal_length


@pytest.mark.parametrize(
    ("reads", "expected"),
    [
        (["hel", "p\x7flo", "\r"], [("submit", "hello")]),
        (["a\x7f", "\x1b[B\x04\x1b"], [("press", "down"), ("press", "ctrl+d"), ("press", "esc")]),
        (["\x1b\r", "\x1b[13;2u"], [("press", "alt+enter"), ("press", "\x1b[13;2u")]),
        (["\x1b[200~a\rb\x1b[201~", "c\rd"], [("paste", "a\rb"), ("paste", "c\rd")]),
    ],
)
def test_keys_are_grouped_into_actions(reads, expected):
    actions = ActionLog()
    for data in reads:
        actions.add_input(data, Snapshot())
    assert [(action.method, *action.arguments) for action in actions] == expected


def test_panel_shortcut_is_not_joined_with_the_next_message():
    actions = ActionLog()
    actions.add_input("y", Snapshot(0, "Promote? y yes"))
    actions.add_input("o", Snapshot(5, "Promoted.\n❯"))
    actions.add_input("k\r", Snapshot(9, "Promoted.\n❯ o"))
    assert [(action.method, action.text) for action in actions] == [("type", "y"), ("submit", "ok")]


APPROVAL_SCREEN = (
    "│ $ make │\n│ y yes · a always │\n╰──╯\n❯\nWaiting for approval · #7 · context 0%"
)


def test_enter_is_joined_with_the_approval_key_that_it_confirms():
    actions = ActionLog()
    actions.add_input("y", Snapshot(0, APPROVAL_SCREEN))
    actions.add_input("\r", Snapshot(1, "$ make\nYes · Enter confirms\n❯ y"))
    assert [(action.method, action.text) for action in actions] == [("submit", "y")]


def test_each_approval_key_waits_for_its_panel():
    first = Snapshot(text=APPROVAL_SCREEN, write_count=1, is_running=True)
    second = Snapshot(text=f"✓ shell make\n{APPROVAL_SCREEN}", write_count=2, is_running=True)
    actions = [
        Action("submit", ["go"], Snapshot(), Snapshot()),
        Action("type", ["y"], first, first),
        Action("type", ["y"], second, second),
    ]
    for previous, action in pairwise(actions):
        *text_waits, status_wait = choose_waits(previous, action, "", SecretRedactor())
        assert status_wait == StatusWait(["Waiting for approval", "#7"])
        assert text_waits[-1] == TextWait("a always", 1)


def test_secret_split_by_a_cursor_key_is_redacted():
    actions = ActionLog()
    actions.add_input(f"use {API_KEY[:9]}\x1b[F{API_KEY[9:]}\r", Snapshot())
    actions.add_input("next\r", Snapshot())
    Script("name", [], {}, None, actions).redact_secrets(SecretRedactor())
    assert [action.text for action in actions] == ["use [secret]", "", "", "next"]


def test_waits_exclude_ages_the_draft_and_the_palette():
    answer = "#7  Weekly report  5 min ago"
    first = Snapshot(text=f"{answer}\n❯\nready · #7 · alpha")
    last = Snapshot(text=f"{answer}\n❯ /todo\n/todo  Show the agent's todos")
    previous = Action("submit", ["hello"], Snapshot(), Snapshot())
    action = Action("submit", ["/todo"], first, last)
    waits = choose_waits(previous, action, f"{answer}\n❯ /todo", SecretRedactor())
    assert [wait.render_statement() for wait in waits] == [
        'terminal.wait_for("Weekly report")',
        'terminal.wait_status("ready", "#7")',
    ]
