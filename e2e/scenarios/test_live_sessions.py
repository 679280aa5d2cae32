"""Several live sessions in one terminal: `/new`, `/inbox`, approvals, notifications and exit."""

import json
import re
import signal

import pytest

from e2e.scenarios.steps import LOGIN_TITLE, say, without_cassette
from mao_mock.scenario import Step, Tool, Turn

FIRST_HALF = "The first half is done."
BELL = re.compile(r"\x1b\][^\x07]*\x07|(\x07)")


def count_bells(terminal):
    return sum(map(bool, BELL.findall(terminal.raw)))


def open_first_inbox_row(terminal, expected_row):
    terminal.submit("/inbox")
    terminal.wait_until(lambda: re.search(f"❯ {expected_row}", terminal.screen), expected_row)
    terminal.press("enter")


def start_long_task(stage):
    terminal = stage.repl(LOGIN_TITLE)
    terminal.submit("Run the long task")
    terminal.wait_for(FIRST_HALF)
    return terminal, stage.ids[LOGIN_TITLE]


def test_left_run_continues_and_ends_in_the_inbox(stage):
    terminal, left_id = start_long_task(stage)
    terminal.submit("Would a cache help?")
    terminal.wait_status("1 queued")
    terminal.type("half a thought")
    terminal.type("\x1bn")
    terminal.wait_status("ready", "new session", "1 running")
    say(terminal, "Another task")
    stage.release("long task")
    stage.mock.wait_for(lambda journal: "hide" in str(journal.get_received_frames("content_delta")))
    terminal.wait_status("ready", "1 unread")
    new_session_text = terminal.text.partition("── New session ──")[2]
    assert not re.search("second half|cache|thought", new_session_text)

    open_first_inbox_row(terminal, f"#{left_id} +{LOGIN_TITLE}.*○ unread")
    terminal.wait_for("A cache would hide the problem.")
    terminal.wait_until(lambda: "❯ half a thought" in terminal.screen, "the draft")
    terminal.press("esc")
    terminal.wait_gone("half a thought")
    stage.quit(terminal)
    session_ids = [frame["sessionId"] for frame in stage.journal().sent("send_message")]
    assert [session_id == left_id for session_id in session_ids] == [True, False, True]


def test_inbox_switches_during_a_run_and_exit_names_it(stage):
    terminal, left_id = start_long_task(stage)
    terminal.submit("/resume")
    terminal.wait_for("/new and /inbox switch and leave it running.")
    terminal.submit("/new Run the long task again")
    terminal.wait_for(FIRST_HALF, count=2)
    open_first_inbox_row(terminal, f"#{left_id} .*● running")
    terminal.wait_for(FIRST_HALF, count=3)
    terminal.wait_status("working", f"#{left_id}", "1 running")
    terminal.submit("/new")
    terminal.wait_status("ready", "2 running")
    stage.quit(terminal)
    stage.release("long task")

    farewell = terminal.text.partition("These keep running:")[2]
    assert re.match(rf"\n#{left_id} {LOGIN_TITLE}\n#\d+ Run the long task again", farewell)
    assert not stage.journal().sent("cancel")
    assert len(stage.journal().get_requests("GET", f"/api/v1/sessions/{left_id}")) == 1
    assert f"\x1b]2;running · #{left_id} {LOGIN_TITLE} · mao-agent\x07" in terminal.raw
    assert "\x1b[23;0t" in terminal.raw


@pytest.mark.parametrize("target", ["mock"])
def test_run_timer_continues_across_switches(stage):
    terminal, left_id = start_long_task(stage)

    def read_run_seconds():
        match = re.search(r"working (\d+)s", terminal.status)
        return int(match[1]) if match else 0

    terminal.wait_until(lambda: read_run_seconds() >= 1)
    terminal.submit("/new")
    terminal.wait_status("ready", "1 running")
    open_first_inbox_row(terminal, f"#{left_id} .*● running")
    terminal.wait_status("working", f"#{left_id}")
    assert read_run_seconds() >= 1


