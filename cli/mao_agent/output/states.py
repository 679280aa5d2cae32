"""The wording of a session's state, shared by the status bar, the panels and `ls`."""

from mao_agent.output.i18n import N_, _
from mao_agent.output.theme import SUCCESS, WARNING
from mao_protocol.inbox import InboxState

_STATES = {
    InboxState.APPROVAL: (WARNING, "▸", N_("Waiting for approval")),
    InboxState.QUESTION: (WARNING, "▸", N_("Waiting for an answer")),
    InboxState.UNREAD: (WARNING, "○", N_("unread")),
    InboxState.RUNNING: (SUCCESS, "●", N_("running")),
}
WAITING_STATES = InboxState.APPROVAL, InboxState.QUESTION


def format_state(state: InboxState) -> str:
    return _(_STATES[state][2])


def render_state(state: InboxState) -> tuple[str, str]:
    """Return the style, and the text with a leading icon."""
    style, icon, _label = _STATES[state]
    return style, f"{icon} {format_state(state)}"
