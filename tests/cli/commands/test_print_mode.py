import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.command import run_mao_agent
from tests.support.terminal import serve_scenario

SCENARIO = r"""
models: [alpha, beta]
sessions: [{id: 1, title: Idle}, {id: 3, title: Busy, running: slow}]
turns:
  - {when: slow, steps: [{say: First half}, {gate: slow}, {say: " second half"}]}
  - {when: work, steps: [{say: Looking}, {tool: {name: task_list, result: '{}'}}, {say: All done}]}
  - {when: ask, steps: [{ask: {question: Which, options: [a, b]}}, {say: Thanks}]}
  - when: shell
    steps: [{tool: {name: shell, arguments: '{"command":"touch ran"}'}}, {gate: slow}]
  - {when: fail, steps: [{say: Partly}, {fail: "it \e[31mbroke"}]}
  - {when: controls, steps: [{say: "a\x9b31m\r\nb"}]}
"""


@pytest.fixture
def cursors():
    return True


@pytest.fixture
def mock(monkeypatch, cursors):
    with serve_scenario(SCENARIO, cursors) as server:
        monkeypatch.setenv("MAO_BASE_URL", server.url)
        monkeypatch.setenv("MAO_TOKEN", "token")
        yield server


@pytest.fixture
def run_in_background():
    with ThreadPoolExecutor(1) as pool:
        yield pool.submit


def spawn_client(*arguments, wrapper=(), **options):
    command = [*wrapper, sys.executable, "-m", "mao_agent", *arguments]
    options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "text": True} | options
    return subprocess.Popen(command, stderr=subprocess.PIPE, **options)


def test_text_format_prints_only_text_after_last_tool_call(mock):
    assert run_mao_agent("-p", "work") == (0, "All done\n", "")


def test_json_format_prints_one_result_line(mock):
    [result] = run_mao_agent(
        "-p", "work", "--output-format", "json", "--include-tool-io"
    ).json_lines
    assert (result["status"], result["result"], result["fileChanges"]) == (
        "COMPLETED",
        "All done",
        [],
    )
    [call] = result["toolCalls"]
    assert (call["toolName"], call["status"], call["result"]) == ("task_list", "success", "{}")
    assert result["executionId"] == mock.get_journal().sent("send_message")[0]["data"]["eventId"]
    assert result["usage"]["totalTokens"] > 0


@pytest.mark.parametrize(("flags", "text_count"), [((), 2), (("--stream-partial-output",), 3)])
def test_stream_json_prints_events_in_order(mock, flags, text_count):
    events = run_mao_agent("-p", "work", "--output-format", "stream-json", *flags).json_lines
    expected_types = [
        "system",
        "assistant",
        "tool_call",
        "tool_call",
        *["assistant"] * (text_count - 1),
        "result",
    ]
    assert [event["type"] for event in events] == expected_types
    texts = [
        event["message"]["content"][0]["text"] for event in events if event["type"] == "assistant"
    ]
    assert "".join(texts) == "LookingAll done"
    assert "arguments" not in events[2]


def test_json_escapes_control_characters(mock):
    outcome = run_mao_agent("-p", "controls", "--output-format", "json")
    assert outcome.stdout.isascii()
    assert outcome.json_lines[0]["result"] == "a\x9b31m\r\nb"


@pytest.mark.parametrize(
    ("arguments", "piped", "expected"),
    [
        (["-p", "Read", "this"], "\ufeff你好\r\n".encode(), "Read this\n你好"),
        ([], b"only \xff\0", "only \ufffd\ufffd"),
        (["-p", "Read", "-"], b"late", "Read\nlate"),
        (["-p", "5 -"], b"3", "5 -\n3"),
        (["-p", "ls"], b"", "ls"),
        (["--", "--help"], b"", "--help"),
    ],
)
def test_prompt_and_stdin_are_joined(mock, arguments, piped, expected):
    assert run_mao_agent(*arguments, stdin_bytes=piped).stdout == f"You said: {expected}\n"


