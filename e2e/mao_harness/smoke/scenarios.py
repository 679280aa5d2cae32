"""S1-S5 and a side task's promotion, for `mao-e2e smoke` and for pytest's three targets.

They hold for any model, and in an account that has other sessions. Every assertion has a message,
which is the cause that the smoke run reports.
"""

import re

from mao_harness.scenario_context import ScenarioContext
from mao_harness.smoke.runs import PROMPT, get_messages, send_prompt, wait_for_answer, wait_for_run
from mao_harness.steps import (
    LOGIN_TITLE,
    ORDERS_TITLE,
    REPORT,
    SESSIONS_PATH,
    get_session_ids,
    switch_session,
)
from mao_harness.terminal import Terminal

_SELECTED_ROW = re.compile(r"^\W*❯ #(\d+) ", re.MULTILINE)


def test_s1_switch_in_the_picker(stage: ScenarioContext) -> None:
    old_id, new_id = stage.ids[LOGIN_TITLE], stage.ids[ORDERS_TITLE]
    terminal = stage.repl(LOGIN_TITLE)
    journal_offset = stage.mock.get_journal_length()

    terminal.submit("/resume")
    visited_ids = [id_ for id_ in _select_row(terminal, new_id) if id_ in stage.ids.values()]
    assert visited_ids == [stage.ids[REPORT], new_id], f"the picker's order is {visited_ids}"
    terminal.press("enter")
    terminal.wait_for(f"Switched to session #{new_id} · {ORDERS_TITLE}")
    terminal.wait_status("ready", f"#{new_id}")
    recap = terminal.text
    send_prompt(stage, terminal, new_id)
    stage.quit(terminal)

    journal = stage.journal(journal_offset)
    statuses = [item.query["status"] for item in journal.get_requests("GET", SESSIONS_PATH)]
    assert statuses == ["ACTIVE"], f"the list requests had the statuses {statuses}"
    assert journal.get_requests("GET", f"{SESSIONS_PATH}/{new_id}"), "the session was not fetched"
    assert journal.get_requests("PUT", f"{SESSIONS_PATH}/{old_id}/read"), (
        "the old session was not marked read"
    )
    subscribed_ids = get_session_ids(journal.sent("subscribe"))
    assert subscribed_ids == [new_id], f"the client subscribed to {subscribed_ids}"
    frames = [(f["type"], f["sessionId"]) for f in journal.sent("unsubscribe", "send_message")]
    assert frames[:1] == [("unsubscribe", old_id)], "the old session was not unsubscribed"
    model_ids = [frame["data"].get("modelId") for frame in journal.sent("send_message")]
    assert model_ids == [stage.models["beta"]], "the wrong model was sent"
    assert "It scans the whole table." in recap, "the recap has fewer than three rounds"
    assert "The list of orders." not in recap, "the recap has more than three rounds"
    assert "The cookie has the wrong path." in recap, "the screen was cleared"


def test_s2_switch_by_id(stage: ScenarioContext) -> None:
    new_id = stage.ids[ORDERS_TITLE]
    model_name = stage.get(f"/sessions/{new_id}")["modelName"]
    terminal = stage.repl(LOGIN_TITLE, columns=140)
    switch_session(stage, terminal, ORDERS_TITLE)
    terminal.submit("/session")
    terminal.wait_for(re.compile(rf"Session +#{new_id}\b"))
    terminal.submit("/todo")
    todo = terminal.wait_for(re.compile("Build the orders index|Correct the cookie path"))
    assert todo[0] == "Build the orders index", "the old session's todos are shown"
    terminal.wait_status(model_name[:12])  # the status bar truncates a long name
    stage.quit(terminal)

    assert not stage.journal().get_requests("GET", SESSIONS_PATH), "the list was fetched"


def test_s3_refused_while_running(stage: ScenarioContext) -> None:
    old_id, new_id, gate = stage.ids[LOGIN_TITLE], stage.ids[ORDERS_TITLE], "end of run"
    terminal = stage.repl(LOGIN_TITLE)
    # For the client, the run lasts until the proxy forwards this frame and those behind it.
    stage.mock.fault("delay", frame="message_end", gate=gate)
    run_offset = stage.mock.get_journal_length()
    terminal.submit(PROMPT)
    assert wait_for_run(stage, run_offset, gate) is None, "the run had no message_end frame"
    terminal.wait_status("working")
    journal_offset = stage.mock.get_journal_length()

    for command in f"/resume {new_id}", "/resume":
        assert _is_switch_refused(stage, terminal, command), "the switch was allowed"
    stage.mock.release_gate(gate)
    wait_for_run(stage, run_offset)
    wait_for_answer(stage, terminal, old_id)

    journal = stage.journal(journal_offset)
    frames = journal.sent("subscribe", "unsubscribe", "cancel")
    assert not frames, f"the client sent {frames}"
    assert not journal.get_requests(path=f"{SESSIONS_PATH}/{new_id}"), "the session was fetched"
    stage.quit(terminal)