@pytest.fixture
def shell_stage(account, build_stage):
    call = Tool("shell", json.dumps({"command": "echo ran >> log"}))
    account.turns.insert(0, Turn([Step(gate="call"), Step(tool=call), Step(say="Logged.")], "Log"))
    return build_stage()


def answer_approval(terminal, session_id):
    terminal.wait_until(lambda: "y yes" in terminal.screen, "an approval")
    assert f"Approve shell? · session #{session_id} · Log it" in terminal.screen
    assert terminal.status.startswith("Waiting for approval")
    terminal.press("y", "enter")
    terminal.wait_for("Logged.")


@without_cassette
def test_approval_waits_in_its_session_and_outlives_its_terminal(shell_stage, sandbox):
    first = shell_stage.repl(None, "--local", "--trust")
    first.submit("Log it")
    session_id = first.wait_for(re.compile(r"working.* · #(\d+)"))[1]
    first.submit("/new")
    first.wait_status("new session")
    shell_stage.release("call")
    first.wait_status("ready", "Waiting for approval (1)")
    first.wait_until(lambda: count_bells(first) == 1, "the bell")
    assert "Approve" not in first.text
    assert re.search(
        rf"\n{session_id} .*Waiting for approval", sandbox.run("ls", "--running").stdout
    )
    first.press("ctrl+d")
    first.wait_for(re.compile(rf"Exit and cancel these runs\?.*\n│ #{session_id} Log it"))

    second = shell_stage.repl(None, "--local", "--trust")
    second.submit("/resume")
    second.wait_for("▸ Waiting for approval")
    second.press("esc")
    second.wait_for("Cancelled.")
    open_first_inbox_row(second, f"#{session_id} .*Waiting for approval · another terminal")
    second.wait_for("This approval belongs to another terminal.")
    assert count_bells(second) == 0
    first.child.kill(signal.SIGHUP)
    answer_approval(second, session_id)
    assert (sandbox.workspace / "log").read_text() == "ran\n"


@pytest.mark.parametrize("target", ["mock"])
def test_settings_turn_off_bell_and_title(shell_stage, sandbox):
    path = sandbox.home / ".config/mao-sessions/config.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("notifications = false\nwindow_title = false\n")
    terminal = shell_stage.repl(None, "--local", "--trust")
    shell_stage.release("call")
    terminal.submit("Log it")
    answer_approval(terminal, terminal.wait_for(re.compile(r"session #(\d+)"))[1])
    assert not re.search(r"\x07|\x1b\]", terminal.raw)


@without_cassette
def test_ephemeral_session_is_erased_after_an_answer_or_a_cancel(stage, sandbox):
    result = sandbox.run("-p", "--ephemeral", "Hello")
    assert (result.returncode, result.stdout) == (0, "Noted, thank you.\n")
    terminal = sandbox.launch("-p", "--ephemeral", "Run the long task")
    stage.mock.wait_for(
        lambda journal: "first" in str(journal.get_received_frames("content_delta"))
    )
    terminal.child.kill(signal.SIGTERM)
    terminal.wait_exit()

    assert stage.get_sessions_by_title().keys() == stage.ids.keys()
    assert stage.journal().get_requests("DELETE")[0].query == {"purge": "1"}
    assert "needs -p and a new" in sandbox.run("-p", "--ephemeral", "--continue", "Hi").stderr


def test_inbox_of_a_mao_server(account, serve, sandbox):
    account.sessions[1].unread = True
    mock = serve(account, cursors=False)
    terminal = sandbox.launch("Run the long task")
    terminal.wait_for(FIRST_HALF)
    terminal.submit("/new")
    terminal.wait_status("ready", "1 running")
    terminal.submit("/inbox")
    terminal.wait_for(re.compile("Weekly report.*○ unread.*\n.*Run the long task.*● running"))
    terminal.press("r", "enter")
    terminal.wait_gone("Weekly report")
    mock.release_gate("long task")
    terminal.wait_for(re.compile("Run the long task.*○ unread"))

    unread = json.loads(sandbox.run("ls", "--unread", "--output-format", "json").stdout)
    assert [session["title"] for session in unread] == ["Run the long task"]
    assert sandbox.run("ls", "--running").stdout == ""
    assert not mock.get_journal().sent("subscribe_inbox")
