"""Distinguishes slash commands and shell commands from messages."""

import re

_COMMAND = re.compile(r"[/／]([A-Za-z?][A-Za-z0-9_-]*)(\s.*)?", re.DOTALL)
_SHELL_COMMAND = re.compile(r"!(?![!\[]) *(.+)")
_FENCE = re.compile(r"^ *```[^`\n]*$", re.MULTILINE)


def parse_command(text: str) -> tuple[str, str] | None:
    """Return the name and argument, or None for a message such as a path or an indented line.

    Multi-line text is a command only for `/side` and `/new`, whose argument is a message.
    """
    if not (match := _COMMAND.fullmatch(text.rstrip())):
        return None
    name, argument = match[1].lower(), match[2] or ""
    return None if "\n" in argument and name not in ("side", "new") else (name, argument.strip())


def parse_shell_command(text: str) -> str | None:
    """Return the command of a single line `!command`. `!!` and a Markdown image are messages."""
    return match[1] if (match := _SHELL_COMMAND.fullmatch(text.rstrip())) else None


def has_open_fence(text: str) -> bool:
    return len(_FENCE.findall(text)) % 2 == 1
