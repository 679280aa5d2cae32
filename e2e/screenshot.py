"""Renders docs/screenshot.svg from a real run of `mao-agent --demo`."""

import io
import re
import sys
import tempfile
from contextlib import closing
from itertools import groupby
from pathlib import Path

from rich.color import ANSI_COLOR_NAMES
from rich.console import Console
from rich.style import Style
from rich.terminal_theme import MONOKAI
from rich.text import Text

from mao_harness.sandbox import Sandbox

COLUMNS, ROWS = 100, 40


def run_demo(terminal):
    terminal.wait_status("ready")
    terminal.submit("/resume slow query")
    terminal.wait_for(re.compile(r"\d+ of \d+"))
    terminal.press("enter")
    terminal.wait_for("Switched to session")
    terminal.wait_status("ready")
    terminal.submit("/side Would partitioning help too?")
    terminal.wait_for(re.compile(r"Side task #\d+ finished"))
    terminal.submit("/resume")
    terminal.wait_for(re.compile(r"20 of \d{3}"))
    terminal.press("down")
    terminal.wait_for(re.compile(r"  #\d+ .*\n.*❯ #\d+.*(\n.*)*\n.*ready"))


def _convert_color(name):
    """Convert a pyte color name or hex value to rich's notation."""
    name = name.replace("brown", "yellow").replace("bright", "bright_")
    return None if name == "default" else name if name in ANSI_COLOR_NAMES else f"#{name}"


def _get_cell_style(cell):
    attributes = {"bold": cell.bold, "italic": cell.italics, "reverse": cell.reverse}
    return Style(color=_convert_color(cell.fg), bgcolor=_convert_color(cell.bg), **attributes)


def _get_span_key(cell):
    """Give each non-ASCII character its own span, because its width depends on the font."""
    return _get_cell_style(cell), cell.data.isascii() or object()


def render_svg(terminal):
    console = Console(record=True, width=COLUMNS, file=io.StringIO(), color_system="truecolor")
    for row_index in range(len(terminal.rows)):
        cells = (terminal.emulator.buffer[row_index][column] for column in range(COLUMNS))
        row = Text()
        for (style, _), span in groupby(cells, _get_span_key):
            row.append("".join(cell.data for cell in span), style)
        console.print(row, no_wrap=True)
    svg = console.export_svg(title="mao-agent --demo", theme=MONOKAI, unique_id="screen")
    return re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL)  # no external fonts


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as root, closing(Sandbox(Path(root))) as sandbox:
        demo = sandbox.launch("--demo", columns=COLUMNS, rows=ROWS)
        run_demo(demo)
        Path(sys.argv[1]).write_text(render_svg(demo))
