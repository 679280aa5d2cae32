import json

import pytest

from mao_mock.backend import MockConfigError
from mao_mock.exportfile import load_account
from mao_mock.simulation.simulation import Simulation
from tests.support.api import join_text_deltas
from tests.support.command import run_mao_agent
from tests.support.model import build_tool_call, embed_replies


def run_export(user, session_id):
    options = "--base-url", user.url, "--token", user.token
    return run_mao_agent(*options, "session", "export", session_id).stdout


def summarize_export(text):
    def drop_row_id(fields):
        return fields if "title" in fields else fields | {"id": None}

    return json.loads(text, object_hook=drop_row_id)


async def test_served_export_equals_original_and_accepts_messages(user, start_mock, tmp_path):
    session_id = (await user.create_session(title="缺陷报告"))["id"]
    socket = await user.open_socket()
    call = build_tool_call("task_create", items=[{"content": "Reproduce it"}])
    await socket.run_turn(session_id, embed_replies("go", {"calls": [call]}, {"text": "Done."}))
    await socket.read_until_run_end(await socket.create_side_task(session_id, "Why?"))
    (path := tmp_path / "report.json").write_text(original := run_export(user, session_id))

    _, mock_user = start_mock(Simulation(*load_account(path)))
    assert summarize_export(run_export(mock_user, session_id)) == summarize_export(original)
    frames = await (await mock_user.open_socket()).run_turn(session_id, "more")
    assert join_text_deltas(frames) == "You said: more"
    assert (await mock_user.create_session())["id"] > session_id


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_export_without_ids_is_served_in_any_json_encoding(start_mock, tmp_path, encoding):
    child = {"format": "mao-session/1", "session": {"title": "问题", "phase": "RUNNING"}}
    document = json.dumps({"sideTasks": [child], "format": "mao-session/1"}, ensure_ascii=False)
    (path := tmp_path / "report.json").write_text(document, encoding)
    _, user = start_mock(Simulation(*load_account(path)))
    [task] = await user.get("/sessions/1/side-tasks")
    assert (task["id"], task["title"], task["phase"]) == (2, "问题", "IDLE")


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b'"messages": [{"role": "ROBOT", "content": ""}]}', r"json: messages\[0\]\.role: "),
        (b'"messages": [', "json: Input data was truncated"),
        (b'\n"session": {"title": "caf\xe9"}}', "json:2: not UTF-8"),
    ],
)
def test_invalid_export_is_rejected_with_location(tmp_path, content, expected_error):
    (path := tmp_path / "report.json").write_bytes(b'{"format": "mao-session/1", ' + content)
    with pytest.raises(MockConfigError, match=expected_error):
        load_account(path)