def test_slow_pipe_is_awaited_and_idle_socket_only_with_dash(mock):
    parent_socket, child_socket = socket.socketpair()
    with (
        child_socket,
        spawn_client("-p", "summarise", stdin=subprocess.PIPE) as piped,
        spawn_client("-p", "awaited", "-", stdin=child_socket) as with_dash,
        spawn_client("-p", "hello", stdin=child_socket) as without_dash,
        parent_socket,
    ):
        assert without_dash.communicate()[0] == "You said: hello\n"
        for process in piped, with_dash:
            assert "Waiting for piped input" in process.stderr.readline()
        assert piped.communicate("late\n")[0] == "You said: summarise\nlate\n"
        parent_socket.send(b"later")
        parent_socket.close()
        assert with_dash.communicate()[0] == "You said: awaited\nlater\n"


def test_input_that_reaches_idle_socket_during_the_run_fails_it(mock):
    parent_socket, child_socket = socket.socketpair()
    with parent_socket, child_socket, spawn_client("-p", "slow", stdin=child_socket) as process:
        assert "Nothing was piped in within 2 s" in process.stderr.readline()
        parent_socket.send(b"late")
        parent_socket.close()
        assert "Input arrived after the prompt was sent" in process.stderr.readline()
        assert process.wait() == 1


def test_idle_pipe_times_out_with_error(mock):
    with spawn_client("-p", "hello", "--timeout-ms", "100", stdin=subprocess.PIPE) as process:
        assert process.wait() == 1
        assert "end the command with -" in process.stderr.read()
    assert not mock.get_journal().get_requests("POST")


def test_max_duration_applies_while_reading_stdin(mock):
    with spawn_client("-p", "hello", "--max-duration", "0.1", stdin=subprocess.PIPE) as process:
        assert process.wait() == 124
        assert process.stderr.read().endswith("Stopped at --max-duration.\n")
    assert not mock.get_journal().get_requests("POST")


@pytest.mark.parametrize(
    ("closed_fd", "stdout", "stderr"),
    [
        (0, "Partly\n", "Run failed: it broke\n"),
        (1, "", "Run failed: it broke\n"),
        (2, "Partly\n", ""),
    ],
)
def test_closed_standard_stream_does_not_affect_others(mock, closed_fd, stdout, stderr):
    wrapper = "sh", "-c", f'exec "$@" {closed_fd}>&-', "sh"
    with spawn_client("-p", "fail", wrapper=wrapper) as process:
        assert (*process.communicate(), process.returncode) == (stdout, stderr, 2)


@pytest.mark.parametrize(
    ("piped", "expected_error"),
    [(b" \n", "no prompt"), (b"x" * 2**24, "16 MiB"), (b'"' * 2**23, "16 MiB")],
    ids=["blank", "huge", "huge once encoded"],
)
def test_empty_or_oversized_prompt_is_rejected_before_session_creation(mock, piped, expected_error):
    outcome = run_mao_agent("-p", stdin_bytes=piped)
    assert (outcome.exit_code, expected_error in outcome.stderr) == (1, True)
    assert not mock.get_journal().get_requests("POST")


def test_failed_run_prints_reason_and_exits_2(mock):
    assert run_mao_agent("-p", "fail") == (2, "Partly\n", "Run failed: it broke\n")


def test_chinese_prefixes_server_error_except_in_json(mock, monkeypatch):
    monkeypatch.setenv("MAO_LANG", "zh")
    outcome = run_mao_agent("-p", "fail", "--output-format", "stream-json")
    assert outcome.stderr == "执行失败：模型调用出错。\nit broke\n"
    assert {"type": "error", "message": "it \x1b[31mbroke"} in outcome.json_lines


def test_question_exits_5(mock):
    outcome = run_mao_agent("-p", "ask", "--output-format", "json")
    assert (outcome.exit_code, outcome.json_lines[0]["status"], "Which" in outcome.stderr) == (
        5,
        "CANCELLED",
        True,
    )


def test_approval_or_untrusted_workspace_exits_4(mock, tmp_path):
    flags = "-p", "shell", "--local", "--workspace", tmp_path
    assert run_mao_agent(*flags).exit_code == 4
    assert not mock.get_journal().get_requests("GET")
    outcome = run_mao_agent(*flags, "--trust")
    assert (outcome.exit_code, "touch ran" in outcome.stderr) == (4, True)
    assert not (tmp_path / "ran").exists()
    mock.release_gate("slow")
    assert run_mao_agent(*flags, "--trust", "--approve-rule", "shell:touch ran").exit_code == 0
    assert (tmp_path / "ran").exists()