def test_s4_switch_from_a_draft(stage: ScenarioContext) -> None:
    terminal = stage.repl()
    assert "new session" in terminal.status, "the draft was stored"
    switch_session(stage, terminal, ORDERS_TITLE)
    send_prompt(stage, terminal, stage.ids[ORDERS_TITLE])
    stage.quit(terminal)

    assert len(stage.journal().sent("send_message")) == 1, "the message was sent again"
    _assert_no_new_session(stage)


def test_s5_exit_after_a_switch(stage: ScenarioContext) -> None:
    old_id, new_id = stage.ids[LOGIN_TITLE], stage.ids[ORDERS_TITLE]
    terminal = stage.repl(LOGIN_TITLE)
    send_prompt(stage, terminal, old_id)
    assert stage.get(f"/sessions/{old_id}")["unread"], "the answer did not mark the session unread"
    switch_session(stage, terminal, ORDERS_TITLE)
    stage.quit(terminal)

    _assert_no_new_session(stage)
    journal = stage.journal()
    assert not any(s["unread"] for s in stage.list_sessions()), "the old session is still unread"
    assert journal.get_requests("PUT", f"{SESSIONS_PATH}/{new_id}/read"), (
        "the new session was not marked read"
    )
    unsubscribed_ids = get_session_ids(journal.sent("unsubscribe"))
    assert unsubscribed_ids == [old_id, new_id], f"the client unsubscribed from {unsubscribed_ids}"


def test_side_task_promotion(stage: ScenarioContext) -> None:
    parent_id = stage.ids[LOGIN_TITLE]
    terminal = stage.repl(LOGIN_TITLE, columns=140)
    parent_messages = get_messages(stage, parent_id)
    journal_offset = stage.mock.get_journal_length()
    terminal.submit(f"/side {stage.marker} {PROMPT}")
    side_task_id = wait_for_run(stage, journal_offset)
    assert side_task_id not in (None, parent_id), "no side task was created"
    terminal.wait_for(f"Side task #{side_task_id} finished")
    side_task_messages = get_messages(stage, side_task_id or 0)

    terminal.submit(f"/promote {side_task_id}")
    terminal.wait_for(f"Promote side task #{side_task_id}")
    terminal.press("y", "enter")
    new_id = int(terminal.wait_for(re.compile(r"Promoted side task #\d+ to session #(\d+)\."))[1])
    wait_for_answer(stage, terminal, new_id)
    stage.quit(terminal)

    assert side_task_messages[:2] == parent_messages, "the side task did not inherit the history"
    assert get_messages(stage, new_id) == side_task_messages, "the promotion changed the history"
    assert get_messages(stage, parent_id) == parent_messages, "the parent's history changed"
    assert new_id in [s["id"] for s in stage.list_sessions()], "the new session is not listed"
    assert not stage.get(f"/sessions/{parent_id}/side-tasks"), "the side task was not removed"


def _select_row(terminal: Terminal, session_id: int) -> list[int]:
    """Move the picker's selection down to `session_id`. Return the ids that were selected."""
    row_count = int(terminal.wait_for(re.compile(r"Switch session \((\d+) newest"))[1])
    visited_ids: list[int] = []

    def find_new_selection() -> set[int]:
        return set(map(int, _SELECTED_ROW.findall(terminal.screen))) - set(visited_ids)

    while True:
        visited_ids += terminal.wait_until(find_new_selection, "the picker's next row")
        if session_id in visited_ids:
            return visited_ids
        assert len(visited_ids) < row_count, f"the picker does not list session #{session_id}"
        terminal.press("down")


def _is_switch_refused(stage: ScenarioContext, terminal: Terminal, command: str) -> bool:
    refusal = "A task is still running"
    refusal_count, journal_offset = terminal.text.count(refusal), stage.mock.get_journal_length()

    def has_started_switch() -> bool:
        # The screen alone cannot show it: the proxy also holds the new session's snapshot.
        is_picker_open = "Switch session (" in terminal.screen
        return is_picker_open or bool(stage.journal(journal_offset).sent("subscribe"))

    terminal.submit(command)
    terminal.wait_until(
        lambda: terminal.text.count(refusal) > refusal_count or has_started_switch(), "the refusal"
    )
    return not has_started_switch()


def _assert_no_new_session(stage: ScenarioContext) -> None:
    assert not stage.journal().get_requests("POST", SESSIONS_PATH), "the draft was stored"
    listed_ids = sorted(session["id"] for session in stage.list_sessions())
    assert listed_ids == sorted(stage.ids.values()), f"the server lists the sessions {listed_ids}"
