"""Workspace trust, and the limits that the client enforces regardless of the server."""

import shutil

from tests.support.model import build_tool_call

TOUCH_REPLY = {"calls": [build_tool_call("shell", command="touch ran")]}


def test_trust_is_prompted_once_and_declining_exits_4(environment):
    message = environment.script_replies(TOUCH_REPLY)
    untrusted = environment.sandbox.run("--local", "--yolo", "-p", message)
    assert (untrusted.returncode, untrusted.stdout) == (4, "")
    assert "--trust" in untrusted.stderr

    declining_terminal = environment.sandbox.launch("--local")
    declining_terminal.wait_for("Trust this folder?")
    assert str(environment.workspace) in declining_terminal.text.replace("\n", "")
    declining_terminal.submit("n")
    assert declining_terminal.wait_exit() == 4
    assert environment.get_json("/sessions") == []

    accepting_terminal = environment.sandbox.launch("--local")
    accepting_terminal.wait_for("Trust this folder?")
    accepting_terminal.submit("y")
    accepting_terminal.wait_status("ready", "LOCAL")
    assert environment.sandbox.run("--local", "--yolo", "-p", message).returncode == 0
    assert (environment.workspace / "ran").exists()


def test_session_uses_its_subdirectory_and_deleted_workspace_is_rejected(environment):
    session_ids = {}
    for name in ("web", "deleted"):
        (environment.workspace / name).mkdir()
        assert environment.run_print_mode("hello", cwd=environment.workspace / name).returncode == 0
        session_ids[name] = environment.get_newest_session_id()
    shutil.rmtree(environment.workspace / "deleted")
    terminal = environment.launch_repl("--yolo")
    terminal.submit(f"/resume {session_ids['web']}")
    terminal.wait_status(f"#{session_ids['web']}")
    terminal.submit(f"/resume {session_ids['deleted']}")
    terminal.wait_until(
        lambda: "not a directory" in " ".join(terminal.text.split()), "an error message"
    )
    terminal.submit(environment.script_replies(TOUCH_REPLY, {"text": "Touched."}))
    terminal.wait_for("Touched.")
    terminal.wait_status(f"#{session_ids['web']}")
    assert list(environment.workspace.rglob("ran")) == [environment.workspace / "web/ran"]


def test_resuming_full_permission_session_still_requires_approval(environment):
    assert environment.run_print_mode("hello", "--permission-level", "FULL").returncode == 0
    result = environment.run_print_mode(
        environment.script_replies(TOUCH_REPLY), "--resume", environment.get_newest_session_id()
    )
    assert result.returncode == 4
    assert not (environment.workspace / "ran").exists()


def test_path_outside_workspace_requires_approval_with_yolo(environment):
    (environment.workspace.parent / "private").write_text("not for the model")
    message = environment.script_replies(
        {"calls": [build_tool_call("read_file", path="../private")]}
    )
    result = environment.run_print_mode(message, "--yolo")
    assert result.returncode == 4
    assert "outside the workspace" in result.stderr
    assert "not for the model" not in str(
        environment.get_json(f"/sessions/{environment.get_newest_session_id()}/messages")
    )


def test_cloud_client_rejects_tool_requests(sandbox, serve):
    mock = serve("""
        format: mao-scenario/1
        turns:
          - when: go
            steps: [{tool: {name: write_file, arguments: '{"path":"ran","content":""}'}}]
    """)
    sandbox.run("-p", "go")
    assert mock.get_journal().get_received_frames("tool_execute")
    assert len(mock.get_journal().sent("tool_error")) == 1
    assert list(sandbox.workspace.iterdir()) == []


def test_command_environment_excludes_token_and_api_key(environment):
    message = environment.script_replies({"calls": [build_tool_call("shell", command="env")]})
    assert (
        environment.run_print_mode(
            message, "--yolo", env={"OPENAI_API_KEY": "sk-private"}
        ).returncode
        == 0
    )
    [tool_result] = environment.get_tool_results(message)
    assert "HOME=" in tool_result["output"]
    assert environment.user.token not in tool_result["output"]
    assert "sk-private" not in tool_result["output"]
