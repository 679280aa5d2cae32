from datetime import UTC, datetime, timedelta

import pytest
from prompt_toolkit.utils import get_cwidth

from mao_agent.output.styled import get_plain_text
from mao_agent.repl.panels.picker import SessionPicker
from mao_agent.session.search import Candidates
from mao_protocol.objects import Session

TITLES = [
    "修复登录后 baseUrl 保存" * 9,
    "👨\u200d👩\u200d👧 ❤\ufe0f" * 20,
    "cafe\u0301 " * 30,
    "\x1b[31m",
]


def build_candidates(rows, total=477, capped=False, keyword=""):
    return Candidates(rows=rows, total=total, is_capped=capped, keyword=keyword)


def build_sessions(count=20):
    updated_at = datetime.now(UTC) - timedelta(minutes=3)
    return [
        Session(
            session_id,
            TITLES[session_id % 4],
            agent_name="梁子",
            updated_at=updated_at,
            running=session_id == 1,
            unread=session_id == 2,
        )
        for session_id in range(1, count + 1)
    ]


def build_picker(*keys, keywords=None, **fields):
    panel = SessionPicker(
        build_candidates(build_sessions(), **fields),
        [].append if keywords is None else keywords.append,
    )
    for key in keys:
        panel.handle_key(key)
    return panel


def render_plain_rows(panel: SessionPicker, columns=100, height=30):
    return list(map(get_plain_text, panel.render_rows(columns, height)))


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ((), 1),
        (("up", "k"), 1),
        (("down", "j", "j", "k"), 3),
        (["j"] * 30, 20),
        (("end", "up"), 19),
    ],
)
async def test_d7_selection_stays_in_range_and_enter_returns_id(keys, expected):
    assert build_picker(*keys, "enter").result.result() == expected


@pytest.mark.parametrize("key", ["escape", "c-c"])
async def test_e10_escape_and_ctrl_c_return_none(key):
    assert build_picker("down", key).result.result() is None


async def test_d7_digit_key_selects_nothing():
    assert not build_picker("2").result.done()


async def test_d6_eight_visible_rows_scroll_with_selection():
    def get_visible_ids(panel):
        return [row.split("#")[1].split()[0] for row in render_plain_rows(panel) if "#" in row]

    panel = build_picker(*["down"] * 7)
    assert get_visible_ids(panel) == list("12345678")
    panel.handle_key("down")
    assert get_visible_ids(panel) == list("23456789")
    panel.handle_key("up")
    assert get_visible_ids(panel) == list("23456789")


async def test_d6_shows_row_columns_and_total_count():
    rows = render_plain_rows(build_picker())
    assert rows[2].endswith("梁子  3 min ago  ● running │")
    assert "○ unread" in rows[3]
    assert "Untitled session" in rows[4]
    assert "20 of 477" in rows[-2]
    assert "20 of 1000+" in render_plain_rows(build_picker(total=1000, capped=True))[-2]


async def test_d7_chinese_title_matches_requirement(monkeypatch):
    monkeypatch.setenv("MAO_LANG", "zh")
    assert (
        "切换会话（最近 20 条 · ↑↓ 选择 · Enter 确认 · Esc 取消）"
        in render_plain_rows(build_picker())[1]
    )


@pytest.mark.parametrize("language", ["en", "zh"])
@pytest.mark.parametrize("columns", [12, 40, 80, 120])
@pytest.mark.parametrize("height", [2, 3, 7, 11, 30])
async def test_borders_align_and_selection_stays_visible(monkeypatch, language, columns, height):
    monkeypatch.setenv("MAO_LANG", language)
    rows = render_plain_rows(build_picker("end"), columns, height)
    assert len(rows) <= height
    assert any("❯ #20" in row for row in rows)
    assert max(map(get_cwidth, rows)) <= columns
    assert height < 6 or len(set(map(get_cwidth, rows))) == 1


async def test_d12_filter_requests_candidates_and_enter_waits_for_response():
    panel = build_picker("/", keywords=(keywords := []))
    panel.insert_text("登录x")
    panel.handle_key("backspace")
    panel.handle_key("enter")
    assert keywords == ["登录x", "登录"]
    assert not panel.result.done()
    panel.set_candidates(build_candidates([Session(7, "登录")]))
    assert panel.result.result() == 7


async def test_enter_without_match_keeps_picker_open():
    panel = build_picker("/")
    panel.set_candidates(build_candidates([]))
    panel.handle_key("enter")
    assert not panel.result.done()
    assert "No title matches." in render_plain_rows(panel)[2]
