import asyncio
import os
import shlex
import subprocess
import sys

import psutil
import pyte
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_agent.local.command_output import OutputBuffer
from mao_agent.local.workspace import find_shell
from tests.support.api import wait_until
from tests.support.processes import is_alive, wait_for_exit

IGNORE_SIGTERM_COMMAND = "(trap '' TERM; echo $BASHPID > pid.tmp; mv pid.tmp pid; exec sleep 600) &"
CLIENT_SCRIPT = """
import asyncio, os, sys
from mao_agent.local import shell

async def spawn_and_exit(*command, spawn=asyncio.create_subprocess_exec, **options):
    process = await spawn(*command, **options)
    if command[-1].endswith("sleep 90"):
        print(process.pid, flush=True)
        os._exit(9)
    return process

asyncio.create_subprocess_exec = spawn_and_exit
asyncio.run(shell.CommandRunner().run_command(1, ".", shell.ShellCall(sys.argv[1])))
"""


async def wait_for_pid(workspace):
    while not (workspace / "pid").exists():
        await asyncio.sleep(0.01)
    return int((workspace / "pid").read_text())


async def test_shell_returns_exit_code_and_merged_output(harness, workspace):
    (workspace / "sub").mkdir()
    command = r"cat; pwd; printf 'é\xff' >&2; exit 3"
    assert await harness.run_tool("shell", command=command, workdir="sub") == {
        "exit_code": 3,
        "output": f"{workspace}/sub\né\ufffd",
        "truncated": False,
        "completed": True,
        "current_workdir": f"{workspace}/sub",
    }


@pytest.mark.parametrize(
    "command",
    ["echo )", "true\nmissing_program", "# a comment", "-x", "echo $? $# $SHLVL", "kill -TERM $$"],
)
async def test_command_has_the_output_of_plain_bash(harness, command):
    result = await harness.run_tool("shell", command=command)
    process = await asyncio.create_subprocess_exec(
        find_shell(), "-c", "--", command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert result["output"] == (await process.communicate())[0].decode()
    assert result["exit_code"] in (process.returncode, 128 - process.returncode)


async def test_long_output_keeps_head_and_tail(harness):
    result = await harness.run_tool("shell", command="seq 100000")
    assert result["output"].startswith("1\n2\n")
    assert result["output"].endswith("99999\n100000\n")
    assert "bytes omitted" in result["output"]
    assert (result["truncated"], result["completed"]) == (True, True)


async def test_unbounded_output_stops_command(harness):
    result = await harness.run_tool("shell", command="yes")
    assert "MiB of output" in result["error"]
    assert not result["completed"]


async def test_timeout_returns_partial_output(harness):
    result = await harness.run_tool("shell", command="echo so far; sleep 600", timeout_ms=500)
    assert "timed out" in result["error"]
    assert (result["output"], result["exit_code"]) == ("so far\n", 143)


async def test_background_child_lives_until_client_exits(harness, workspace):
    result = await harness.run_tool(
        "shell", command=f"{IGNORE_SIGTERM_COMMAND} until [ -e pid ]; do :; done"
    )
    assert (result["exit_code"], result["completed"]) == (0, True)
    assert "until the client exits" in result["note"]
    pid = await wait_for_pid(workspace)
    script = "until [ -e go ]; do sleep .01; done; seq 100000 && touch done"
    await harness.run_tool("shell", command=f"nohup sh -c '{script}' &")
    harness.executor.cancel_calls(1)
    await harness.run_tool("shell", command="touch go; until [ -e done ]; do sleep .01; done")
    assert is_alive(pid)
    await harness.executor.close()
    assert await wait_for_exit([pid])


@pytest.mark.parametrize(
    "template", ["timeout 400 {} | tail", "setsid env -i {} | tail", "(setsid {} &); sleep 600"]
)
async def test_cancel_terminates_descendants_outside_process_group(harness, workspace, template):
    child = "sh -c 'echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 390'"
    harness.submit_call("shell", {"command": template.format(child)})
    pid = await wait_for_pid(workspace)
    harness.executor.cancel_calls(1)
    assert await wait_for_exit([pid])


async def test_git_waits_for_no_editor(harness, monkeypatch):
    for name in "EDITOR", "VISUAL", "GIT_EDITOR":
        monkeypatch.setenv(name, "sleep 600;")
    script = """
        git init -qb main && git config user.name a && git config user.email a@example.com
        git config sequence.editor 'sleep 600;'
        commit() { echo $1 > f; git add f; git commit -qm $1; }
        commit base; git branch topic; commit main; git checkout -q topic; commit topic
        git rebase -i main; echo merged > f; git add f; git rebase --continue
    """
    result = await harness.run_tool("shell", command=script, timeout_ms=30_000)
    assert (result["exit_code"], "Successfully rebased" in result["output"]) == (0, True)


async def test_redrawn_progress_leaves_final_state(harness):
    command = r"echo start; printf '\r\e[32m%5d%%\e[0m downloading\e[K' $(seq 3000); echo; echo end"
    result = await harness.run_tool("shell", command=command)
    assert result["output"] == "start\n 3000% downloading\nend\n"
    assert not result["truncated"]


TERMINAL_FRAGMENTS = [
    *("a", "é", "long text", "\n", "\r", "\r\n", "\b", "\x1b[1;31m", "\x1b[?25l", "\x1b]0;title\a"),
    *(f"\x1b[{control}" for control in ("A", "2A", "B", "2C", "D", "E", "F", "3G", "K", "2K", "J")),
]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.lists(st.sampled_from(TERMINAL_FRAGMENTS), max_size=20).map("".join), st.integers(1, 40))
def test_output_matches_terminal_emulator(text, chunk_size):
    screen, output, data = pyte.Screen(200, 22), OutputBuffer(), text.encode()
    pyte.Stream(screen).feed(text.replace("\n", "\r\n"))
    for start in range(0, len(data), chunk_size):
        output.data_received(data[start : start + chunk_size])
    actual, expected = (
        "\n".join(map(str.rstrip, lines)).rstrip()
        for lines in (str(output).split("\n"), screen.display)
    )
    assert actual == expected


