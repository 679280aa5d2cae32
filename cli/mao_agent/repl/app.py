"""The REPL's entry point. The prompt is drawn before the network and Markdown libraries load."""

import asyncio
import os
import select

from mao_agent.config.options import Options
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import strip_controls
from mao_agent.output.styled import wrap_line
from mao_agent.output.theme import BOLD, DIM
from mao_agent.repl.screen import Screen
from mao_agent.repl.terminal import TerminalOutput
lazy from mao_agent.client.personal import prestart_server
lazy from mao_agent.repl.controller import ReplController


async def run_repl(options: Options) -> int:
    screen = Screen(TerminalOutput(ascii_only=options.ascii, use_color=options.color))
    hint = _("/help lists the commands · /resume switches session")
    banner = [(BOLD, "mao-agent"), (DIM, f" · {hint}")]
    screen.print_lines(wrap_line(banner, screen.column_count, by_phrase=True), "banner")
    lines = _read_typeahead()
    # The application draws before its first await, and reads no key until this task awaits again.
    app_task = asyncio.create_task(screen.app.run_async(set_exception_handler=False))
    await asyncio.sleep(0)
    prestart_server(options)
    controller = ReplController(options, screen)
    if len(lines) > 1:  # possibly a paste, so it is not submitted
        controller.input_box.restore_text("\n".join(lines))
    elif lines:
        controller.submit_line(lines[0])
    return await controller.run_until_exit(app_task)


def _read_typeahead() -> list[str]:
    """Read the lines entered before raw mode, whose Enter would arrive as Ctrl+J."""
    data = b""
    while select.select([0], [], [], 0)[0] and (chunk := os.read(0, 65536)):
        data += chunk
    return strip_controls(data.decode(errors="replace")).rstrip().splitlines()
