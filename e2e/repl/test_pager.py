"""The pager together with other panels."""


def test_approval_waits_behind_pager(launch_repl, mock, sandbox):
    terminal = launch_repl("--local", "--trust", "--permission-level", "READ_ONLY", "resume", "20")
    terminal.submit("touch")
    mock.wait_for_gate("tool")
    terminal.press("ctrl+t")
    terminal.wait_for("h keys")
    mock.release_gate("tool")
    terminal.wait_for("The agent needs your answer")
    terminal.press("y", "enter", "q")
    terminal.wait_for("y yes · n no")
    terminal.press("ctrl+t")
    terminal.wait_for("Round 1")
    terminal.press("q")
    terminal.wait_for("y yes · n no")
    terminal.press("n", "enter")
    terminal.wait_for("⏺ Over")
    assert not (sandbox.workspace / "made").exists()


async def test_search_opens_undone_round(sandbox, user):
    messages = [{"role": "USER", "content": text} for text in ("kept", "a lost idea", "its sequel")]
    session = await user.import_session(messages=messages)
    await user.post(f"/sessions/{session['id']}/rewind", json={"round": 2})
    sandbox.connect(user.url, user.token)
    terminal = sandbox.launch()
    terminal.wait_status("ready")
    terminal.submit("/search idea lost")
    terminal.wait_for("(undone) a lost idea")
    terminal.press("enter")
    terminal.wait_for("❯ its sequel")
    assert f"#{session['id']} (undone)" in terminal.rows[0]
