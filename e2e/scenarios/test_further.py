"""Beyond the smoke scenarios: failures, other clients, LOCAL mode, side tasks and Chinese."""

import pytest

from e2e.scenarios.steps import (
    CHINESE_TITLE,
    LOGIN_TITLE,
    ORDERS_TITLE,
    SESSIONS_PATH,
    get_session_ids,
    say,
    switch_session,
    without_cassette,
)
from mao_mock.scenario import Session

FIRST_HALF, SECOND_HALF = "The first half is done.", "Now the second half is too."


def test_rollback_after_a_failed_switch(stage):
    old_id, new_id = stage.ids[LOGIN_TITLE], stage.ids[ORDERS_TITLE]
    terminal = stage.repl(LOGIN_TITLE)
    journal_offset = stage.mock.get_journal_length()
    stage.mock.fault("status", status=400, path=f"{SESSIONS_PATH}/{new_id}/messages")
    terminal.submit(f"/resume {new_id}")
    terminal.wait_for(" fault.")
    terminal.submit("/todo")
    terminal.wait_for("Correct the cookie path")
    say(terminal, "Still here?")

    journal = stage.journal(journal_offset)
    assert "Switched" not in terminal.text
    assert get_session_ids(journal.sent("unsubscribe")) == [new_id]
    assert not journal.get_requests("PUT")
    [message] = journal.sent("send_message")
    assert (message["sessionId"], message["data"]["modelId"]) == (old_id, stage.models["alpha"])
    switch_session(stage, terminal, ORDERS_TITLE)
    stage.quit(terminal)


def test_following_a_running_session(account, build_stage):
    account.sessions.append(Session("Nightly job", running="Run the long task"))
    stage = build_stage()
    terminal = stage.repl(LOGIN_TITLE)
    terminal.submit(f"/resume {stage.ids['Nightly job']}")
    terminal.wait_for("This session is still running")
    terminal.wait_for(FIRST_HALF)
    terminal.wait_status("watching")
    switch_session(stage, terminal, ORDERS_TITLE)  # watching a run does not block a switch
    terminal.submit(f"/resume {stage.ids['Nightly job']}")
    terminal.wait_for(FIRST_HALF, count=2)
    stage.release("long task")
    terminal.wait_for(f"{FIRST_HALF} {SECOND_HALF}")
    terminal.wait_status("ready")
    stage.quit(terminal)

    assert terminal.text.count(FIRST_HALF) == 2
    assert not stage.journal().sent("cancel")


@without_cassette
def test_local_resume_rejects_sessions_outside_workspace(account, build_stage, sandbox):
    root = sandbox.workspace.resolve()
    workspaces = {
        "Inside": root / "web",
        "Beside": root.with_name("project2"),
        "Above": root.parent,
    }
    for title, workspace in workspaces.items():
        workspace.mkdir(exist_ok=True)
        account.sessions.append(Session(title, mode="LOCAL", workspace=str(workspace)))
    stage = build_stage()
    terminal = stage.repl(None, "--local", "--trust", columns=300)

    for title in "Beside", "Above", LOGIN_TITLE:
        terminal.submit(f"/resume {stage.ids[title]}")
        terminal.wait_for(f"mao-agent resume {stage.ids[title]}")
    assert str(workspaces["Beside"]) in terminal.text
    assert not stage.journal().sent("subscribe")
    terminal.submit("/resume")
    terminal.wait_for("1 of 1")
    terminal.press("enter")
    terminal.wait_for(f"Switched to session #{stage.ids['Inside']} · Inside")


@pytest.mark.parametrize("code", [None, 1012], ids=["cut", "restart"])
def test_reconnect_in_mid_answer(stage, code):
    terminal = stage.repl(LOGIN_TITLE)
    terminal.submit("Run the long task")
    terminal.wait_for(FIRST_HALF)
    stage.mock.fault("delay", path="/api/ws/stream", gate="offline")
    stage.mock.fault("drop_socket", code=code)
    stage.mock.wait_for_gate("offline")
    stage.release("long task")
    stage.mock.release_gate("offline")
    terminal.wait_for(SECOND_HALF)
    terminal.wait_status("ready")
    stage.quit(terminal)

    assert (terminal.text.count(FIRST_HALF), terminal.text.count(SECOND_HALF)) == (1, 1)
    [message] = stage.journal().sent("send_message")
    cursor = stage.journal().sent("subscribe")[-1]["after"]
    assert cursor["executionId"] == message["data"]["eventId"]


def test_chinese(stage):
    new_id = stage.ids[CHINESE_TITLE]
    terminal = stage.repl(LOGIN_TITLE, env={"MAO_LANG": "zh"}, ready_status="就绪")
    terminal.submit("/resume 周会")
    terminal.wait_for("没有匹配「周会」的会话")
    terminal.submit("/resume 登录")
    terminal.wait_for(f"已切换到会话 #{new_id} · {CHINESE_TITLE}")
    terminal.wait_for("在配置文件里，登录时会保存。")
    terminal.submit("请继续")
    terminal.wait_for("好的，已经改好了。")
    terminal.wait_status("就绪")
    stage.quit(terminal)

    [message] = stage.journal().sent("send_message")
    assert (message["sessionId"], message["data"]["content"]) == (new_id, "请继续")
