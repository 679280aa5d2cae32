"""Screen output of a session switch. `scenarios/` checks the requests."""

import json

import pytest
from wcwidth import wcswidth


def test_d5_no_old_session_output_follows_divider(launch_repl, mock, get_sent_messages):
    terminal = launch_repl("resume", "1")
    terminal.wait_status("#1", "alpha", "context 90%", "todos 0/1")
    terminal.submit("/resume 2")
    terminal.wait_status("#2", "beta")
    mock.push_frame('{"type":"content_delta","sessionId":1,"data":{"delta":"MARKER late"}}')
    for line in ("/todo", "/context", "/session", "/copy", "hello"):
        terminal.submit(line)
    terminal.wait_for("You said: hello")
    before, after = terminal.text.split("── Switched to session #2 · 修复baseUrl登录问题 ──")
    assert "MARKER reply" in before
    assert "MARKER" not in after
    assert after.count("in the haystack module") == 2  # the recap, and /copy with no clipboard
    assert "nearly full" not in after
    assert get_sent_messages() == [(2, "hello")]


def test_d5_divider_stays_visible_above_three_long_rounds(serve, sandbox):
    rounds = [{"user": "more", "assistant": "line\n" * 20}] * 3
    session = {"id": 7, "title": "Long", "history": rounds}
    serve(json.dumps({"format": "mao-scenario/1", "sessions": [session]}))
    terminal = sandbox.launch(rows=24)
    terminal.wait_status("ready")
    terminal.submit("/resume 7")
    terminal.wait_status("ready", "#7")
    assert "Switched to session #7" in terminal.screen
    assert terminal.screen.count("❯ more") == 3


def test_selected_model_persists_without_message(launch_repl):
    terminal = launch_repl("resume", "1")
    terminal.submit("/model beta")
    terminal.submit("/exit")
    assert terminal.wait_exit() == 0
    launch_repl("--continue").wait_status("#1", "beta")


def test_d12_slash_filters_picker_on_server(launch_repl, mock):
    terminal = launch_repl(env={"TZ": "CST-8"})
    terminal.submit("/resume")
    terminal.wait_for("10 of 10")
    assert "2 hours ago" in terminal.screen
    terminal.type("/登录")
    terminal.wait_for("1 of 1 · /登录")
    assert "登录" in str(mock.get_journal().get_requests("GET", "/api/v1/sessions")[-1].query)
    terminal.press("enter")
    terminal.wait_status("#2")


def test_e13_unmatched_keyword_suggests_search(launch_repl):
    terminal = launch_repl()
    terminal.submit("/resume haystack")
    terminal.wait_for("/search")
    terminal.submit("/search haystack")
    terminal.wait_for("in the haystack module")
    terminal.press("r")
    terminal.wait_status("#2")


def test_e10_e15_picker_captures_keys_and_esc_keeps_session(launch_repl):
    terminal = launch_repl("resume", "1")
    terminal.submit("/resume")
    terminal.wait_for("9 of 9")
    terminal.type("xyz")
    terminal.paste("pasted")
    terminal.press("esc")
    terminal.wait_for("Cancelled.")
    terminal.wait_status("ready", "#1")
    assert terminal.rows[-2] == "❯"


@pytest.mark.parametrize("should_fail", [False, True])
def test_e15_message_typed_during_switch_is_sent_to_new_session_or_restored(
    launch_repl, mock, get_sent_messages, should_fail
):
    terminal = launch_repl("resume", "1")
    mock.fault("delay", path="*/sessions/*", gate="switch")
    terminal.submit("/resume 999" if should_fail else "/resume 2")
    mock.wait_for_gate("switch")
    terminal.submit("ahead")
    terminal.type("!")
    terminal.wait_for("❯ !")
    mock.release_gate("switch")
    if should_fail:
        terminal.wait_until(lambda: terminal.rows[-3:-1] == ["❯ ahead", "  !"])
        terminal.wait_status("ready", "#1")
    else:
        terminal.wait_for("You said: ahead")
    assert get_sent_messages() == ([] if should_fail else [(2, "ahead")])


@pytest.mark.parametrize(("key", "path"), [("esc", "*/sessions/2"), ("ctrl+c", "*/2/messages")])
def test_d9_delayed_switch_can_be_canceled(launch_repl, mock, get_sent_messages, key, path):
    terminal = launch_repl("resume", "1")
    mock.fault("delay", path=path, gate="switch")
    terminal.submit("/resume 2")
    mock.wait_for_gate("switch")
    terminal.submit("ahead")
    terminal.press(key)
    terminal.wait_for("Cancelled.\n\n❯ ahead")
    mock.release_gate("switch")
    terminal.press("enter")
    terminal.wait_for("You said: ahead")
    assert get_sent_messages() == [(1, "ahead")]
    terminal.submit("/resume 2")
    terminal.wait_status("#2")


def test_e7_running_session_shows_partial_answer_and_keeps_streaming(launch_repl, mock):
    terminal = launch_repl()
    terminal.submit("/resume Theirs")
    terminal.wait_for("still running; following its output")
    terminal.wait_for("⏺ First half")
    mock.release_gate("hold")
    terminal.wait_for("⏺ First half and the rest")
    assert terminal.text.count("hold on") == terminal.text.count("First half") == 1


def test_turn_from_another_terminal_is_shown(launch_repl):
    watcher, writer = launch_repl("resume", "1"), launch_repl("resume", "1")
    writer.submit("from over there")
    watcher.wait_for("❯ from over there\n\n⏺ You said: from over there")


def test_picker_selection_stays_visible_on_12_rows(launch_repl):
    terminal = launch_repl(rows=12, columns=40)
    terminal.submit("/resume")
    terminal.wait_for("10 of 10")
    terminal.press("j")  # past the running session and the newest
    for session in (2, 3, 4, 6, 7, 8, 9, 10):
        terminal.press("j")
        terminal.wait_until(lambda session=session: f"❯ #{session} " in terminal.screen)


@pytest.mark.parametrize(("columns", "language"), [(40, "zh"), (80, None), (120, "zh")])
def test_picker_borders_align(launch_repl, columns, language):
    terminal = launch_repl(columns=columns, env={"MAO_LANG": language})
    terminal.submit("/resume")
    terminal.wait_for("╯")
    picker_rows = [row for row in terminal.rows if row.startswith(("╭", "│", "╰"))]
    assert "👨👩👧" in "".join(picker_rows)
    assert {row[-1] for row in picker_rows} == set("╮│╯")
    assert len(set(map(wcswidth, picker_rows))) == 1


def test_context_requests_no_usage_unless_server_announces_it(launch_repl, mock):
    """A cassette of 0.1.0 has no such request."""
    terminal = launch_repl("resume", "1")
    terminal.wait_status("#1", "context 90%")
    entry_count = mock.get_journal_length()
    terminal.submit("/context")
    terminal.wait_for("nearly full")
    terminal.submit("hello")
    terminal.wait_for("You said: hello")
    entries = mock.get_journal(after=entry_count)
    assert "/api/v1/sessions/1" not in [entry.path for entry in entries]
