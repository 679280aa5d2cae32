"""Checkpoints and worktrees, from the terminal to the files."""

from pathlib import Path

from mao_harness.steps import say
from tests.support.model import build_tool_call


def test_diff_shows_commands_and_subagents_after_restart_until_purge(environment):
    workspace, checkpoints = environment.workspace, environment.sandbox.data / "checkpoints"
    (workspace / "notes").write_text("before\n")
    read_call = build_tool_call("read_file", path="notes")
    environment.run_print_mode(
        environment.script_replies({"calls": [read_call]}, {"text": "Read."})
    )
    assert not checkpoints.exists()

    task = environment.script_command("echo after > notes", "Edited.")
    calls = [
        build_tool_call("write_file", path="created", content="text\n"),
        build_tool_call("spawn_subagent", agent_type="coder", task=task),
    ]
    message = environment.script_replies({"calls": calls}, {"text": "End."})
    environment.run_print_mode(message, "--continue", "--yolo")
    (workspace / "by_user").touch()
    terminal = environment.launch_repl("--continue")
    say(terminal, "/diff", "+after")
    assert "created +1 · added" in terminal.screen
    assert "notes +1 -1" in terminal.screen
    assert "by_user" not in terminal.screen

    def measure_objects():
        return sum(path.stat().st_size for path in checkpoints.glob("*/objects/??/*"))

    assert measure_objects() > 0
    session_id = str(environment.get_newest_session_id())
    environment.sandbox.run("session", "delete", session_id, "--purge", "--yes")
    assert measure_objects() == 0


def test_side_task_keeps_its_worktree_through_promotion(environment):
    workspace = environment.workspace
    (workspace / "notes").write_text("uncommitted\n")
    (workspace / "AGENTS.md").write_text("Use tabs.")
    terminal = environment.launch_repl("--yolo")
    say(terminal, environment.script_replies({"text": "Hello."}), "Hello.")
    task = environment.script_command("echo side >> notes", "Edited.")
    say(terminal, f"/side --worktree {task}", "finished")
    terminal.submit("/promote")
    environment.answer_approval(terminal, "y", "Promote side task")
    terminal.wait_for("Switched to session")
    [session, _parent] = environment.get_json("/sessions")
    worktree = Path(session["workspace"])
    assert (worktree / "notes").read_text() == "uncommitted\nside\n"

    terminal = environment.launch_repl()
    say(terminal, f"/resume {task}", "Switched to session")
    say(terminal, "/diff", "+side")
    calls = [
        build_tool_call("write_file", path="inside", content=""),
        build_tool_call("write_file", path=str(workspace / "outside"), content=""),
    ]
    terminal.submit(message := environment.script_replies({"calls": calls}, {"text": "End."}))
    environment.answer_approval(terminal, "n", "This is outside the workspace.")
    terminal.wait_for("End.")
    assert "Use tabs." in environment.model.get_requests(message)[-1]["messages"][0]["content"]

    environment.run_print_mode(
        environment.script_command("touch resumed", "."), "--continue", "--yolo"
    )
    assert {"inside", "resumed"} < {path.name for path in worktree.iterdir()}
    assert sorted(path.name for path in workspace.iterdir()) == ["AGENTS.md", "notes"]
    assert (workspace / "notes").read_text() == "uncommitted\n"


def test_discard_names_unmerged_changes_and_keeps_a_shared_worktree(environment):
    terminal = environment.launch_repl("--yolo")
    message = environment.script_command("touch main_file", "Created.")
    say(terminal, f"/new --worktree {message}", "Created.")
    worktrees = environment.sandbox.data / "worktrees"

    def discard_task(flags, command, expected_text):
        terminal.submit("/clear")
        say(terminal, f"/side {flags} {environment.script_command(command, '.')}", "finished")
        terminal.submit("/side")
        terminal.wait_for("d discard")
        terminal.press("d")
        environment.answer_approval(terminal, "y", expected_text)
        terminal.wait_for("discarded")
        return sorted(path.name for path in worktrees.rglob("*_file"))

    assert discard_task("--worktree", "touch side_file", "A side_file") == ["main_file"]
    assert discard_task("", "touch shared_file", "stay changed") == ["main_file", "shared_file"]
    session_id = str(environment.get_newest_session_id())
    assert (
        "A shared_file" in environment.sandbox.run("session", "delete", session_id, "--yes").stdout
    )
    assert [*worktrees.rglob("*_file"), *environment.workspace.iterdir()] == []
