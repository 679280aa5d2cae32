"""The window title, and a bell or desktop notification for this terminal's runs."""

import os
import time

from prompt_toolkit.output import Output

from mao_agent.config.options import Options
from mao_agent.output.i18n import _
from mao_agent.output.states import WAITING_STATES, format_state
from mao_agent.output.theme import ASCII_TRANSLATION
from mao_agent.output.title import format_title
from mao_agent.output.width import truncate_text
from mao_agent.session.attachment import AttachedSession
from mao_protocol.inbox import InboxState
from mao_protocol.phases import Phase

LONG_RUN_SECONDS = 10
_TITLE_WIDTH = 60
_PUSH_TITLE, _POP_TITLE = "\x1b[22;0t", "\x1b[23;0t"
_OSC_9_PROGRAMS = "iTerm.app", "ghostty", "WezTerm"  # values of TERM_PROGRAM; tmux sets its own


class Notifier:
    def __init__(self, output: Output, options: Options) -> None:
        self._output, self._is_enabled = output, options.notifications
        # The Linux console has no title, and would print the sequence.
        self._has_title = options.window_title and os.environ.get("TERM") != "linux"
        self._translation_table = ASCII_TRANSLATION if options.ascii else {}
        self._title = ""
        self._states: dict[AttachedSession, InboxState] = {}
        self._start_times: dict[AttachedSession, float] = {}

    def update_states(
        self,
        states: dict[AttachedSession, InboxState],
        foreground: AttachedSession,
        foreground_state: InboxState | None = None,
    ) -> None:
        """`states` has the sessions in which this process has a run or a prompt.

        `foreground_state` may be that of another terminal's run, which affects only the title.
        """
        now = time.monotonic()
        for attached, state in states.items():
            self._start_times.setdefault(attached, now)
            if state in WAITING_STATES and state != self._states.get(attached):
                self._send_notification(format_state(state), attached)
        for attached in self._states.keys() - states.keys():
            is_long = now - self._start_times.pop(attached) >= LONG_RUN_SECONDS
            if is_long and attached.view.phase in (Phase.COMPLETED, Phase.FAILED):
                is_failed = attached.view.phase is Phase.FAILED
                self._send_notification(_("failed") if is_failed else _("done"), attached)
        self._states = states
        if self._has_title:
            title_states = states | ({foreground: foreground_state} if foreground_state else {})
            self._set_title(
                _build_title(title_states, foreground).translate(self._translation_table)
            )

    def restore_title(self) -> None:
        if self._title:
            self._output.write_raw(f"\x1b]2;\x07{_POP_TITLE}")  # not every terminal has the stack
            self._output.flush()

    def _set_title(self, title: str) -> None:
        if title != self._title:
            self._output.write_raw(f"{'' if self._title else _PUSH_TITLE}\x1b]2;{title}\x07")
            self._title = title

    def _send_notification(self, label: str, attached: AttachedSession) -> None:
        if not self._is_enabled:
            return
        has_osc_9 = os.environ.get("TERM_PROGRAM") in _OSC_9_PROGRAMS
        text = f"mao-agent: {label} · {_name_session(attached)}".translate(self._translation_table)
        self._output.write_raw(f"\x1b]9;{text}\x07" if has_osc_9 else "\x07")


def _build_title(states: dict[AttachedSession, InboxState], foreground: AttachedSession) -> str:
    """Name the session that waits for the user, else one that runs, else `foreground`."""
    attached = min(states, key=lambda key: (states[key], key is not foreground), default=foreground)
    label = format_state(states[attached]) if states else _("ready")
    return f"{label} · {_name_session(attached)} · mao-agent"


def _name_session(attached: AttachedSession) -> str:
    if not attached.is_stored:
        return _("new session")
    return f"#{attached.id} {truncate_text(format_title(attached.view.title), _TITLE_WIDTH)}"
