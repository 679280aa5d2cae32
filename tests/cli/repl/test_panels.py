import asyncio

import pytest

from mao_agent.local.approval import Approval, Decision
from mao_agent.output.styled import get_plain_text
from mao_agent.output.theme import ERROR, SUCCESS
from mao_agent.repl.panels import stack
from mao_agent.repl.panels.base import Panel
from mao_agent.repl.panels.confirm import ApprovalPanel, ConfirmPanel
from mao_agent.repl.panels.questions import QuestionPanel
from mao_agent.repl.panels.side_tasks import SideTaskPanel
from mao_protocol.commands import Answer
from mao_protocol.events import Question, QuestionOption
from mao_protocol.objects import ChildSession
from mao_protocol.phases import BUSY_PHASES, Phase


def render_text(panel: Panel, columns=80, height=24):
    return "\n".join(map(get_plain_text, panel.render_rows(columns, height)))


def press_keys(panel: Panel, *keys):
    for key in keys:
        panel.handle_key(key)
    return panel


@pytest.mark.parametrize(
    ("key", "decision"),
    [("y", Decision.YES), ("n", Decision.NO), ("a", Decision.ALWAYS), ("escape", Decision.NO)],
)
async def test_approval_key_sets_decision(key, decision):
    assert (
        press_keys(ApprovalPanel(Approval(1, "shell", "ls"), "", print), key).result.result()
        is decision
    )


async def test_approval_ignores_enter_and_ignores_always_unless_repeatable():
    panel = ApprovalPanel(Approval(1, "write_file", ".git/x", is_repeatable=False), "", print)
    assert not press_keys(panel, "enter", " ", "a").result.done()
    assert "always" not in render_text(panel)


async def test_approval_shows_requester_and_escaped_controls():
    output = render_text(
        ApprovalPanel(Approval(1, "shell", "ls\x1b]; rm x\nrm y", "/ws"), "side task #4", print)
    )
    for part in ("Approve shell? · side task #4", "$ ls\\x1b]; rm x", "$ rm y", "in /ws"):
        assert part in output


async def test_long_diff_is_printed_once_in_full_with_colors():
    printed_lines = []
    diff = "-old\n" + "".join(f"+new {index}\n" for index in range(99))
    panel = ApprovalPanel(Approval(1, "edit_file", "a.py", diff=diff), "", printed_lines.extend)
    assert "printed above" in render_text(panel)
    assert "y yes" in render_text(panel, height=5)
    assert list(map(get_plain_text, printed_lines))[2:] == diff.splitlines()
    assert (printed_lines[2][0][0], printed_lines[3][0][0]) == (ERROR, SUCCESS)


async def test_questions_accept_single_multiple_and_custom_answers():
    options = [QuestionOption("a"), QuestionOption("b"), QuestionOption("c")]
    questions = [
        Question("1", options),
        Question("2", options, multi_select=True),
        Question("3", options),
    ]
    panel = press_keys(
        QuestionPanel(questions, ""),
        "down",
        "enter",
        " ",
        "down",
        "down",
        " ",
        "enter",
        "end",
        "enter",
    )
    panel.insert_text("mine!")
    assert press_keys(panel, "backspace", "enter").result.result() == [
        Answer("1", ["b"]),
        Answer("2", ["a", "c"]),
        Answer("3", [], "mine"),
    ]


@pytest.mark.parametrize("phase", sorted(BUSY_PHASES))
async def test_promote_is_rejected_with_error_until_side_task_ends(phase):
    task = ChildSession(4, "aside", phase)
    panel = press_keys(SideTaskPanel([task], lambda listed_task: listed_task), "p")
    assert not panel.result.done()
    assert panel.error_message in render_text(panel, 110)
    assert panel.error_message
    task.phase, task.unread = Phase.COMPLETED, True
    assert "#4  aside  done ○ unread" in render_text(panel)
    assert press_keys(panel, "p", "d").result.result() == ("promote", task)


async def test_unsolicited_panel_gets_focus_after_draft_is_suspended(monkeypatch):
    monkeypatch.setattr(stack, "FOCUS_DELAY", 0)
    focus_event = asyncio.Event()
    panels = stack.PanelStack(lambda: True, lambda: panels.focused_panel and focus_event.set())
    open_task = asyncio.create_task(
        panels.open_panel(panel := ConfirmPanel("?", is_unsolicited=True))
    )
    for _iteration in range(5):
        await asyncio.sleep(0)
    assert (panels.front_panel, panels.focused_panel) == (panel, None)
    panels.restart_focus_timer(is_draft_suspended=True)
    await focus_event.wait()
    assert panels.focused_panel is panel
    open_task.cancel()
    await asyncio.wait([open_task])
    assert panels.front_panel is None


async def test_closing_panel_does_not_focus_next_unsolicited_panel():
    panels = stack.PanelStack(lambda: False, lambda: None)
    first, second = ConfirmPanel("1"), ConfirmPanel("2", is_unsolicited=True)
    tasks = [asyncio.create_task(panels.open_panel(panel)) for panel in (second, first)]
    await asyncio.sleep(0)
    panels.focused_panel.handle_key("y")
    assert (panels.front_panel, panels.focused_panel) == (second, None)
    assert await tasks[1] is True
    assert panels.focused_panel is None
    tasks[0].cancel()
