"""Formats a session's title for display."""

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_protocol.objects import PLACEHOLDER_TITLE


def format_title(title: str) -> str:
    sanitized = sanitize_line(title)
    return _("Untitled session") if sanitized in ("", PLACEHOLDER_TITLE) else sanitized
