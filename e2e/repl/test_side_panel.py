"""`/side`, its panel, `/promote` and `/back`."""


def get_promotion_requests(mock):
    return [
        entry for entry in mock.get_journal() if (entry.path or "").endswith("promote-side-task")
    ]


def test_side_task_runs_in_background_and_notifies_on_completion(launch_repl, mock):
    terminal = launch_repl("resume", "1")
    terminal.submit("/side hold this")
    terminal.wait_status("ready", "1 side task running")
    terminal.submit("/promote")
    terminal.wait_for("still running")
    terminal.submit("/side")
    terminal.wait_for("promote once it has ended")
    terminal.press("p")
    terminal.wait_for("still running", count=2)
    mock.release_gate("hold")
    terminal.wait_for("finished · hold this")
    terminal.wait_for("done ○ unread")
    assert "First half" not in terminal.text
    terminal.press("enter")
    terminal.wait_for("First half and the rest")
    terminal.wait_status("side task of #1")
    terminal.submit("/back")
    terminal.wait_for("Switched to session #1")
    assert not get_promotion_requests(mock)


def test_promotion_requires_confirmation_and_is_submitted_once(launch_repl, mock):
    terminal = launch_repl("resume", "4")
    terminal.submit("/promote 41")
    terminal.wait_for("Promote side task #41")
    terminal.press("n", "enter")
    terminal.wait_for("Cancelled.")
    assert not get_promotion_requests(mock)
    terminal.submit("/promote 41")
    terminal.wait_for("y yes")
    terminal.press("y", "y", "y", "enter")
    terminal.wait_for("Promoted side task #41")
    terminal.wait_for("Kept idea ──\n❯ aside\n⏺ side answer")
    assert len(get_promotion_requests(mock)) == 1


def test_failed_promotion_shows_reason_and_keeps_session(launch_repl, mock):
    terminal = launch_repl("resume", "4")
    terminal.submit("/promote 1")
    terminal.wait_for("y yes")
    terminal.press("y", "enter")
    terminal.wait_for("Only a side task can be promoted.")
    terminal.wait_status("ready", "#4")


def test_panel_cancels_and_discards_side_task(launch_repl):
    terminal = launch_repl("resume", "1")
    terminal.submit("/side --fresh hold this")
    terminal.submit("/side")
    terminal.wait_for("c cancel")
    terminal.press("c", "enter")
    terminal.wait_for("d discard")
    terminal.press("d")
    terminal.wait_for("Discard side task")
    terminal.press("y", "enter")
    terminal.wait_for("discarded")
    terminal.wait_until(lambda: "ready" in terminal.status and "side task" not in terminal.status)


def test_side_command_in_draft_is_rejected_and_input_is_restored(launch_repl, mock):
    terminal = launch_repl()
    terminal.submit("/side too early")
    terminal.wait_for("❯ /side too early", count=2)
    assert not mock.get_journal().sent("create_side_session")


def test_exit_lists_running_side_tasks(launch_repl, mock):
    terminal = launch_repl("resume", "1")
    terminal.submit("/side hold this")
    terminal.wait_status("1 side task running")
    terminal.press("ctrl+d")
    assert terminal.wait_exit() == 0
    assert "hold this" in terminal.text.split("These keep running:")[1]
    assert not mock.get_journal().sent("cancel", "cancel_side_task")
