import re
from pathlib import Path

import pytest
from prompt_toolkit.document import Document

from mao_agent.repl.commands.registry import COMMANDS, KEYS, find_command
from mao_agent.repl.palette import Palette
from mao_agent.repl.routing import has_open_fence, parse_command


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("/resume", ("resume", "")),
        ("/Resume  two words ", ("resume", "two words")),
        ("／resume\u3000２２７０", ("resume", "２２７０")),
        ("/exit\n", ("exit", "")),
        ("/side first\nsecond", ("side", "first\nsecond")),
        ("/exit\nand more pasted lines", None),
        ("text\n/exit", None),
        (" /exit", None),
        ("/etc/hosts is wrong", None),
        ("/main.py fails", None),
        ("// a comment", None),
    ],
)
def test_parse_command_distinguishes_commands_from_messages(text, expected):
    assert parse_command(text) == expected


def test_only_fence_on_its_own_line_counts_as_open():
    assert has_open_fence("see\n```py\nx")
    assert not has_open_fence("see\n```py\nx\n```")
    assert not has_open_fence("is ``` a fence? ```x```")


def test_d1_all_commands_of_mao_client_exist():
    names = "help session agent model todo context verbose thinking queue cancel clear copy"
    assert all(map(find_command, [*names.split(), "exit", "quit", "resume", "?"]))
    assert find_command("switch") is None


def test_palette_filters_by_prefix_and_selects_exact_match():
    palette = Palette(Path)
    palette.update_matches(Document("/re"))
    assert [match.text for match in palette.matches] == [
        "/resume ",
        "/rewind ",
        "/redo ",
        "/retry ",
    ]
    for command in COMMANDS:
        palette.update_matches(Document(f"/{command.name}"))
        assert palette.selected_completion.label == command.usage
    for text in ("", "re", "/resume ", "/nope"):
        palette.update_matches(Document(text))
        assert palette.selected_completion is None


def test_manual_matches_command_registry():
    manual = (Path(__file__).parents[3] / "docs" / "repl.md").read_text("utf-8")

    def parse_table(heading):
        section = manual.split(f"## {heading}\n")[1].split("\n## ")[0]
        rows = re.findall(r"^\| `(.+)` \| (.+) \|$", section, re.MULTILINE)
        return [(name.replace("\\|", "|"), text) for name, text in rows]

    assert parse_table("Commands") == [(command.usage, command.help) for command in COMMANDS]
    assert parse_table("Keys") == list(KEYS)
