"""The history pager and search."""

import pytest

from e2e.scenarios.steps import LOGIN_TITLE, without_cassette
from mao_mock.scenario import Round, Session

LONG_TITLE = "Billing notes"


@pytest.fixture
def long_account(account):
    history = [Round(f"Question {number}?", f"Answer {number}.") for number in range(1, 131)]
    history[6] = Round("Slow query on invoices", "Add an index.")
    account.sessions.append(Session(LONG_TITLE, history=history))
    return account


def wait_for_screen(terminal, *texts):
    terminal.wait_until(lambda: all(text in terminal.screen for text in texts), repr(texts))


def test_pager_reaches_any_round(long_account, build_stage):
    stage = build_stage()
    terminal = stage.repl(LONG_TITLE)
    terminal.wait_for("127 earlier rounds")
    terminal.type("my draft")
    terminal.wait_for("❯ my draft")
    expected_text = terminal.text

    terminal.press("ctrl+t")
    wait_for_screen(terminal, "-130 of 130", "Answer 130.")
    terminal.submit("/query on")  # wraps around, into a page that is not loaded
    wait_for_screen(terminal, "Round 7 ", "Slow query on invoices")
    terminal.submit("125")
    wait_for_screen(terminal, "round 125-", "Question 125?")
    terminal.submit("131")
    wait_for_screen(terminal, "only 130 rounds", "round 125-")
    terminal.press("q")
    terminal.wait_until(lambda: terminal.text == expected_text, "the unchanged scrollback")
    terminal.press("ctrl+u")
    stage.quit(terminal)


def test_search_hit_opens_at_its_round(long_account, build_stage):
    stage = build_stage()
    check_search_hit(stage.repl(LOGIN_TITLE), "127 earlier rounds")
    stage.quit(stage.sandbox.terminals[-1])


def test_search_hit_opens_at_its_round_on_mao_server(long_account, serve, sandbox):
    long_account.sessions.append(Session("One word", history=[Round("Send the invoices")]))
    serve(long_account, cursors=False)
    terminal = sandbox.launch()
    terminal.wait_status("ready")
    check_search_hit(terminal, "… earlier rounds")


def check_search_hit(terminal, expected_note):
    terminal.submit("/search invoices slow")
    wait_for_screen(terminal, "Slow query on invoices", "1 of 1 ")
    terminal.press("enter")
    wait_for_screen(terminal, "Answer 6.", "Round 7 ", "Add an index.", "Question 8?", "of 130")
    terminal.press("r")
    terminal.wait_for("Switched to session")
    terminal.wait_for(expected_note)
    terminal.wait_status("ready")


@without_cassette
def test_output_during_paging_is_printed_once_afterwards(stage):
    terminal = stage.repl(LOGIN_TITLE)
    terminal.submit("Run the long task")
    terminal.wait_for("The first half is done.")
    terminal.press("ctrl+t")
    wait_for_screen(terminal, "round 1-2 of 2")
    journal_offset = stage.mock.get_journal_length()
    stage.release("long task")
    stage.mock.wait_for(lambda journal: journal.get_received_frames("message_end"), journal_offset)
    terminal.resize(60, 20)
    terminal.press("h")
    wait_for_screen(terminal, "Scroll a line")
    assert "second half" not in terminal.screen
    terminal.type("hq\x14")  # Ctrl+T in the same read as the key that closes the pager
    wait_for_screen(terminal, "second half", "h keys")
    terminal.press("ctrl+t")
    terminal.wait_for("Now the second half is too.")
    terminal.wait_status("ready")
    assert terminal.text.count("The first half is done.") == 1
