"""The pager's keys, title and footer."""

import asyncio
import unicodedata
from collections.abc import Awaitable, Callable
from functools import partial

from mao_agent.errors import CliError
from mao_agent.output.i18n import N_, _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine, get_line_width, render_key_values, truncate_line
from mao_agent.output.theme import BOLD, DIM, WARNING
from mao_agent.output.width import fit_text, get_text_width
from mao_agent.repl.pager.navigation import Navigator
from mao_agent.repl.panels.base import CLOSE_KEYS, Panel, apply_edit_key
from mao_agent.repl.screen import Screen
from mao_protocol.limits import KEYWORD_CHARS

type _Action = Callable[[], Awaitable[None] | None]

BAR_ROWS = 2  # the title and the footer
_KEY_HELP = (
    ("Up Down j k", N_("Scroll a line")),
    ("PgUp PgDn", N_("Scroll a screen")),
    ("Left Right", N_("Previous or next round")),
    ("Home End g G", N_("First or newest round")),
    ("NUMBER Enter", N_("Go to that round")),
    ("/TEXT ?TEXT", N_("Search forward or backward")),
    ("n N", N_("Next or previous match")),
    ("Tab Shift+Tab", N_("Select a tool call")),
    ("Enter", N_("Expand or collapse it")),
    ("e Ctrl+O", N_("Expand or collapse all")),
    ("r", N_("Resume this session")),
    ("q Esc Ctrl+T", N_("Close")),
)


class Pager(Panel[bool]):
    """The result is True if the user asks to resume the session."""

    is_full_screen = True

    def __init__(self, screen: Screen, navigator: Navigator, label: str, can_resume: bool) -> None:
        super().__init__()
        self._screen, self._navigator, self._view = screen, navigator, navigator.viewport
        self._label, self._can_resume = label, can_resume
        self._actions = asyncio.Queue[_Action]()
        self._prompt = self._input = self._error_message = ""
        self._is_backward = self._is_help_visible = self._is_searching = False

    async def run_actions(self) -> None:
        """Run the keys' actions in order, so that a key typed during a request applies after it."""
        action: _Action = self._navigator.load_margins
        while True:
            try:
                if awaitable := action():
                    await awaitable
                self._screen.request_redraw()
                await self._navigator.load_margins()
            except CliError as error:
                self._error_message = sanitize_line(str(error))
            self._screen.request_redraw()
            action = await self._actions.get()

    def handle_key(self, key: str) -> bool:
        key, self._error_message = unicodedata.normalize("NFKC", key), ""
        if self.is_editing:
            self._edit_input(key)
        elif self._is_help_visible or key == "h":
            self._is_help_visible = not self._is_help_visible
        elif key in (*CLOSE_KEYS, "q", "c-t") or (key == "r" and self._can_resume):
            self.set_result(key == "r")
        elif key in ("/", "?", ":") or key.isdecimal():
            self.is_editing = True
            self._prompt, self._input = (":", key) if key.isdecimal() else (key, "")
        elif action := self._find_action(key):
            self._actions.put_nowait(action)
        return True

    def insert_text(self, text: str) -> None:
        if self._prompt != ":":
            self._input = (self._input + text)[:KEYWORD_CHARS]
        elif text.isdecimal():
            self._input = (self._input + text)[:9]

    def _edit_input(self, key: str) -> None:
        if key in (*CLOSE_KEYS, "enter") or (key == "backspace" and not self._input):
            self.is_editing = False
        self._input = apply_edit_key(self._input, key)
        if key == "enter" and self._prompt != ":":
            self._is_backward = self._prompt == "?"
            self._actions.put_nowait(partial(self._search, self._input.strip(), self._is_backward))
        elif key == "enter" and self._input:
            self._actions.put_nowait(partial(self._navigator.show_round, int(self._input) or 1))

    async def _search(self, text: str, is_backward: bool) -> None:
        self._is_searching = True
        try:
            await self._navigator.search_text(text, is_backward)
        finally:
            self._is_searching = False

    def _find_action(self, key: str) -> _Action | None:
        view, navigator, page_size = self._view, self._navigator, max(self._view.height - 1, 1)
        actions: dict[tuple[str, ...], _Action] = {
            ("up", "k"): partial(view.scroll_rows, -1),
            ("down", "j"): partial(view.scroll_rows, 1),
            ("pageup", "b"): partial(view.scroll_rows, -page_size),
            ("pagedown", " ", "f"): partial(view.scroll_rows, page_size),
            ("c-u", "u"): partial(view.scroll_rows, -(page_size // 2)),
            ("c-d", "d"): partial(view.scroll_rows, page_size // 2),
            ("left", "["): partial(navigator.step_round, -1),
            ("right", "]"): partial(navigator.step_round, 1),
            ("home", "g"): partial(navigator.show_round, 1),
            ("end", "G"): navigator.show_end,
            ("n",): partial(self._search, "", self._is_backward),
            ("N",): partial(self._search, "", not self._is_backward),
            ("tab",): partial(view.move_selection, 1),
            ("s-tab",): partial(view.move_selection, -1),
            ("enter",): view.toggle_selection,
            ("e", "c-o"): view.toggle_all,
        }
        return next((action for keys, action in actions.items() if key in keys), None)

    def render_rows(
        self, column_count: int, height: int, footer: StyledLine | None = None
    ) -> list[StyledLine]:
        body_height = max(height - BAR_ROWS, 1)
        body = self.render_body(column_count, body_height)[:body_height]
        body += [[]] * (body_height - len(body))
        position = self.render_title()
        label = fit_text(self._label, max(column_count - get_line_width(position), 0))
        title = [(f"{BOLD} reverse", label), *position]
        rows = [title, *body, self.render_footer(column_count)]
        return [truncate_line(row, column_count) for row in rows[-height:]]

    def render_title(self) -> StyledLine:
        view = self._view
        if not (visible := view.list_visible_positions()):
            return []
        first, last = (view.blocks[index].round_number for index, _row in (visible[0], visible[-1]))
        numbers = str(first) if first == last else f"{first}-{last}"
        text = _("round {numbers} of {count}", numbers=numbers, count=view.window.round_count or 1)
        is_inherited = view.blocks[visible[0][0]].message.inherited
        return [("reverse", f" {_('inherited')} · {text}" if is_inherited else f" {text}")]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        self._view.set_size(width, height)
        if self._is_help_visible:
            return render_key_values([(keys, _(action)) for keys, action in _KEY_HELP], width)
        return self._view.render_rows() or [[(DIM, _("This session has no messages yet."))]]

    def render_footer(self, width: int) -> StyledLine:
        if self.is_editing:
            prompt = _("Go to round: ") if self._prompt == ":" else self._prompt
            text = self._input
            while text and get_text_width(prompt + text) >= width:
                text = text[1:]
            return [("", prompt + text)]
        if self._error_message:
            return [(WARNING, self._error_message)]
        if self._is_searching or self._is_help_visible:
            return [(DIM, _("Searching…") if self._is_searching else _("Any key returns"))]
        if self._screen.panels.has_unsolicited_panel:
            return [(WARNING, _("The agent needs your answer · q close"))]
        hints = [_("q close"), _("h keys"), *[_("r resume")] * self._can_resume, _("/ search")]
        hints += [_("←→ round"), _("Tab, Enter expand")]
        while len(hints) > 1 and get_text_width(" · ".join(hints)) > width:
            hints.pop()
        return [(DIM, " · ".join(hints))]
