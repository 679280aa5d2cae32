"""Completions of the typed text: slash commands, and paths after `@`."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from prompt_toolkit.document import Document

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls
from mao_agent.output.styled import StyledLine
from mao_agent.output.theme import DIM
from mao_agent.output.width import fit_text, get_text_width
from mao_agent.repl.commands.registry import COMMANDS
from mao_agent.repl.mentions import MENTION_START
from mao_agent.repl.panels.base import ListSelection

_PARTIAL_MENTION = re.compile(rf'{MENTION_START}(?:"([^"]*)|([^\s"@]*))\Z')
_MAX_PATH_COUNT = 200


class Completion(NamedTuple):
    text: str  # replaces the typed prefix
    label: str
    help: str = ""
    is_submittable: bool = False  # False if Enter only completes


class Palette:
    def __init__(self, get_workspace: Callable[[], Path]) -> None:
        self._get_workspace = get_workspace
        self.matches: list[Completion] = []
        self.selection = ListSelection()
        self._replaced_range = 0, 0

    @property
    def selected_completion(self) -> Completion | None:
        return self.matches[self.selection.index] if self.matches else None

    def update_matches(self, document: Document) -> None:
        self.selection, cursor = ListSelection(), document.cursor_position
        if mention := _PARTIAL_MENTION.search(document.current_line_before_cursor):
            self._replaced_range = cursor - len(mention[0]), cursor
            self.matches = _complete_path(mention[1] or mention[2] or "", self._get_workspace())
        else:
            self._replaced_range = 0, len(document.text)
            self.matches = _complete_command(document.text)

    def apply_completion(self, document: Document) -> Document:
        start, end = self._replaced_range
        prefix = document.text[:start] + self.matches[self.selection.index].text
        return Document(prefix + document.text[end:], len(prefix))

    def render_rows(self, height: int) -> list[StyledLine]:
        label_width = max((get_text_width(match.label) for match in self.matches), default=0)
        rows = []
        for index in self.selection.get_visible_range(len(self.matches), height):
            match = self.matches[index]
            label = fit_text(match.label, label_width + 2) if match.help else match.label
            rows.append(self.selection.render_row(index, [("", label), (DIM, match.help)], "▸ "))
        return rows


def _complete_command(text: str) -> list[Completion]:
    prefix = text.lower().replace("／", "/", 1)
    return [
        Completion(f"/{c.name} ", c.usage, _(c.help), is_submittable=not c.is_argument_required)
        for c in COMMANDS
        if prefix and f"/{c.name}".startswith(prefix)
    ]


def _complete_path(prefix: str, workspace: Path) -> list[Completion]:
    """List the entries of one directory. Hidden ones match only a name that starts with a dot."""
    name = prefix.rpartition("/")[2]
    directory, completions = prefix.removesuffix(name), []
    with suppress(OSError, ValueError):
        entries = [
            entry
            for entry in os.scandir(workspace / os.path.expanduser(directory))
            if entry.name.casefold().startswith(name.casefold()) and (name or entry.name[0] != ".")
        ]
        entries.sort(key=lambda entry: (entry.name != name, entry.name.casefold()))
        for entry in entries[:_MAX_PATH_COUNT]:
            is_directory = os.path.isdir(entry)
            path = escape_controls(directory + entry.name).replace("\n", " ") + "/" * is_directory
            quote = '"' * bool(re.search(r"\s", path))
            text = f"@{quote}{path}" + ("" if is_directory else f"{quote} ")
            is_typed_in_full = not prefix or (path == prefix and not quote)
            completions.append(Completion(text, path, is_submittable=is_typed_in_full))
    return completions