async def test_running_command_exposes_last_lines(harness, workspace):
    toolbox = harness.executor.toolbox
    command = r"printf '1\n2\n10%%\r50%%'; echo $$ > pid; until [ -e go ]; do sleep .01; done"
    task = asyncio.create_task(toolbox.run_user_command(1, workspace, command))

    async def has_last_lines():
        running = harness.executor.list_running_commands(1)
        return [each.output.get_last_lines(2) for each in running] == [["2", "50%"]]

    await wait_until(has_last_lines)
    assert harness.executor.list_running_commands(2) == []
    (workspace / "go").touch()
    assert (await task)["exit_code"] == 0
    assert (harness.executor.list_running_commands(1), harness.approvals) == ([], [])


async def test_detached_child_does_not_block_call(harness):
    script = "import subprocess as s; print(s.Popen(['sleep', '600'], start_new_session=1).pid)"
    result = await harness.run_tool("shell", command=shlex.join([sys.executable, "-c", script]))
    os.kill(int(result["output"]), 9)
    assert result["completed"]


@pytest.mark.parametrize("method", ["cancel", "close"])
async def test_cancel_and_close_terminate_process_group(harness, workspace, method):
    harness.submit_call(
        "shell", {"command": f"trap 'touch trapped' TERM; {IGNORE_SIGTERM_COMMAND} wait"}
    )
    pid = await wait_for_pid(workspace)
    harness.executor.cancel_calls(1) if method == "cancel" else await harness.executor.close()
    assert await wait_for_exit([pid])
    assert (workspace / "trapped").exists()
    assert harness.sent_commands == []


async def test_process_group_terminates_when_client_is_killed(workspace):
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-c", CLIENT_SCRIPT, f"set -m; {IGNORE_SIGTERM_COMMAND} wait", cwd=workspace
    )
    pid = await wait_for_pid(workspace)
    client.kill()
    await client.wait()
    assert await wait_for_exit([pid])


async def test_client_exit_during_spawn_leaves_no_process(workspace):
    client = subprocess.run(
        [sys.executable, "-c", CLIENT_SCRIPT, "sleep 90"],
        cwd=workspace,
        capture_output=True,
        text=True,
    )
    assert await wait_for_exit([int(client.stdout)])


async def test_cancel_does_not_affect_other_sessions(harness, workspace):
    other_id = harness.submit_call(
        "shell", {"command": "until [ -e go ]; do sleep 0.01; done"}, session_id=2
    )
    harness.submit_call("shell", {"command": f"{IGNORE_SIGTERM_COMMAND} wait"})
    pid = await wait_for_pid(workspace)
    harness.executor.cancel_calls(1)
    await wait_for_exit([pid])
    (workspace / "go").touch()
    assert (await harness.wait_for_result(other_id))["exit_code"] == 0


async def test_tokens_and_api_keys_are_not_inherited(harness, monkeypatch):
    for name in ("MAO_TOKEN", "MAO_DATABASE_URL", "OPENAI_API_KEY", "DEEPSEEK_API_KEY", "ALIAS"):
        monkeypatch.setenv(name, "secret-0123456789")
    monkeypatch.setenv("HEADER", "Bearer secret-0123456789")
    monkeypatch.setenv("LOCAL_API_KEY", "lm-studio")
    monkeypatch.setenv("PLAIN", "kept/lm-studio/bin")
    output = (await harness.run_tool("shell", command="env"))["output"]
    assert "secret-0123456789" not in output
    assert "PLAIN=kept" in output


async def test_shell_accepts_mao_server_arguments(harness):
    extra_arguments = {"action": "exec", "async": True, "keep_session": True, "yield_time_ms": 1}
    assert (await harness.run_tool("shell", command="sleep .05; echo hi", **extra_arguments))[
        "output"
    ] == "hi\n"
    for arguments in ({"action": "list"}, {"command": "pwd", "session_id": "sh-1"}):
        assert "no shell sessions" in (await harness.run_tool("shell", **arguments))["error"]


async def test_calls_leak_no_file_descriptors(harness):
    await harness.run_tool("shell", command="true")
    initial_fd_count = psutil.Process().num_fds()
    for workdir in (".", "missing") * 10:
        await harness.run_tool("shell", command="true", workdir=workdir)
    assert psutil.Process().num_fds() < initial_fd_count + 5
