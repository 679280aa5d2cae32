"""The pager's navigation against the server, with pages of a few messages."""

import json

import pytest

from mao_agent.client import history
from mao_agent.client.rest import RestClient
from mao_agent.client.search import SessionSearch
from mao_agent.config.options import Options
from mao_agent.errors import CliError
from mao_agent.output.matching import compile_pattern, highlight_matches
from mao_agent.output.styled import get_line_width, get_plain_text
from mao_agent.repl.pager.navigation import Navigator
from mao_agent.repl.pager.viewport import Viewport
from mao_agent.repl.panels.base import ListSelection
from mao_agent.repl.panels.search import SearchPanel

ROUND_COUNT, WIDTH, HEIGHT = 24, 40, 6


def build_round(number):
    calls = [
        {"id": f"{name}{number}", "function": {"name": "shell", "arguments": json.dumps(arguments)}}
        for name, arguments in (("a", {"command": f"make t{number}x"}), ("b", {"command": "ls"}))
    ]
    output = json.dumps({"output": f'said "out{number}x"\x1b[2J', "exit_code": 0})
    change = {"path": "a.py", "linesAdded": 1, "patchContent": f"+diff{number}x\n"}
    return [
        {"role": "USER", "content": f"问题 {number}: " + "the quick brown fox " * 2},
        {
            "role": "ASSISTANT",
            "content": "",
            "toolCalls": json.dumps(calls),
            "fileChanges": [change],
        },
        {"role": "TOOL", "toolCallId": f"a{number}", "content": output},
        {"role": "TOOL", "toolCallId": f"b{number}", "content": "{}"},
        {"role": "ASSISTANT", "content": f"```\n{'code' * 12}\n```"},
    ]


@pytest.fixture
def rest(user):
    client = RestClient(Options(base_url=user.url, token=user.token))
    yield client
    client.close()


@pytest.fixture
async def session_id(user):
    messages = [message for n in range(1, ROUND_COUNT + 1) for message in build_round(n)]
    return (await user.import_session(messages=messages))["id"]


@pytest.fixture
def navigator(rest, session_id, monkeypatch):
    monkeypatch.setattr(history, "_PAGE_MESSAGES", 7)
    monkeypatch.setattr(history, "_MAX_WINDOW_MESSAGES", 36)
    return Navigator(history.HistoryReader(rest, session_id), Viewport(WIDTH, HEIGHT))


def get_screen(view):
    return [get_plain_text(row) for row in view.render_rows()]


async def test_scrolling_across_pages_shows_every_row_once(navigator, rest, session_id):
    view, whole = navigator.viewport, Viewport(WIDTH, 10_000)
    whole.set_window(history.build_complete_window(rest.get_history(session_id)))
    expected = get_screen(whole)
    assert max(map(get_line_width, whole.render_rows())) <= WIDTH
    await navigator.show_end()
    offset = len(expected) - HEIGHT
    for step in [-5] * (len(expected) // 5) + [5] * (len(expected) // 5):
        await navigator.load_margins()
        assert get_screen(view) == expected[offset : offset + HEIGHT]
        assert len(view.window.messages) <= 36
        view.scroll_rows(step)
        offset = min(max(offset + step, 0), len(expected) - HEIGHT)


async def test_round_jumps_and_steps(navigator):
    await navigator.show_round(12)
    for step, expected_number in (1, 13), (-1, 12), (-1, 11):
        await navigator.load_margins()
        await navigator.step_round(step)
        assert get_screen(navigator.viewport)[1].startswith(f"── Round {expected_number} ")
    with pytest.raises(CliError, match="only 24 rounds"):
        await navigator.show_round(25)


@pytest.mark.parametrize("is_backward", [False, True])
async def test_search_finds_collapsed_text_in_any_page(navigator, is_backward):
    for number in range(1, ROUND_COUNT + 1, 2):
        for text in f"make t{number}x", f'"OUT{number}x"', f"diff{number}x":
            await navigator.show_round(12)
            await navigator.load_margins()
            await navigator.search_text(text, is_backward)
            screen = "\n".join(get_screen(navigator.viewport))
            assert text.lower() in screen
            assert "\x1b" not in screen


async def test_repeated_search_visits_each_match_and_wraps(navigator):
    view, numbers = navigator.viewport, []
    await navigator.show_round(1)
    for text in ["问题", *[""] * ROUND_COUNT]:
        await navigator.search_text(text, False)
        await navigator.load_margins()
        numbers += [int(row[5:].partition(":")[0]) for row in get_screen(view) if "问题" in row]
    assert numbers == [*range(1, ROUND_COUNT + 1), 1]
    expected = get_screen(view)
    with pytest.raises(CliError, match="Not found: exit_code"):  # only in the stored JSON
        await navigator.search_text("exit_code", False)
    assert get_screen(view) == expected


async def test_selected_call_expands_and_collapses(navigator):
    view = navigator.viewport
    await navigator.show_round(3)
    view.move_selection(1)
    view.toggle_selection()
    assert get_screen(view)[-2:] == ["→ shell make t3x · exit 0", '  │ said "out3x"']
    view.toggle_selection()
    assert not any("out3x" in row for row in get_screen(view))


def test_highlight_spans_wrapped_rows():
    rows = highlight_matches(
        [[("", "a slow")], [("", "  Query b")]], compile_pattern(["slow query"])
    )
    assert [text for row in rows for style, text in row if "reverse" in style] == [
        "slow",
        "  Query",
    ]


async def test_search_panel_pages_and_keeps_match_visible(rest, user):
    for _index in range(21):
        await user.import_session(messages=[{"role": "USER", "content": "很长" * 12 + "NEEDLE"}])
    search = SessionSearch(rest, "needle")
    search.fetch_page()
    panel = SearchPanel(search, ListSelection(), search.fetch_page)
    text = "".join(map(get_plain_text, panel.render_rows(40, 12)))
    assert "NEEDLE" in text
    assert "1 of 20+" in text
    for key in "end", "end", "enter":
        panel.handle_key(key)
    assert panel.result.result() == (search.hits[20], False)
