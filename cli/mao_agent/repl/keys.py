"""Key bindings. A key that is not bound here has no effect."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from prompt_toolkit.buffer import Buffer
from prompt_toolkit.filters import Condition
from prompt_toolkit.key_binding import KeyPressEvent
from prompt_toolkit.key_binding.bindings.named_commands import get_by_name
from prompt_toolkit.keys import Keys

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line, strip_controls
from mao_agent.repl.history import InputHistory
from mao_agent.repl.input_box import InputBox
from mao_agent.repl.key_decoder import ESCAPE_KEY
from mao_agent.repl.live_region import HINT_SECONDS
from mao_agent.repl.palette import Palette
from mao_agent.repl.reply import ReplyTracker
from mao_agent.repl.routing import has_open_fence
from mao_agent.repl.screen import Screen
from mao_protocol.wire import sanitize_text

_PANEL_KEYS = (
    *("up", "down", "pageup", "pagedown", "home", "end"),
    *("enter", "backspace", "c-c", "c-u", "c-w"),
)
_PAGER_KEYS = ("left", "right", "tab", "s-tab", "c-d", "c-o", "c-t")
# The keys of each readline command. "escape" is the Alt prefix.
_EDITING_KEYS = {
    "beginning-of-line": ("home", "c-a"),
    "end-of-line": ("end", "c-e"),
    "beginning-of-buffer": ("c-home",),
    "end-of-buffer": ("c-end",),
    "backward-char": ("left", "c-b"),
    "forward-char": ("right", "c-f"),
    "backward-word": ("c-left", "escape left", "escape b"),
    "forward-word": ("c-right", "escape right", "escape f"),
    "backward-delete-char": ("backspace",),
    "delete-char": ("delete",),
    "unix-word-rubout": ("c-w",),
    "backward-kill-word": ("escape backspace",),
    "kill-word": ("c-delete", "escape d"),
    "unix-line-discard": ("c-u",),
    "kill-line": ("c-k",),
    "yank": ("c-y",),
}


class KeyActions(Protocol):
    def submit_line(self, text: str) -> None: ...
    def interrupt_operation(self) -> None: ...
    def request_exit(self) -> None: ...
    def expand_output(self) -> None: ...
    def edit_draft(self) -> None: ...
    def submit_beside_draft(self, line: str) -> None: ...
    def open_history(self) -> None: ...


@dataclass
class Keyboard:
    _screen: Screen
    _input_box: InputBox
    _history: InputHistory
    _palette: Palette
    _show_hint: Callable[[str], None]
    _actions: KeyActions
    _interrupted_at: float = float("-inf")
    _is_tab_pressed: bool = False
    _typed_character: str = ""

    def __post_init__(self) -> None:
        self._buffer, self._panels = self._screen.buffer, self._screen.panels
        self._replies = ReplyTracker(self._buffer, self._input_box, self._panels)

    def bind_keys(self) -> None:
        screen, add_binding = self._screen, self._screen.key_bindings.add
        is_editing = Condition(lambda: self._panels.focused_panel is None)

        is_prompt_focused = Condition(
            lambda: bool((panel := self._panels.focused_panel) and panel.is_unsolicited)
        )

        def bind_key(keys: str, action: Callable[[], None]) -> None:
            add_binding(*keys.split(), filter=is_editing)(lambda _event: action())

        for name, key_sequences in _EDITING_KEYS.items():
            for keys in key_sequences:
                add_binding(*keys.split(), filter=is_editing)(get_by_name(name))
        add_binding("c-_", filter=is_editing, save_before=lambda _event: False)(
            get_by_name("undo").handler
        )
        bind_key("enter", self._handle_enter)
        bind_key("c-j", self._insert_newline)
        bind_key("escape enter", self._insert_newline)
        for key, direction in {"up": "up", "c-p": "up", "down": "down", "c-n": "down"}.items():
            bind_key(key, partial(self._move_cursor, direction))
        bind_key("tab", self._handle_tab)
        bind_key(ESCAPE_KEY.value, self._handle_escape)
        bind_key("c-c", self._handle_interrupt)
        bind_key("<sigint>", self._handle_interrupt)
        bind_key("c-d", self._handle_eof)
        bind_key("c-g", self._actions.edit_draft)
        bind_key("c-l", lambda: screen.clear_terminal(include_scrollback=False))
        for key, line in ("n", "/new"), ("i", "/inbox"):
            add_binding("escape", key, filter=is_editing | is_prompt_focused)(
                partial(self._submit_shortcut, line)
            )
        add_binding("c-o")(lambda _event: self._actions.expand_output())
        add_binding("c-z")(lambda _event: screen.app.suspend_to_background())
        for key in _PANEL_KEYS:
            add_binding(key, filter=~is_editing)(partial(self._forward_key, key))
        add_binding(ESCAPE_KEY, filter=~is_editing)(partial(self._forward_key, "escape"))
        add_binding("c-t")(lambda _event: self._actions.open_history())
        is_paging = Condition(lambda: self._panels.full_screen_panel is not None)
        for key in _PAGER_KEYS:  # the last binding of a key takes precedence
            add_binding(key, filter=is_paging)(partial(self._forward_key, key))
        add_binding(Keys.Escape, Keys.Any)(lambda _event: None)
        add_binding(Keys.Any, save_before=lambda event: not event.is_repeat)(self._handle_character)
        add_binding(Keys.BracketedPaste)(self._handle_paste)
        self._buffer.on_text_changed += self._update_palette
        self._buffer.on_cursor_position_changed += self._update_palette
        screen.app.key_processor.after_key_press += self._finish_key_press

    def _update_palette(self, buffer: Buffer) -> None:
        self._palette.update_matches(buffer.document)

    def _finish_key_press(self, _processor: object) -> None:
        if self._panels.front_panel and not self._panels.focused_panel:
            self._panels.restart_focus_timer(is_draft_suspended=self._is_tab_pressed)
        self._replies.handle_key_press(self._typed_character)
        self._is_tab_pressed, self._typed_character = False, ""
        self._screen.request_redraw()

    def _submit_shortcut(self, line: str, _event: KeyPressEvent) -> None:
        self._actions.submit_beside_draft(line)

    def _forward_key(self, key: str, _event: KeyPressEvent) -> None:
        if panel := self._panels.focused_panel:
            panel.handle_key(key)

    def _handle_character(self, event: KeyPressEvent) -> None:
        panel, key = self._panels.focused_panel, event.data
        if isinstance(event.key_sequence[0].key, Keys):  # an unbound function or control key
            return
        if panel and not panel.is_editing:
            if not panel.find_shortcut(key) and panel.handle_key(key):
                return
            self._replies.start_reply(panel)
        self._typed_character = key
        self._insert_text(key)

    def _handle_paste(self, event: KeyPressEvent) -> None:
        self._insert_text(strip_controls(event.data.replace("\r\n", "\n").replace("\r", "\n")))

    def _insert_text(self, text: str) -> None:
        panel = self._panels.focused_panel
        if panel and panel.is_editing:
            panel.insert_text(sanitize_text(text) if len(text) == 1 else sanitize_line(text))
        elif panel is None or panel.is_unsolicited or panel.shortcuts:
            self._buffer.insert_text(self._input_box.pastes.collapse_text(text))
            self._panels.restart_focus_timer()

    def _insert_newline(self) -> None:
        self._buffer.insert_text("\n")

    def _handle_enter(self) -> None:
        buffer, completion = self._buffer, self._palette.selected_completion
        if self._replies.submit_reply():
            return
        if completion and not completion.is_submittable:
            self._handle_tab()
        elif buffer.document.is_cursor_at_the_end and buffer.text.endswith("\\"):
            buffer.delete_before_cursor()
            self._insert_newline()
        elif has_open_fence(buffer.text):
            self._insert_newline()
            self._show_hint(_("Close the ``` fence to send."))
        elif buffer.text.strip():
            if completion and completion.text.startswith("/"):
                buffer.text = completion.text.rstrip()
            self._history.add_entry(text := self._input_box.take_text())
            self._actions.submit_line(sanitize_text(text))

    def _move_cursor(self, direction: str) -> None:
        if self._palette.matches:
            self._palette.selection.handle_key(direction, len(self._palette.matches))
            return
        buffer, document = self._buffer, self._buffer.document
        if direction == "up" and not document.on_first_line:
            buffer.cursor_up()
        elif direction == "down" and not document.on_last_line:
            buffer.cursor_down()
        else:
            entry = self._history.recall_entry(1 if direction == "up" else -1, buffer.text)
            self._input_box.replace_text(entry)
        self._palette.matches = []  # a recalled command must not capture the arrow keys

    def _handle_tab(self) -> None:
        if self._palette.matches:
            self._buffer.document = self._palette.apply_completion(self._buffer.document)
        else:
            self._is_tab_pressed = True

    def _handle_escape(self) -> None:
        if self._buffer.text:
            self._history.add_entry(self._input_box.take_text())
        else:
            self._actions.interrupt_operation()

    def _handle_interrupt(self) -> None:
        if self._screen.is_suspended:  # the SIGINT is meant for the editor
            return
        if self._buffer.text:
            self._handle_escape()
        elif time.monotonic() - self._interrupted_at < HINT_SECONDS:
            self._actions.request_exit()
        else:
            self._interrupted_at = time.monotonic()
            self._actions.interrupt_operation()
            self._show_hint(_("Press Ctrl+C again to exit."))

    def _handle_eof(self) -> None:
        if self._buffer.text:
            self._buffer.delete()
        else:
            self._actions.request_exit()
