"""A tool call that waits for approval when its terminal closes or its run ends."""

import signal

import pytest

from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from mao_protocol.step import NOT_STARTED_RESULT
from tests.support.model import build_tool_call

SHELL_CALL = build_tool_call("shell", command="echo ran >> log")
GATED_CALL = build_tool_call(
    "shell", command="echo ran >> log; until [ -e gate ]; do sleep 0.05; done"
)
OUTSIDE_CALL = build_tool_call("write_file", path="../log", content="ran\n")
WRITE_CALL = build_tool_call("write_file", path="second", content="x")


# The server requires the approval of the command; only the client that of the outside file.
@pytest.mark.parametrize(
    ("first_call", "file_name", "is_subagent"),
    [(SHELL_CALL, "log", False), (OUTSIDE_CALL, "../log", False), (SHELL_CALL, "log", True)],
)
def test_approval_is_shown_again_after_terminal_closes(
    environment, first_call, file_name, is_subagent
):
    prompt = f"Approve {first_call['name']}?"
    message = environment.script_replies({"calls": [first_call, WRITE_CALL]}, {"text": "End."})
    if is_subagent:
        spawn_call = build_tool_call("spawn_subagent", agent_type="coder", task=message)
        message = environment.script_replies({"calls": [spawn_call]}, {"text": "End."})
    closed = environment.launch_repl()
    closed.submit(message)
    closed.wait_for(prompt)
    closed.child.kill(signal.SIGHUP)
    closed.wait_exit()

    terminal = environment.sandbox.launch("--continue", "--trust")
    environment.answer_approval(terminal, "y", prompt)
    terminal.wait_for("End.")
    assert (environment.workspace / file_name).read_text() == "ran\n"
    assert (environment.workspace / "second").read_text() == "x"


def test_cancel_at_approval_reports_that_no_call_started(environment):
    message = environment.script_replies({"calls": [SHELL_CALL, WRITE_CALL]})
    terminal = environment.launch_repl()
    terminal.submit(message)
    terminal.wait_for("Approve shell?")
    terminal.child.kill(signal.SIGTERM)
    terminal.wait_exit()
    follow_up = environment.script_replies({"text": "Again."})
    assert environment.run_print_mode(follow_up, "--continue").stdout == "Again.\n"
    history = environment.model.get_requests(follow_up)[-1]["messages"]
    assert [m["content"] for m in history if m["role"] == "tool"] == [NOT_STARTED_RESULT] * 2


@pytest.mark.parametrize("is_approved_offline", [True, False])
def test_call_taken_over_from_offline_terminal_runs_once(environment, is_approved_offline):
    sandbox, user = environment.sandbox, environment.user
    message = environment.script_replies({"calls": [GATED_CALL]}, {"text": "End."})
    with in_thread(Recorder(user.url, sandbox.root / "cassette.jsonl")) as proxy:
        sandbox.connect(proxy.url, user.token)
        offline = environment.launch_repl()
        offline.submit(message)
        offline.wait_for("y yes")
        proxy.fault("delay", path="/api/ws/stream", gate="online", times=100)
        proxy.fault("drop_socket", after=0)

        sandbox.connect(user.url, user.token)
        other = sandbox.launch("resume", str(environment.get_newest_session_id()), "--trust")
        other.wait_for("y yes")
        if is_approved_offline:
            environment.answer_approval(offline, "y")
        environment.answer_approval(other, "y")
        proxy.release_gate("online")
        offline.wait_for("taken over by another terminal")
        assert "y yes" not in offline.screen
        (environment.workspace / "gate").touch()
        other.wait_for("End.")
    assert (environment.workspace / "log").read_text() == "ran\n"
