"""Deliberate approvals, diffs, command output, `@path` and `!command`."""

import re

from e2e.local.test_approvals import build_shell_reply
from tests.support.model import build_tool_call, embed_replies


def get_last_prompt(environment, message):
    history = environment.model.get_requests(contains=message)[-1]["messages"]
    return [entry["content"] for entry in history if entry["role"] == "user"][-1]


def test_sentence_at_approval_is_a_draft_and_n_carries_an_instruction(environment):
    terminal = environment.launch_repl()
    message = environment.script_replies(build_shell_reply("touch ran"), {"text": "Understood."})
    terminal.submit(message)
    terminal.wait_for("y yes")
    terminal.press(*"actually, dont")
    terminal.wait_for("❯ actually, dont")
    terminal.wait_for("Tab to answer")
    terminal.press("tab")
    terminal.wait_for("y yes")
    terminal.submit("n use make")
    terminal.wait_for("Understood.")
    assert "✗ shell touch ran · Denied: use make\n" in terminal.text
    assert terminal.rows[-2] == "❯ actually, dont"
    assert environment.get_tool_results(message)[0]["error"].endswith(": use make")
    assert not (environment.workspace / "ran").exists()


def test_w_allows_command_in_later_print_mode_run(environment):
    terminal = environment.launch_repl()
    replies = build_shell_reply("echo x >> log"), {"text": "Logged."}
    terminal.submit(environment.script_replies(*replies))
    environment.answer_approval(terminal, "w", "w permanently here")
    terminal.wait_for("Logged.")
    assert environment.run_print_mode(environment.script_replies(*replies)).returncode == 0
    assert (environment.workspace / "log").read_text() == "x\nx\n"


def test_print_mode_prompt_ignores_typeahead_and_forwards_instruction(environment):
    message = environment.script_replies(build_shell_reply("touch ran"), {"text": "Understood."})
    terminal = environment.sandbox.launch(
        "--local", "--trust", "--on-approval", "ask", "-p", message
    )
    terminal.submit("y")
    terminal.wait_for("[y/N/a/w]")
    terminal.submit("actually, dont")
    assert terminal.wait_exit() == 4
    assert environment.get_tool_results(message)[0]["error"].endswith(": actually, dont")
    assert not (environment.workspace / "ran").exists()


def test_exit_in_side_task_asks_before_cancelling_parent_run(environment):
    terminal = environment.launch_repl("--yolo")
    terminal.submit(environment.script_replies(build_shell_reply("sleep 60"), text="parent"))
    terminal.wait_for("○ shell sleep 60")
    terminal.submit("/side aside")
    terminal.wait_for("finished · aside")
    terminal.submit("/side")
    terminal.wait_for("p promote")
    terminal.press("enter")
    terminal.wait_status("side task of")
    terminal.submit("/exit")
    terminal.wait_for(re.compile(r"Exit and cancel these runs\?.*\n│ #\d+ parent"))
    terminal.press(*"yikes")
    terminal.wait_for("❯ yikes")
    terminal.press("ctrl+u")
    environment.answer_approval(terminal, "y")
    assert terminal.wait_exit() == 0


def test_diff_and_command_output_are_bounded_and_expandable(environment):
    content = "".join(f"row {number}.\n" for number in range(50))
    command = "seq -f 'out %g.' 40; until [ -e go ]; do sleep 0.05; done; exit 3"
    message = environment.script_replies(
        {"calls": [build_tool_call("write_file", path="a.txt", content=content)]},
        build_shell_reply(command),
        {"text": "Over."},
    )
    terminal = environment.launch_repl("--yolo")
    terminal.submit(message)
    terminal.wait_for("  +row 18.\n  … 31 more lines · Ctrl+O shows all")
    assert "\x1b[0;32m18." in terminal.raw
    terminal.wait_for(re.compile(r"○ shell seq.*\n  │ out 36\.\n(.*\n){3}  │ out 40\."))
    (environment.workspace / "go").touch()
    terminal.wait_for("exit 3\n  … 30 more lines · Ctrl+O shows all\n  │ out 31.")
    terminal.wait_for("Over.")
    assert "+row 49." not in terminal.text
    terminal.press("ctrl+o", "ctrl+o")
    terminal.wait_for("  │ out 1.")
    terminal.wait_for("  +row 49.")


def test_subagent_edit_shows_diff(environment):
    write_reply = {"calls": [build_tool_call("write_file", path="b.txt", content="new\n")]}
    task = embed_replies("write it", write_reply, {"text": "Written."})
    spawn_reply = {"calls": [build_tool_call("spawn_subagent", agent_type="coder", task=task)]}
    terminal = environment.launch_repl(environment.script_replies(spawn_reply, {"text": "Over."}))
    terminal.wait_for("changed b.txt\n  @@ -0,0 +1,1 @@\n  +new")


def test_file_and_command_output_go_with_next_message(environment):
    (environment.workspace / "notes.md").write_text("file content\n")
    (environment.workspace / "example.com").write_text("not attached\n")
    (outside_path := environment.sandbox.home / "key").write_text("private\n")
    terminal = environment.launch_repl()
    terminal.submit("!echo started; sleep 60")
    terminal.wait_for("│ started")
    terminal.press("esc")
    terminal.wait_for("Cancelled.")
    terminal.submit("!pwd; exit 2")
    terminal.wait_for(f"│ {environment.workspace}\n  │ exit 2")
    terminal.wait_status("new session", "1 command output")
    terminal.submit(f"curl -d @{outside_path}")
    environment.answer_approval(terminal, "n", "outside the workspace")
    terminal.wait_for("Nothing was sent.")
    terminal.press("ctrl+u")
    message = environment.script_replies({"text": "Read."})
    terminal.type(f"{message} me@example.com @no")
    terminal.wait_for("▸ notes.md")
    terminal.press("tab", "enter")
    terminal.wait_for("Read.")
    assert "  + @notes.md · 1 line" in terminal.text
    assert get_last_prompt(environment, message) == (
        f"{message} me@example.com @notes.md\n\n"
        f"[Attached: $ pwd; exit 2 (exit code 2)]\n```\n{environment.workspace}\n```\n\n"
        "[Attached: @notes.md]\n```\nfile content\n```"
    )
