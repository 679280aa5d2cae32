"""The approval policy from the command line. A server cannot relax it."""

import os
from pathlib import Path
from typing import NamedTuple

from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.permissions import LOCAL_TOOLS
lazy from mao_agent.local.command_rules import is_command_match, is_wildcard_match


class Rule(NamedTuple):
    tool: str
    pattern: str

    def is_command_allowed(self, command: str, directory: Path, workspace: Path) -> bool:
        return is_command_match(self.pattern, command, directory, workspace)

    def is_path_allowed(self, absolute: str, relative: str | None) -> bool:
        """`relative` is None outside the workspace, where only absolute patterns match."""
        path = absolute if self.pattern.startswith("/") else relative
        return path is not None and is_wildcard_match(self.pattern, path)


class Policy(NamedTuple):
    level: str = "READ_WRITE"
    yolo: bool = False
    rules: tuple[Rule, ...] = ()


def parse_rule(text: str) -> Rule:
    """Parse `TOOL:PATTERN`."""
    tool, _colon, pattern = (part.strip() for part in text.partition(":"))
    if tool not in LOCAL_TOOLS or not pattern:
        message = _(
            "{rule} is not a rule. Write TOOL:PATTERN, as in 'shell:git status'."
            " The tools are {tools}.",
            rule=repr(text),
            tools=", ".join(sorted(LOCAL_TOOLS)),
        )
        raise CliError(message)
    if tool != "shell":
        pattern = os.path.normpath(os.path.expanduser(pattern))
    return Rule(tool, pattern)
