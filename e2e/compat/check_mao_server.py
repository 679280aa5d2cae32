"""Our client against Mao's server, behind the recording proxy."""

import json
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from msgspec.structs import replace

from e2e import scenarios
from e2e.bench.terminal import run_and_get_stdout
from e2e.scenarios.steps import LOGIN_TITLE, ORDERS_TITLE, say
from e2e.scenarios.test_switching import *  # noqa: F403 - rerun the smoke scenarios on Mao
from mao_harness.live import LiveScenario
from mao_harness.scenario_context import ScenarioContext
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
from mao_mock.scenario import build_export, load_scenario
from tests.support.model import (
    build_counted_text,
    build_tool_call,
    embed_replies,
    run_scripted_model,
)

ACCOUNT = load_scenario(Path(scenarios.__path__[0], "account.yaml"))
del test_side_task_promotion  # noqa: F821 - it requires that a side task inherits the history


@pytest.fixture(scope="module")
def dedicated_model(mao):
    """A model and its ids by name. Not shared: the account's last turn matches every message."""
    with run_scripted_model() as model:
        yield model, {n: mao.add_default_model(n, model.url) for n in reversed(ACCOUNT.models)}


@pytest.fixture
async def stage(mao, dedicated_model, sandbox):
    model, model_ids = dedicated_model
    documents = [build_export(session) for session in reversed(ACCOUNT.sessions)]
    for document in documents:
        document.session.model_id = model_ids[document.session.model_name]
    user, _ = await mao.create_user_with_sessions(*documents)
    live_scenario = LiveScenario(replace(ACCOUNT, sessions=[]), mao.url, user.token, model)
    with in_thread(Recorder(mao.url, sandbox.root / "traffic.jsonl")) as proxy:
        yield ScenarioContext(sandbox, proxy, user.token, live_scenario.release_gate)


def get_contents(page):
    return [message.get("content", "") for message in page["messages"]]


def test_ls_search_and_print_mode(stage, sandbox):
    assert re.search(f"{LOGIN_TITLE}.*{ORDERS_TITLE}", run_and_get_stdout(sandbox, "ls"), re.DOTALL)
    assert LOGIN_TITLE not in run_and_get_stdout(sandbox, "ls", "orders")
    assert ORDERS_TITLE in run_and_get_stdout(sandbox, "search", "slowest")
    assert run_and_get_stdout(sandbox, "-p", "Hello") == "Noted, thank you."
    result = sandbox.run("-p", embed_replies("Hello", {"status": 400, "error": "no such luck"}))
    assert result.returncode == 2
    assert "no such luck" in result.stderr


def test_local_shell_call_requires_approval(stage, sandbox, dedicated_model):
    write = {"calls": [build_tool_call("write_file", path="note.txt", content="milk\n")]}
    shell = {"calls": [build_tool_call("shell", command="cp note.txt copy.txt")]}
    dedicated_model[0].add_rule("Copy the note", write, shell, {"text": "Copied."})
    terminal = stage.repl(None, "--local", "--trust")
    terminal.submit("Copy the note")
    terminal.wait_for("y yes")
    assert not (sandbox.workspace / "copy.txt").exists()
    terminal.press("y", "enter")
    terminal.wait_for("Copied.")
    terminal.wait_status("ready")
    stage.quit(terminal)
    assert (sandbox.workspace / "copy.txt").read_text() == "milk\n"


def test_side_task_can_be_promoted(stage):
    terminal = stage.repl(LOGIN_TITLE)
    terminal.submit("/side Would a cache help?")
    terminal.wait_for(re.compile(r"Side task #\d+ finished"))
    assert "⏺ A cache would hide the problem." not in terminal.text
    terminal.submit("/promote")
    terminal.wait_for("Promote side task")
    terminal.press("y", "enter")
    new_id = terminal.wait_for(re.compile(r"Promoted side task #\d+ to session #(\d+)\."))[1]
    terminal.wait_status("ready", f"#{new_id}")
    say(terminal, "Then we leave it")
    stage.quit(terminal)

    assert get_contents(stage.get(f"/sessions/{new_id}/messages")) == [
        *("Would a cache help?", "A cache would hide the problem."),
        *("Then we leave it", "Noted, thank you."),
    ]
    assert stage.get(f"/sessions/{stage.ids[LOGIN_TITLE]}/side-tasks") == []


def test_reconnect_recovers_text_from_history(stage, sandbox):
    stage.mock.fault("drop_socket", after=20)
    output = run_and_get_stdout(sandbox, "-p", embed_replies("Count", {"count": 60, "paceMs": 10}))
    assert output == build_counted_text(60).strip()
    assert len(stage.journal().sent("subscribe")) > 1, "the socket never dropped"


def test_mao_export_imports_into_this_server(stage, sandbox, dedicated_model, server, user):
    plan = {"calls": [build_tool_call("task_create", items=[{"content": "Write the note"}])]}
    write = {
        "reasoning": "Easy.",
        "calls": [build_tool_call("write_file", path="n.txt", content="牛奶\n")],
    }
    dedicated_model[0].add_rule("Write a note", plan, write, {"text": "Written."})
    terminal = stage.repl(ORDERS_TITLE)
    say(terminal, "Write a note", "Written.")
    terminal.submit("/side Would a cache help?")
    terminal.wait_for(re.compile(r"Side task #\d+ finished"))
    stage.quit(terminal)
    run_and_get_stdout(
        sandbox,
        "session",
        "export",
        stage.ids[ORDERS_TITLE],
        "-o",
        "moved.json",
        env={"TZ": "Asia/Shanghai"},
    )

    sandbox.connect(server.url, user.token)
    imported = run_and_get_stdout(
        sandbox, "session", "import", "moved.json", "--output-format", "json"
    )
    session_id = json.loads(imported)["id"]
    before = json.loads((sandbox.workspace / "moved.json").read_text())
    after = json.loads(run_and_get_stdout(sandbox, "session", "export", session_id))
    assert extract_comparable_fields(after) == extract_comparable_fields(before)
    assert get_contents(after) == get_contents(
        stage.get(f"/sessions/{stage.ids[ORDERS_TITLE]}/messages")
    )
    assert [todo["content"] for todo in after["todos"]] == ["Write the note"]
    assert [c["path"] for m in after["messages"] for c in m.get("fileChanges", ())] == ["n.txt"]
    assert get_contents(after["sideTasks"][0])[-1] == "A cache would hide the problem."
    # The scripted model validates the history like a strict provider.
    follow_up = embed_replies("Go on", {"text": "Here I am."})
    assert run_and_get_stdout(sandbox, "--resume", session_id, "-p", follow_up) == "Here I am."
    created_at = datetime.fromisoformat(after["messages"][-1]["createdAt"])
    assert abs(datetime.now(UTC) - created_at) < timedelta(minutes=10)


def extract_comparable_fields(document):
    field_names = "role", "content", "thinkingContent", "toolCalls", "toolCallId", "fileChanges"
    return (
        document["session"]["title"],
        [{name: message.get(name) for name in field_names} for message in document["messages"]],
        [(todo["content"], todo["status"]) for todo in document.get("todos", ())],
        [extract_comparable_fields(side_task) for side_task in document.get("sideTasks", ())],
    )
