"""Typed text approves nothing without Enter, at any typing speed."""

import asyncio

import pytest
from prompt_toolkit.buffer import Buffer

from mao_agent.local.approval import Approval, Decision, Denial
from mao_agent.repl import reply
from mao_agent.repl.input_box import InputBox
from mao_agent.repl.panels.confirm import ApprovalPanel, ConfirmPanel
from mao_agent.repl.panels.side_tasks import SideTaskPanel
from mao_agent.repl.panels.stack import PanelStack
from mao_agent.session.attachment import Draft
from mao_protocol.objects import ChildSession
from mao_protocol.phases import Phase


@pytest.fixture
def type_keys(monkeypatch):
    """Return the panel's result and the draft. Every timer expires between two keys."""
    monkeypatch.setattr(reply, "SHORTCUT_DELAY", 0)

    async def type_keys(panel, keys):
        buffer, panels = Buffer(), PanelStack(lambda: False, lambda: None)
        tracker = reply.ReplyTracker(buffer, InputBox(buffer, Draft), panels)
        task = asyncio.create_task(panels.open_panel(panel))
        await asyncio.sleep(0)
        tracker.start_reply(panel)
        for key in keys:
            if key == "\r":
                tracker.submit_reply()
            elif key == "\b":
                buffer.delete_before_cursor()
            else:
                buffer.insert_text(key)
            tracker.handle_key_press(key if key.isprintable() else "")
            await asyncio.sleep(0.001)  # timers fire in order of their deadlines
        result = panel.result.result() if panel.result.done() else None
        task.cancel()
        return result, buffer.text

    return type_keys


def build_approval_panel():
    return ApprovalPanel(Approval(1, "shell", "ls", is_storable=True), "", print)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("y\r", Decision.YES),
        ("ｙｙ\r", Decision.YES),
        ("yes\r", Decision.YES),
        ("a\r", Decision.ALWAYS),
        ("Ｗ\r", Decision.WORKSPACE),
        ("nb\b\r", Decision.NO),
        ("no, use make\r", Denial("use make")),
    ],
)
async def test_enter_confirms_the_typed_answer(type_keys, keys, expected):
    assert await type_keys(build_approval_panel(), keys) == (expected, "")


@pytest.mark.parametrize("keys", ["actually, dont\r", "yes but\r", "wait\r", "not now\r", "y", "a"])
@pytest.mark.parametrize("build_panel", [build_approval_panel, lambda: ConfirmPanel("Discard?")])
async def test_slowly_typed_text_stays_a_draft(type_keys, build_panel, keys):
    assert await type_keys(build_panel(), keys) == (None, keys.rstrip())


async def test_only_harmless_side_task_shortcuts_apply_without_enter(type_keys):
    running, ended = ChildSession(4, "", Phase.RUNNING), ChildSession(5, "", Phase.COMPLETED)
    for task, keys, expected in (
        (running, "can", (None, "can")),
        (running, "c\r", (("cancel", running), "")),
        (ended, "r", (("read", ended), "")),
    ):
        assert await type_keys(SideTaskPanel([task], lambda listed: listed), keys) == expected
