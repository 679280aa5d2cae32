"""Approvals and questions, in the REPL and in print mode."""

import json

import pytest

from tests.support.model import build_tool_call, embed_replies

OPTIONS = [{"label": "red", "description": "warm"}, {"label": "blue", "description": "cold"}]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": OPTIONS}
QUESTION_REPLY = {
    "calls": [build_tool_call("ask_user_questions", questions=[QUESTION | {"multiSelect": False}])]
}


def build_shell_reply(command):
    return {"calls": [build_tool_call("shell", command=command)]}


def test_approval_keys_allow_deny_and_always_allow(environment):
    commands = [f"echo {word} >> log" for word in ("yes", "no", "always", "always", "other")]
    message = environment.script_replies(*map(build_shell_reply, commands), {"text": "Went on."})
    terminal = environment.launch_repl()
    terminal.submit(message)
    for key, word in zip("ynan", ("yes", "no", "always", "other"), strict=True):
        environment.answer_approval(terminal, key, f"$ echo {word} >> log")
    terminal.wait_for("Went on.")
    assert (environment.workspace / "log").read_text() == "yes\nalways\nalways\n"
    assert "denied" in environment.get_tool_results(message)[1]["error"]
    terminal.wait_status("ready")
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0


def test_approval_shows_long_command_in_full_with_escapes(environment):
    lines = [f"echo line-{number}-end" for number in range(60)]
    terminal = environment.launch_repl(rows=12)
    terminal.submit(
        environment.script_replies(
            build_shell_reply("\n".join([*lines, "rm x \x1b[2K\r# harmless"]))
        )
    )
    terminal.wait_for(r"rm x \x1b[2K\r# harmless")
    assert all(line in terminal.text for line in lines)


@pytest.mark.parametrize(
    ("command", "flags", "exit_code"),
    [
        ("touch ran", [], 4),
        ("touch ran", ["--yolo"], 0),
        ("touch ran", ["--approve-rule", "shell:touch ran"], 0),
        ("git status; touch ran", ["--approve-rule", "shell:git status*"], 4),
        ("touch ran", ["--approve-rule", "touch ran"], 1),
    ],
)
def test_print_mode_runs_only_commands_approved_by_flags(environment, command, flags, exit_code):
    result = environment.run_print_mode(
        environment.script_replies(build_shell_reply(command)), *flags
    )
    assert result.returncode == exit_code, result.stderr
    assert (environment.workspace / "ran").exists() == (exit_code == 0)
    assert exit_code == 0 or command in result.stderr
    assert "Traceback" not in result.stderr
    assert not any(session["running"] for session in environment.get_json("/sessions"))


def test_print_mode_reports_changed_files(environment):
    message = environment.script_replies(
        {"calls": [build_tool_call("write_file", path="new.txt", content="a\nb\n")]}
    )
    result = json.loads(environment.run_print_mode(message, "--output-format", "json").stdout)
    assert result["fileChanges"] == [
        {"path": "new.txt", "type": "CREATED", "linesAdded": 2, "linesDeleted": 0}
    ]


def test_question_is_answered_in_repl_and_exits_5_in_print_mode(environment):
    message = environment.script_replies(QUESTION_REPLY, {"text": "Painted."})
    terminal = environment.launch_repl()
    terminal.submit(message)
    terminal.wait_for("Enter choose")
    terminal.press("down", "enter")
    terminal.wait_for("Painted.")
    assert environment.get_tool_results(message)[0]["answers"][0]["selectedLabels"] == ["blue"]
    result = environment.run_print_mode(environment.script_replies(QUESTION_REPLY))
    assert result.returncode == 5
    assert "Which colour?" in result.stderr


def script_delegation(environment):
    task = embed_replies(
        "make the file", build_shell_reply("touch by-child"), {"text": "child's report"}
    )
    spawn_call = build_tool_call("spawn_subagent", agent_type="coder", task=task)
    return environment.script_replies({"calls": [spawn_call]}, {"text": "Delegated."})


def test_subagent_tool_runs_locally_after_approval(environment):
    terminal = environment.launch_repl()
    terminal.submit(message := script_delegation(environment))
    environment.answer_approval(terminal, "y", "Approve shell?", "$ touch by-child")
    terminal.wait_for("Delegated.")
    assert (environment.workspace / "by-child").exists()
    assert "child's report" in environment.get_tool_results(message)[0].values()


def test_subagent_approval_exits_4_in_print_mode(environment):
    assert environment.run_print_mode(script_delegation(environment)).returncode == 4
    assert not (environment.workspace / "by-child").exists()
