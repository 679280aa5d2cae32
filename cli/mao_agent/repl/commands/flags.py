"""The flags of a slash command."""

import re


def parse_flags(argument: str, *names: str) -> tuple[set[str], str]:
    """Return those of the flags `names` that `argument` starts with, and the rest of it."""
    # Some keyboards turn `--` into a dash.
    pattern, flags = re.compile(rf"(?:--|—|–)({'|'.join(names)})(?:\s+|$)"), set()
    while match := pattern.match(argument):
        flags.add(match[1])
        argument = argument[match.end() :]
    return flags, argument
