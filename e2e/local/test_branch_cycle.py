"""Conversation and files go back, forward and together, against a real server."""

import signal

import pytest

from mao_harness.steps import say
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder


def confirm_command(terminal, command, preview, outcome, count=1):
    terminal.press("ctrl+u")
    terminal.submit(command)
    terminal.wait_until(lambda: "y yes" in terminal.screen and preview in terminal.screen, preview)
    terminal.press("y", "enter")
    terminal.wait_for(outcome, count=count)


def count_rounds(environment):
    path = f"/sessions/{environment.get_newest_session_id()}/rounds"
    return len(environment.get_json(path)["rounds"])


def test_undo_redo_and_merge_move_files_with_the_conversation(environment):
    notes, side_file = environment.workspace / "notes", environment.workspace / "side"
    notes.write_text("1\n2\n3\n4\n")
    terminal = environment.launch_repl("--yolo")
    say(terminal, environment.script_command("echo agent >> notes", "Added."), "Added.")

    notes.write_text("1\n2\n3\n4\nrewritten\n")
    terminal.submit("/undo")
    terminal.wait_for("these files conflict: notes")
    assert count_rounds(environment) == 1
    notes.write_text("user\n2\n3\n4\nagent\n")
    confirm_command(terminal, "/undo", "M notes", "Undid 1 round")
    assert (notes.read_text(), count_rounds(environment)) == ("user\n2\n3\n4\n", 0)
    confirm_command(terminal, "/redo", "M notes", "Restored 1 round")
    assert (notes.read_text(), count_rounds(environment)) == ("user\n2\n3\n4\nagent\n", 1)

    terminal.submit("/side --worktree " + environment.script_command("echo x > side", "Wrote."))
    terminal.wait_for("finished")
    assert not side_file.exists()
    confirm_command(terminal, "/merge", "A side", "Merged side task")
    assert (side_file.read_text(), count_rounds(environment)) == ("x\n", 2)
    terminal.wait_until(lambda: "1 unread" not in terminal.screen, "the merged task to be read")
    confirm_command(terminal, "/undo", "D side", "Undid 1 round", count=2)
    assert not side_file.exists()
    confirm_command(terminal, "/merge", "A side", "Merged side task", count=2)
    assert side_file.exists()


@pytest.mark.parametrize(
    ("is_handled", "is_killed"),
    [(False, True), (True, True), (True, False)],
    ids=["request lost, killed", "reply lost, killed", "reply lost"],
)
def test_interrupted_rewind_is_completed(environment, tmp_path, is_handled, is_killed):
    created_file = environment.workspace / "created"
    with in_thread(Recorder(environment.user.url, tmp_path / "cassette.jsonl")) as proxy:
        environment.sandbox.connect(proxy.url, environment.user.token)
        terminal = environment.launch_repl("--yolo")
        say(terminal, environment.script_command("touch created", "Made."), "Made.")
        terminal.submit("/undo")
        terminal.wait_for("D created")
        for path in "*/rewind", "*/rounds":
            proxy.fault("status", path=path, status=503, handled=is_handled, times=1000)
        terminal.press("y", "enter")
        terminal.wait_for("as soon as the server answers")
        if is_killed:
            terminal.child.kill(signal.SIGKILL)
            terminal.wait_exit()
        assert (created_file.exists(), count_rounds(environment)) == (True, 0 if is_handled else 1)
        proxy.clear_faults()
        terminal = environment.launch_repl() if is_killed else terminal
        terminal.wait_for("Completed an interrupted change")
        assert (created_file.exists(), count_rounds(environment)) == (False, 0)
