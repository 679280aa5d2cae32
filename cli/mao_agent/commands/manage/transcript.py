"""`session show --transcript`."""

import shutil
import sys

from mao_agent.client.rest import RestClient
from mao_agent.commands.formats import print_json
from mao_agent.commands.manage.shared import format_label
from mao_agent.config.options import Options
from mao_agent.errors import ExitCode
from mao_agent.output.history import build_blocks, render_block
from mao_agent.output.styled import get_plain_text
from mao_agent.output.theme import ASCII_TRANSLATION
from mao_protocol.objects import Session

_PIPE_WIDTH = 100_000  # piped paragraphs stay on one line, for grep


def print_transcript(api: RestClient, session: Session, options: Options) -> int:
    messages = api.get_history(session.id, back_to_id=0)
    if options.output_format != "text":
        print_json({"session": session, "messages": messages})
        return ExitCode.OK
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else _PIPE_WIDTH
    print(format_label(session))
    for block in build_blocks(messages):
        rows = render_block(block, width, is_expanded=options.verbose_tools)
        text = "\n".join(map(get_plain_text, rows))
        print(text.translate(ASCII_TRANSLATION) if options.ascii else text)
    return ExitCode.OK
