"""Which session `--continue` opens, and where the tools of a resumed session run."""

import time
from datetime import UTC, datetime, timedelta, timezone

import pytest

from tests.support.command import run_mao_agent
from tests.support.model import build_tool_call, embed_replies, generate_marker
from tests.support.server import run_sync

TOUCH_MESSAGE = embed_replies(
    "touch", {"calls": [build_tool_call("shell", command="echo ran >> log")]}, {"text": "Done."}
)


@pytest.fixture
def run_in(user, tmp_path, monkeypatch):
    """Run print mode in `tmp_path / name`, and return the id of its session."""
    monkeypatch.setenv("MAO_BASE_URL", user.url)
    monkeypatch.setenv("MAO_TOKEN", user.token)

    def run_print_mode(name, *flags, message="hello"):
        (directory := tmp_path / name).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(directory)
        result = run_mao_agent(*flags, "--output-format", "json", "-p", message)
        return result.json_lines[-1]["sessionId"] if result.exit_code == 0 else result.stderr

    return run_print_mode


@pytest.mark.parametrize("flags", [(), ("--local",)])
@pytest.mark.parametrize("other", ["b", "a/worktree"])
def test_continue_opens_the_session_of_its_own_project(run_in, tmp_path, monkeypatch, flags, other):
    for name in "a", other:
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / ".git").write_text("gitdir: elsewhere")
    own_id, other_id = (run_in(name, "--local", "--trust") for name in ("a", other))
    assert run_in("a", "--continue", "--trust", "--yolo", *flags, message=TOUCH_MESSAGE) == own_id
    assert list(tmp_path.rglob("log")) == [tmp_path / "a/log"]
    assert run_in(other, "--continue", "--trust", *flags) == other_id
    assert "no session to resume in" in run_in("unused", "--continue", "--trust", *flags)
    for path in (tmp_path / ".state").rglob("last-session*"):
        path.unlink()
    assert run_in("a", "--continue", "--trust", *flags) == own_id


def test_continue_keeps_cloud_sessions_apart_by_repository(run_in, tmp_path):
    (tmp_path / "a/.git").mkdir(parents=True)
    own_id, _other_id = run_in("a"), run_in("b")
    assert run_in("a/package", "--continue") == own_id
    assert "no session to resume in" in run_in("unused", "--continue")


def test_session_and_side_task_follow_a_renamed_workspace(run_in, tmp_path, user, model):
    session_id = run_in("old", "--local", "--trust", message=(marker := generate_marker()))

    async def start_side_task():
        connection = await user.open_socket(client="cli")
        side_task_id = await connection.create_side_task(session_id, "aside")
        await connection.read_until_run_end(side_task_id)
        user.sockets.pop().abort_connection()
        return side_task_id

    side_task_id = run_sync(start_side_task())
    (tmp_path / "old").rename(new_path := tmp_path / "new")
    assert f"resume {session_id} --workspace DIR" in run_in(".", "resume", session_id, "--trust")
    flags = "--workspace", new_path, "--trust", "--yolo"
    assert run_in(".", "resume", session_id, *flags, message=TOUCH_MESSAGE) == session_id
    assert (new_path / "log").read_text() == "ran\n"
    assert marker in str(model.get_requests("touch")[-1]["messages"])
    assert run_sync(user.get(f"/sessions/{side_task_id}"))["workspace"] == str(new_path)
    assert run_in("new", "--continue", "--trust") == session_id


@pytest.mark.parametrize("mode", ["CLOUD", "LOCAL"])
def test_resume_with_local_gives_an_import_tools_here_after_trust(run_in, tmp_path, user, mode):
    (tmp_path / "theirs").mkdir()
    fields = {"executionMode": mode, "workspace": str(tmp_path / "theirs")}
    session = run_sync(user.import_session(session=fields))
    assert "not trusted" in run_in("here", "resume", session["id"], "--local")
    assert run_sync(user.get(f"/sessions/{session['id']}")) == session
    run_in("here", "resume", session["id"], "--local", "--trust", "--yolo", message=TOUCH_MESSAGE)
    assert list(tmp_path.rglob("log")) == [tmp_path / "here/log"]


def test_new_turn_in_archived_session_is_listed_and_found(run_in):
    session_id, marker = run_in("a"), generate_marker()
    run_mao_agent("session", "archive", session_id)
    assert run_in("a", "--continue", message=marker) == session_id
    for arguments in ["ls"], ["search", marker]:
        assert str(session_id) in run_mao_agent(*arguments).stdout


@pytest.mark.parametrize("offset_hours", [14, -11])
def test_model_is_told_the_date_of_the_client(run_in, model, monkeypatch, offset_hours):
    zone, marker, started_at = (
        timezone(timedelta(hours=offset_hours)),
        generate_marker(),
        datetime.now(UTC),
    )
    with monkeypatch.context() as patch:
        patch.setenv("TZ", f"USER{-offset_hours:+}")
        time.tzset()
        run_in("a", message=marker)
    time.tzset()
    system_prompt = model.get_requests(marker)[-1]["messages"][0]["content"]
    dates = (moment.astimezone(zone).date() for moment in (started_at, datetime.now(UTC)))
    assert any(f"The user's date: {date}" in system_prompt for date in dates)
