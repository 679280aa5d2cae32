"""End to end: the agent fixes a repository, and promotion preserves a side task's changes."""

import re
import shlex
import subprocess
import sys

from tests.support.model import build_tool_call
from tests.support.server import run_sync

CALCULATOR_SOURCE = "def add(a, b):\n    return a - b\n"
TEST_SOURCE = """import unittest
from calc import add

class Test(unittest.TestCase):
    def test_add(self):
        self.assertEqual(add(2, 3), 5)
"""
RUN_TEST_CALL = build_tool_call(
    "shell", command=shlex.join([sys.executable, "-B", "-m", "unittest"])
)


def build_edit_call(old, new):
    return build_tool_call("edit_file", path="calc.py", old_string=old, new_string=new)


def test_agent_fixes_test_and_continues_in_promoted_side_task(environment):
    source = environment.workspace / "calc.py"
    source.write_text(CALCULATOR_SOURCE)
    (environment.workspace / "test_calc.py").write_text(TEST_SOURCE)
    (environment.workspace / "AGENTS.md").write_text("Keep functions short.")
    subprocess.run(["git", "init", "-q"], cwd=environment.workspace, check=True)
    fix_message = environment.script_replies(
        {"calls": [build_tool_call("task_create", items=[{"content": "Fix add"}]), RUN_TEST_CALL]},
        {"calls": [build_tool_call("grep_search", pattern="def add")]},
        {"calls": [build_edit_call("a - b", "a + b")]},
        {
            "calls": [
                RUN_TEST_CALL,
                build_tool_call("task_update", items=[{"id": 1, "status": "completed"}]),
            ]
        },
        {"text": "The test passes."},
    )
    terminal = environment.launch_repl("--permission-level", "READ_ONLY")
    terminal.submit(fix_message)
    environment.answer_approval(terminal, "a", "Approve shell?", "-m unittest")
    terminal.wait_for("+    return a + b")
    assert source.read_text() == CALCULATOR_SOURCE
    environment.answer_approval(terminal, "y", "Approve edit_file?", "-    return a - b")
    terminal.wait_for("The test passes.")
    _, failed_run, grep_result, _, passed_run, _ = environment.get_tool_results(fix_message)
    assert (failed_run["exit_code"], passed_run["exit_code"]) == (1, 0)
    assert grep_result["matches"] == [{"file": "calc.py", "line": 1, "content": "def add(a, b):"}]
    assert (
        "Keep functions short."
        in environment.model.get_requests(fix_message)[0]["messages"][0]["content"]
    )
    terminal.wait_for(re.compile(r"The test passes\..*calc\.py", re.S))
    parent_id = environment.get_newest_session_id()

    side_message = environment.script_replies(
        {"calls": [build_tool_call("task_create", items=[{"content": "Add type hints"}])]},
        {"calls": [build_edit_call("(a, b):", "(a: int, b: int):")]},
        {"text": "Hinted."},
    )
    terminal.submit(f"/side {side_message}")
    side_task_id = terminal.wait_for(re.compile(r"Side task #(\d+) started"))[1]
    environment.answer_approval(
        terminal, "y", f"side task #{side_task_id}", "+def add(a: int, b: int):"
    )
    terminal.wait_for(f"Side task #{side_task_id} finished")
    assert "Hinted." not in terminal.text

    terminal.submit("/promote")
    environment.answer_approval(terminal, "y", f"Promote side task #{side_task_id}")
    promoted_id = terminal.wait_for(re.compile(r"Switched to session #(\d+)"))[1]
    history = run_sync(environment.user.fetch_history(promoted_id))
    patches = [c["patchContent"] for m in history for c in m.get("fileChanges", [])]
    assert len(patches) == 2
    assert "+def add(a: int, b: int):" in patches[1]
    assert "Add type hints" in [
        todo["content"] for todo in environment.get_json(f"/sessions/{promoted_id}/todos")
    ]
    assert environment.get_json(f"/sessions/{parent_id}/side-tasks") == []

    follow_up = environment.script_replies(
        {"calls": [build_edit_call("int):", "int) -> int:"), RUN_TEST_CALL]}, {"text": "All done."}
    )
    terminal.submit(follow_up)
    environment.answer_approval(terminal, "y", "+def add(a: int, b: int) -> int:")
    terminal.wait_for("All done.")
    assert source.read_text() == "def add(a: int, b: int) -> int:\n    return a + b\n"
    assert environment.get_tool_results(follow_up)[1]["exit_code"] == 0
    assert "Hinted." in str(environment.model.get_requests(follow_up)[-1])
    terminal.wait_status("ready", f"#{promoted_id}")
