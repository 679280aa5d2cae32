"""The stack of open panels, and the rule for when the front panel gets keyboard focus."""

import asyncio
from collections.abc import Callable
from typing import Any

from mao_agent.output.confirm import TYPING_PAUSE_SECONDS
from mao_agent.output.i18n import _
from mao_agent.output.styled import StyledLine
from mao_agent.output.theme import DIM, WARNING
from mao_agent.repl.panels.base import Panel

FOCUS_DELAY = TYPING_PAUSE_SECONDS


class PanelStack:
    """Delays the focus of an unsolicited panel until the user has stopped typing.

    The keyboard must be idle for `FOCUS_DELAY` seconds, with no draft or one suspended with Tab.
    Until then, every key goes to the input box. Any panel loses focus to typed text.
    """

    def __init__(self, has_draft: Callable[[], bool], on_change: Callable[[], None]) -> None:
        self._has_draft, self._on_change = has_draft, on_change
        self._panels: list[Panel[Any]] = []
        self._ready_panel: Panel[Any] | None = None
        self._is_draft_suspended = False
        self._timer: asyncio.TimerHandle | None = None
        self.reply_hint: str | None = None  # the footer while the user types an answer

    @property
    def front_panel(self) -> Panel[Any] | None:
        return next((panel for panel in self._panels if not panel.result.done()), None)

    @property
    def focused_panel(self) -> Panel[Any] | None:
        return self._ready_panel if self._ready_panel is self.front_panel else None

    @property
    def full_screen_panel(self) -> Panel[Any] | None:
        return panel if (panel := self.focused_panel) and panel.is_full_screen else None

    @property
    def has_unsolicited_panel(self) -> bool:
        return any(panel.is_unsolicited for panel in self._panels)

    @property
    def is_editing(self) -> bool:
        return bool((panel := self.focused_panel) and panel.is_editing)

    async def open_panel[T](self, panel: Panel[T]) -> T | None:
        """Show `panel` until it has a result or the caller is cancelled."""
        self._panels.insert(len(self._panels) if panel.is_unsolicited else 0, panel)
        if self.front_panel is panel:
            self._handle_front_change()
        try:
            return await panel.result
        finally:
            was_front = self._panels[0] is panel
            self._panels.remove(panel)
            if was_front:
                self._handle_front_change()

    def _handle_front_change(self) -> None:
        self.reply_hint, panel = None, self.front_panel
        self.restart_focus_timer()
        if panel and not (panel.is_unsolicited or (panel.shortcuts and self._has_draft())):
            self.focus_panel(panel)

    def focus_panel(self, panel: Panel[Any] | None) -> None:
        self._ready_panel = panel
        self._on_change()

    def restart_focus_timer(self, *, is_draft_suspended: bool = False) -> None:
        self._ready_panel, self._is_draft_suspended = None, is_draft_suspended
        if self._timer:
            self._timer.cancel()
        if self.front_panel:
            self._timer = asyncio.get_running_loop().call_later(FOCUS_DELAY, self._grant_focus)
        self._on_change()

    def _grant_focus(self) -> None:
        if self._is_draft_suspended or not self._has_draft():
            self.focus_panel(self.front_panel)

    def render_rows(self, column_count: int, height: int) -> list[StyledLine]:
        if not (panel := self.front_panel):
            return []
        if self.focused_panel:
            return panel.render_rows(column_count, height)
        if self.reply_hint:
            return panel.render_rows(column_count, height, footer=[(WARNING, self.reply_hint)])
        has_active_draft = self._has_draft() and not self._is_draft_suspended
        hint = _("Tab to answer this; your draft is kept") if has_active_draft else "…"
        return panel.render_rows(column_count, height, footer=[(DIM, hint)])
