"""Mao's own client against our server, behind the recording proxy."""

import json
import re
import time
from contextlib import closing

import pytest
from argon2 import PasswordHasher

from e2e.bench.data import build_scripted_message
from e2e.bench.product import PASSWORD, ClientSandbox, submit_line
from e2e.bench.terminal import exit_client, run_and_get_stdout
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from tests.support.model import build_counted_text, build_tool_call, generate_marker

COLORS = [{"label": "red", "description": "warm"}, {"label": "blue", "description": "cold"}]
QUESTION = {"question": "Which colour?", "header": "Colour", "options": COLORS}


@pytest.fixture
def proxy(server, tmp_path):
    with in_thread(Recorder(server.url, tmp_path / "traffic.jsonl")) as recorder:
        yield recorder


@pytest.fixture
def sandbox(mao, proxy, user, tmp_path):
    with closing(ClientSandbox(tmp_path, mao.program, f"{proxy.url}/api", user.token)) as client:
        client.register_journal(proxy)
        yield client


@pytest.fixture
def start_turn(mao, model, sandbox):
    """Return a function that launches the REPL and sends a message answered with `replies`."""

    def launch_and_submit(*replies, flags=()):
        model.add_rule(message := generate_marker("ask"), *replies)
        terminal = sandbox.launch(*flags)
        mao.wait_ready(terminal)
        submit_line(terminal, message)
        return terminal, message

    return launch_and_submit


def get_tool_result(model, message):
    return json.loads(model.get_requests(message)[-1]["messages"][-1]["content"])


def wait_for_phase(proxy, phase):
    proxy.wait_for(
        lambda j: phase in [f["data"]["phase"] for f in j.get_received_frames("session_status")]
    )


async def fetch_contents(user):
    [session] = await user.get("/sessions")
    page = await user.get(f"/sessions/{session['id']}/messages")
    return [message["content"] for message in page["messages"]]


async def test_login_then_ls_and_logout(sandbox, user, run_sql):
    password_hash = PasswordHasher().hash(PASSWORD)
    await run_sql("UPDATE account SET password_hash = $1 WHERE id = $2", password_hash, user.id)
    await user.create_session(title="修复 login")
    del sandbox.env["MAO_TOKEN"]
    assert sandbox.run("login", "--username", user.name, "--password", "wrong").returncode == 1
    run_and_get_stdout(sandbox, "login", "--username", user.name, f"--password={PASSWORD}")
    assert user.name in run_and_get_stdout(sandbox, "status")
    assert "修复 login" in run_and_get_stdout(sandbox, "ls")
    run_and_get_stdout(sandbox, "logout")
    assert sandbox.run("ls").returncode == 1


async def test_ls_lists_newest_first(sandbox, user):
    sessions = [await user.create_session(title=title) for title in ("older", "newer")]
    assert re.search(r"newer.*刚刚.*older", run_and_get_stdout(sandbox, "ls"), re.DOTALL)
    rows = json.loads(run_and_get_stdout(sandbox, "ls", "--output-format", "json"))
    assert [row["id"] for row in rows] == [session["id"] for session in reversed(sessions)]


def test_print_mode_supports_each_output_format(sandbox):
    plan = {"calls": [build_tool_call("task_create", items=[{"content": "paint"}])]}
    message = build_scripted_message(plan, {"text": "All planned."})
    assert run_and_get_stdout(sandbox, "-p", message) == "All planned."

    result = json.loads(run_and_get_stdout(sandbox, "-p", message, "--output-format", "json"))
    assert (result["status"], result["result"]) == ("COMPLETED", "All planned.")
    assert [(c["toolName"], c["status"]) for c in result["toolCalls"]] == [
        ("task_create", "success")
    ]
    assert result["usage"]["totalTokens"] > 0

    output = run_and_get_stdout(sandbox, "-p", message, "--output-format", "stream-json")
    lines = [json.loads(line) for line in output.splitlines()]
    assert [line["type"] for line in lines] == ["system", *["tool_call"] * 2, "assistant", "result"]
    assert lines[-1]["result"] == "All planned."


