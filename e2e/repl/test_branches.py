"""`/rewind`, `/undo`, `/redo`, `/fork` and `/merge` in CLOUD sessions."""

import pytest

ACCOUNT = """
format: mao-scenario/1
sessions:
  - id: 1
    title: Main
    history:
      - {user: first question, assistant: first answer}
      - {user: second question, assistant: second answer}
      - {user: third question, assistant: third answer}
    side_tasks:
      - {id: 2, title: Aside, history: [{user: aside, assistant: the side finding}]}
turns:
  - {when: hold this, steps: [{say: Holding}, {gate: hold}]}
  - {when: question, steps: [{say: fresh answer}]}
"""


@pytest.fixture
def mock(serve):
    return serve(ACCOUNT)


def confirm_command(terminal, command, question):
    terminal.submit(command)
    terminal.wait_for(question)
    terminal.press("y", "enter")


def test_rewind_returns_the_message_and_other_terminal_follows(launch_repl):
    terminal, observer = launch_repl("resume", "1"), launch_repl("resume", "1")
    terminal.submit("/rewind")
    terminal.wait_for("❯ 3  third question")
    terminal.press("up", "enter")
    terminal.wait_for("Undo 2 rounds?")
    terminal.press("y", "enter")
    terminal.wait_for("Undid 2 rounds")
    terminal.wait_for("❯ second question", count=2)
    observer.wait_for("the last round is now ──\n❯ first question\n⏺ first answer")
    terminal.press("ctrl+u")
    confirm_command(terminal, "/redo", "Redo 2 rounds?")
    observer.wait_for("third answer", count=2)
    confirm_command(terminal, "/undo", "Undo 1 round?")
    terminal.wait_for("Undid 1 round.")
    terminal.wait_for("❯ third question", count=3)
    terminal.press("enter")
    for repl in terminal, observer:
        repl.wait_for("fresh answer")
    terminal.wait_status("ready")
    terminal.submit("/redo")
    terminal.wait_for("There is nothing to redo.")


def test_invalid_declined_and_busy_rewinds_change_nothing(launch_repl, mock):
    terminal = launch_repl("resume", "1")
    for command, message in ("/rewind 4", "the last is 3"), ("/fork x", "takes a round number"):
        terminal.submit(command)
        terminal.wait_for(message)
    terminal.submit("/undo")
    terminal.wait_for("Undo 1 round?")
    terminal.press("n", "enter")
    terminal.wait_for("Cancelled.")
    terminal.submit("hold this")
    terminal.wait_for("Holding")
    terminal.submit("/undo")
    terminal.wait_for("still running")
    assert not [entry for entry in mock.get_journal() if entry.method == "POST"]


def test_side_answer_is_read_and_merged_once_then_session_is_forked(launch_repl):
    terminal = launch_repl("resume", "1")
    terminal.submit("/side")
    terminal.wait_for("r read")
    terminal.press("r")
    terminal.wait_for("│ the side finding")
    terminal.press("m")
    terminal.wait_for("Merge side task #2 into session #1?")
    terminal.press("y", "enter")
    terminal.wait_for("❯ [Merged from side task #2] Aside\n⏺ the side finding")
    terminal.submit("/merge")
    terminal.wait_for("already merged")
    terminal.submit("/side")
    terminal.wait_for("Aside  merged")
    terminal.press("esc")
    terminal.wait_gone("Esc close")
    terminal.submit("/fork 1")
    terminal.wait_for("Main (fork) ──\n❯ first question\n⏺ first answer")
    assert terminal.text.count("second question") == 1


def test_commands_report_that_a_mao_server_lacks_them(serve, sandbox):
    serve(ACCOUNT, cursors=False)
    terminal = sandbox.launch("resume", "1")
    terminal.wait_status("ready")
    for count, command in enumerate(("/undo", "/rewind", "/redo", "/fork", "/merge"), 1):
        terminal.submit(command)
        terminal.wait_for("The server lacks this feature", count=count)
