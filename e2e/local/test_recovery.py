"""Tools and approvals across cancels, dropped sockets and killed clients."""

import json
import re
import signal

import pytest

from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from tests.support.api import wait_until
from tests.support.model import build_tool_call, embed_replies, generate_marker
from tests.support.processes import is_alive
from tests.support.server import run_sync

BLOCKING_COMMAND = "echo $$ >> pids; exec sleep 600"


def wait_until_sync(condition):
    async def evaluate_condition():
        return condition()

    return run_sync(wait_until(evaluate_condition))


def read_words(path):
    return path.read_text().split() if path.exists() else []


@pytest.mark.parametrize("stop_method", ["esc", signal.SIGKILL, signal.SIGHUP])
def test_stop_during_tools_kills_running_one_and_keeps_history_valid(environment, stop_method):
    calls = [
        build_tool_call("shell", command=command)
        for command in ("echo ran >> log", BLOCKING_COMMAND, BLOCKING_COMMAND)
    ]
    terminal = environment.launch_repl("--yolo")
    terminal.submit(environment.script_replies({"calls": calls}))
    wait_until_sync(lambda: read_words(environment.workspace / "pids"))
    if stop_method == "esc":
        terminal.press("esc")
        terminal.wait_for("Run cancelled.")
    else:
        terminal.child.kill(stop_method)
        terminal.wait_exit()
    wait_until_sync(lambda: not any(map(is_alive, read_words(environment.workspace / "pids"))))

    # The scripted model rejects a history with a tool call that has no result.
    follow_up = environment.script_replies({"text": "Still valid."})
    result = environment.run_print_mode(
        follow_up,
        "--yolo",
        "--resume",
        environment.get_newest_session_id(),
        "--if-running",
        "cancel",
    )
    assert (result.returncode, result.stdout.strip()) == (0, "Still valid."), result.stderr
    roles = [
        message["role"] for message in environment.model.get_requests(follow_up)[-1]["messages"]
    ]
    assert roles.count("tool") == 3
    assert read_words(environment.workspace / "log") == ["ran"]
    assert len(read_words(environment.workspace / "pids")) == 1


def test_stream_truncated_in_tool_arguments_runs_tool_once(environment):
    truncated_reply = {
        "calls": [build_tool_call("shell", command="echo ran >> log")],
        "cutAfter": 2,
        "times": 1,
    }
    result = environment.run_print_mode(
        environment.script_replies(truncated_reply), "--yolo", "--output-format", "json"
    )
    assert [tool["status"] for tool in json.loads(result.stdout)["toolCalls"]] == ["success"]
    assert read_words(environment.workspace / "log") == ["ran"]


def test_pending_approval_is_shown_on_attach(environment):
    gate = generate_marker("gate")
    gated_reply = {"gate": gate, "calls": [build_tool_call("shell", command="echo ran >> log")]}
    first = environment.launch_repl()
    first.submit(environment.script_replies(gated_reply, {"text": "Finished."}))
    environment.model.wait_for_gate(gate)
    first.child.kill(signal.SIGKILL)
    first.wait_exit()
    environment.model.release_gate(gate)
    session_id = environment.get_newest_session_id()
    wait_until_sync(
        lambda: environment.get_json(f"/sessions/{session_id}")["phase"] == "WAITING_APPROVAL"
    )

    second = environment.launch_repl()
    second.submit(f"/resume {session_id}")
    second.wait_for("$ echo ran >> log")
    third = environment.launch_repl()
    third.submit(f"/resume {session_id}")
    third.wait_status(f"#{session_id}")
    environment.answer_approval(second, "y", "$ echo ran >> log")
    assert "y yes" not in third.screen
    for terminal in (second, third):
        terminal.wait_for("Finished.")
    assert read_words(environment.workspace / "log") == ["ran"]


def test_tool_runs_once_across_dropped_sockets(environment):
    command = (
        "echo ran >> log; echo $$ > pid; until [ -e go ]; do sleep 0.02; done; echo its output"
    )
    message = environment.script_replies(
        {"calls": [build_tool_call("shell", command=command)]}, {"text": "Finished."}
    )
    with in_thread(
        Recorder(environment.user.url, environment.sandbox.root / "cassette.jsonl")
    ) as proxy:

        def drop_and_wait_for_request(request_count):
            proxy.fault("drop_socket", after=0)
            proxy.wait_for(
                lambda journal: len(journal.get_received_frames("tool_execute")) == request_count
            )

        environment.sandbox.connect(proxy.url, environment.user.token)
        terminal = environment.launch_repl()
        terminal.submit(message)
        terminal.wait_for("Approve shell?")
        drop_and_wait_for_request(2)
        environment.answer_approval(terminal, "y", "Approve shell?")
        wait_until_sync(lambda: read_words(environment.workspace / "log"))
        drop_and_wait_for_request(3)
        proxy.fault("delay", path="/api/ws/stream", gate="offline")
        proxy.fault("drop_socket", after=0)
        proxy.wait_for_gate("offline")
        (environment.workspace / "go").touch()
        wait_until_sync(lambda: not is_alive(*read_words(environment.workspace / "pid")))
        proxy.release_gate("offline")
        terminal.wait_for("Finished.")
    assert read_words(environment.workspace / "log") == ["ran"]
    assert environment.get_tool_results(message)[0]["output"] == "its output\n"


def test_canceling_parent_kills_subagent_command(environment):
    task = embed_replies("block", {"calls": [build_tool_call("shell", command=BLOCKING_COMMAND)]})
    terminal = environment.launch_repl("--yolo")
    terminal.submit(
        environment.script_replies(
            {"calls": [build_tool_call("spawn_subagent", agent_type="coder", task=task)]}
        )
    )
    [pid] = wait_until_sync(lambda: read_words(environment.workspace / "pids"))
    terminal.press("esc")
    terminal.wait_for("Run cancelled.")
    wait_until_sync(lambda: not is_alive(pid))


def test_side_task_command_survives_parent_cancel_and_is_killed_at_exit(environment):
    terminal = environment.launch_repl("--yolo")
    terminal.submit(
        environment.script_replies({"calls": [build_tool_call("shell", command=BLOCKING_COMMAND)]})
    )
    [parent_pid] = wait_until_sync(lambda: read_words(environment.workspace / "pids"))
    terminal.submit(
        "/side "
        + environment.script_replies(
            {"calls": [build_tool_call("shell", command=BLOCKING_COMMAND)]}
        )
    )
    side_task_id = terminal.wait_for(re.compile(r"Side task #(\d+) started"))[1]
    [side_task_pid] = wait_until_sync(lambda: read_words(environment.workspace / "pids")[1:])
    terminal.press("esc")
    terminal.wait_for("Run cancelled.")
    wait_until_sync(lambda: not is_alive(parent_pid))
    assert is_alive(side_task_pid)
    terminal.press("ctrl+d")
    environment.answer_approval(terminal, "y", f"#{side_task_id}")
    assert terminal.wait_exit() == 0
    assert not is_alive(side_task_pid)
    wait_until_sync(
        lambda: environment.get_json(f"/sessions/{side_task_id}")["phase"] == "CANCELLED"
    )