def test_failed_run_exits_with_code_2(sandbox):
    message = build_scripted_message({"status": 400, "error": "no such luck"})
    result = sandbox.run("-p", message, "--output-format", "stream-json")
    assert result.returncode == 2
    assert "no such luck" in result.stdout


async def test_resume_continues_imported_session(mao, model, sandbox, user):
    messages = [
        {"role": "USER", "content": "Why?"},
        {"role": "ASSISTANT", "content": "The cookie."},
    ]
    session = await user.import_session(messages=messages)
    model.add_rule(message := generate_marker("more"), {"text": "Its path."})
    terminal = sandbox.launch("resume", session["id"])
    terminal.wait_for("The cookie.")
    mao.wait_ready(terminal)
    exit_client(terminal)
    assert run_and_get_stdout(sandbox, "--continue", "-p", message) == "Its path."
    assert await fetch_contents(user) == ["Why?", "The cookie.", message, "Its path."]


async def test_repl_turn_is_stored(start_turn, proxy, user):
    terminal, message = start_turn({"reasoning": "Let me see.", "text": "Hello, 世界."})
    terminal.wait_for("Hello, 世界.")
    wait_for_phase(proxy, "COMPLETED")
    assert await fetch_contents(user) == [message, "Hello, 世界."]


async def test_cancel_stores_partial_answer(start_turn, user):
    terminal, message = start_turn({"count": 9, "gate": generate_marker(), "gateAfter": 3})
    terminal.wait_for("w0 w1 w2")
    terminal.press("ctrl+c")
    terminal.wait_for("已取消")
    assert await fetch_contents(user) == [message, build_counted_text(3)]


def test_question_returns_selected_option(start_turn, model):
    question = {"calls": [build_tool_call("ask_user_questions", questions=[QUESTION])]}
    terminal, message = start_turn(question, {"text": "Painted."})
    terminal.wait_for("2) blue")
    press_key_until(terminal, "2", "Painted.")
    assert get_tool_result(model, message)["answers"][0]["selectedLabels"] == ["blue"]


def test_local_shell_call_requires_approval(mao, start_turn, model, sandbox):
    mao.trust_workspace(sandbox)
    write = {"calls": [build_tool_call("write_file", path="note.txt", content="milk\n")]}
    shell = {"calls": [build_tool_call("shell", command="cat note.txt && touch ran")]}
    terminal, message = start_turn(write, shell, {"text": "Ran it."}, flags=["--local"])
    terminal.wait_for("需要批准 · shell")
    assert not (sandbox.workspace / "ran").exists()
    press_key_until(terminal, "y", "Ran it.")
    assert (sandbox.workspace / "ran").exists()
    assert "milk" in get_tool_result(model, message)["output"]


@pytest.mark.parametrize("mode", ["print", "repl"])
def test_reconnect_loses_no_text(mao, mode, model, proxy, sandbox):
    gate, message = generate_marker(), generate_marker("drop")
    model.add_rule(message, {"count": 60, "paceMs": 10, "gate": gate, "gateAfter": 50})
    proxy.fault("drop_socket", after=15)
    terminal = sandbox.launch(*["-p"] * (mode == "print"), message, columns=300)
    proxy.wait_for(lambda journal: len(journal.get_received_frames("session_snapshot")) == 2)
    model.release_gate(gate)
    terminal.wait_for("w59")
    wait_for_phase(proxy, "COMPLETED")
    terminal.wait_until(
        lambda: re.findall(r"\bw\d+\b", terminal.text) == build_counted_text(60).split()
    )
    assert mode == "repl" or terminal.wait_exit() == 0


def press_key_until(terminal, key, text):
    """Repeat `key` until `text` appears: Mao's panels render before they accept input."""
    for _ in range(100):
        terminal.press(key)
        time.sleep(0.1)
        if text in terminal.text:
            return
    terminal.wait_for(text)
