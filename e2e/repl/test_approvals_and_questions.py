"""The approval and question panels."""

import pytest

from tests.support.model import build_tool_call, generate_marker


@pytest.fixture
def local_repl(launch_repl):
    return launch_repl("--local", "--trust", "--permission-level", "READ_ONLY", "resume", "20")


def test_type_ahead_never_approves(local_repl, mock, sandbox):
    local_repl.submit("touch")
    local_repl.type("half")
    local_repl.wait_for("❯ half")
    mock.release_gate("tool")
    local_repl.wait_for("Tab to answer")
    local_repl.type(" a yes")
    local_repl.paste("y")
    local_repl.wait_for("❯ half a yesy")
    local_repl.press("tab")
    local_repl.wait_for("y yes · n no")
    assert "$ touch made" in local_repl.screen
    local_repl.paste("y")
    local_repl.wait_for("❯ half a yesyy")
    local_repl.press("tab")
    local_repl.wait_for("y yes · n no")
    local_repl.press("n", "enter")
    local_repl.wait_for("⏺ Over")
    assert "✗ shell touch made" in local_repl.text
    assert local_repl.rows[-2] == "❯ half a yesyy"
    assert not (sandbox.workspace / "made").exists()


def test_edit_shows_diff_and_changed_file_summary(sandbox, server, model):
    write_reply = {"calls": [build_tool_call("write_file", path="a.txt", content="new\n")]}
    model.add_rule(marker := generate_marker(), write_reply, {"text": "Over"})
    sandbox.connect(server.url, server.create_user().token)
    terminal = sandbox.launch("--local", "--trust", "--permission-level", "READ_ONLY", marker)
    terminal.wait_for("y yes")
    assert "│ +new" in terminal.screen
    terminal.press("y", "enter")
    terminal.wait_for("✓ write_file a.txt")
    terminal.wait_for("1 file changed\n  a.txt  +1 -0")
    assert (sandbox.workspace / "a.txt").read_text() == "new\n"


def test_side_task_approval_shows_id_and_exit_requires_confirmation(local_repl, mock):
    mock.release_gate("tool")
    local_repl.submit("/side touch it")
    local_repl.wait_for("y yes")
    assert "Approve shell? · side task #" in local_repl.screen
    local_repl.submit("/exit")
    local_repl.wait_for("Exit and cancel these side tasks?")
    local_repl.press("y", "enter")
    assert local_repl.wait_exit() == 0
    assert mock.get_journal().sent("cancel", "cancel_side_task")


def test_question_accepts_custom_input(launch_repl, mock):
    terminal = launch_repl()
    terminal.submit("choose")
    terminal.wait_for("Enter choose")
    terminal.press("down", "down")
    terminal.submit("just 绿色")
    terminal.wait_for("Which colour? → just 绿色")
    terminal.wait_for("Noted")
    [frame] = mock.get_journal().sent("ask_user_questions_result")
    assert frame["data"]["answers"][0]["customInput"] == "just 绿色"