def test_max_duration_cancels_own_run_but_not_awaited_run(mock):
    assert run_mao_agent("resume", 3, "-p", "next", "--max-duration", 0.3).exit_code == 124
    assert not mock.get_journal().sent("cancel", "send_message")
    assert run_mao_agent("resume", 1, "-p", "slow", "--max-duration", 0.3).exit_code == 124
    journal = mock.get_journal()
    assert len(journal.sent("cancel")) == len(journal.sent("send_message"))


def test_sigint_cancels_run_and_exits_3(mock):
    mark = mock.get_journal_length()
    with spawn_client("-p", "slow") as process:
        mock.wait_for(lambda journal: journal.get_received_frames("content_delta"), mark)
        process.send_signal(signal.SIGINT)
        assert (process.wait(), process.stderr.read()) == (3, "Run cancelled.\n")
    assert mock.get_journal().sent("cancel")


@pytest.mark.parametrize("cursors", [True, False])
def test_if_running_wait_prints_only_own_answer(mock, run_in_background):
    def release_run():
        mock.wait_for(lambda journal: journal.get_requests("GET", "/api/v1/sessions/3/messages"))
        mock.release_gate("slow")

    run_in_background(release_run)
    outcome = run_mao_agent("--resume", 3, "-p", "next", "--output-format", "stream-json")
    assert (outcome.exit_code, outcome.json_lines[-1]["result"]) == (0, "You said: next")
    assert "half" not in outcome.stdout


def test_if_running_fail_rejects_and_cancel_interrupts(mock):
    rejected = run_mao_agent(
        "resume", 3, "-p", "next", "--if-running", "fail", "--output-format", "json"
    )
    assert (rejected.exit_code, rejected.json_lines[0]["status"]) == (1, "ALREADY_RUNNING")
    assert run_mao_agent("resume", 3, "-p", "next", "--if-running=cancel")[:2] == (
        0,
        "You said: next\n",
    )


@pytest.mark.parametrize("cursors", [True, False])
def test_answer_is_complete_after_disconnect(mock, run_in_background):
    def drop_connection():
        mock.wait_for(lambda journal: len(journal.get_received_frames("content_delta")) >= 2)
        mock.fault("drop_socket")
        mock.release_gate("slow")

    run_in_background(drop_connection)
    [result] = run_mao_agent("resume", 1, "-p", "slow", "--output-format", "json").json_lines
    assert (result["result"], result["reconnected"]) == ("First half second half", True)


@pytest.mark.parametrize("cursors", [True, False])
def test_persistent_outage_exits_1(mock, run_in_background, cursors):
    def start_outage():
        mock.wait_for(lambda journal: len(journal.get_received_frames("content_delta")) >= 2)
        mock.fault(
            "status", status=503, path="/api/ws/stream" if cursors else "*/messages", times=999
        )
        mock.fault("drop_socket")

    run_in_background(start_outage)
    outcome = run_mao_agent("resume", 1, "-p", "slow", "--timeout-ms", 1000)
    assert (outcome.exit_code, "mao-agent resume 1" in outcome.stderr) == (1, True)


def test_closed_stdout_pipe_prints_no_traceback(mock):
    read_fd, write_fd = os.pipe()
    os.close(read_fd)
    with spawn_client("-p", "work", "--output-format", "stream-json", stdout=write_fd) as process:
        os.close(write_fd)
        assert process.wait() != 0
        assert "Traceback" not in process.stderr.read()


def test_model_flag_matches_name_and_rejects_unknown(mock):
    assert run_mao_agent("-p", "hi", "--model", "BETA").exit_code == 0
    assert mock.get_journal().sent("send_message")[0]["data"]["modelId"] == 2
    outcome = run_mao_agent("-p", "hi", "--model", "gamma")
    assert (outcome.exit_code, "1 (alpha), 2 (beta)" in outcome.stderr) == (1, True)
