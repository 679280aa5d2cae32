"""Distinguishes the answer to a panel from the start of a message."""

import asyncio
from typing import Any

from prompt_toolkit.buffer import Buffer

from mao_agent.output.i18n import _
from mao_agent.repl.input_box import InputBox
from mao_agent.repl.panels.base import Panel
from mao_agent.repl.panels.stack import PanelStack
from mao_protocol.wire import sanitize_text

SHORTCUT_DELAY = 0.8


class ReplyTracker:
    """Tracks the text that is typed into the input box, starting at a focused panel.

    The text answers that panel on Enter. A letter in `Panel.delayed_shortcuts` also does so once no
    other key has followed it for `SHORTCUT_DELAY`. All other text remains a draft.
    """

    def __init__(self, buffer: Buffer, input_box: InputBox, panels: PanelStack) -> None:
        self._buffer, self._input_box, self._panels = buffer, input_box, panels
        self._panel: Panel[Any] | None = None
        self._draft = buffer.document  # as it was before the reply
        self._is_one_letter = False  # every key of the reply typed the same character
        self._timer: asyncio.TimerHandle | None = None

    def start_reply(self, panel: Panel[Any]) -> None:
        self._panel, self._draft, self._is_one_letter = panel, self._buffer.document, True

    def handle_key_press(self, character: str) -> None:
        """Call after every key. `character` is empty unless the key typed one."""
        if self._timer:
            self._timer.cancel()
        if not (self._panel and (reply := self._get_reply())):
            self._panel = self._panels.reply_hint = None
            return
        self._panels.reply_hint = self._panel.describe_reply(reply)
        self._is_one_letter &= set(reply) == {character}
        letter = self._is_one_letter and self._panel.find_shortcut(reply)
        if letter and letter in self._panel.delayed_shortcuts:
            self._panels.reply_hint = _(
                "{action} · applies in {delay:g} s or on Enter, unless you keep typing",
                action=self._panel.shortcuts[letter],
                delay=SHORTCUT_DELAY,
            )
            self._timer = asyncio.get_running_loop().call_later(SHORTCUT_DELAY, self.submit_reply)

    def submit_reply(self) -> bool:
        """Return False if the input box has no answer to the front panel."""
        panel, reply = self._panel, self._get_reply()
        if not (panel and reply and panel.describe_reply(reply)):
            return False
        self._panel = self._panels.reply_hint = None
        self._buffer.document = self._draft
        panel.handle_reply(sanitize_text(self._input_box.pastes.expand_labels(reply)))
        self._panels.focus_panel(panel)
        return True

    def _get_reply(self) -> str:
        if self._panel is None or self._panel is not self._panels.front_panel:
            return ""
        before, after = self._draft.text_before_cursor, self._draft.text_after_cursor
        reply = self._buffer.text.removeprefix(before).removesuffix(after)
        return reply if before + reply + after == self._buffer.text else ""
