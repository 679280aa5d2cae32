"""The input of print mode: the prompt argument followed by standard input."""

import os
import select
import stat
import sys
from contextlib import suppress

from mao_agent.config.options import Options
from mao_agent.config.process import open_blocking_reader
from mao_agent.errors import CliError, create_size_error
from mao_agent.output.i18n import _
from mao_protocol import limits

_NOTICE_DELAY_SECONDS = 2.0


def read_prompt(options: Options) -> tuple[str, bool]:
    """Return the prompt at EOF. The flag is True if a silent socket was left unread instead."""
    prompt = options.prompt or ""
    timeout = None if options.has_stdin_marker or not prompt else options.timeout
    piped_text = "" if sys.stdin.isatty() else _read_stdin(timeout)
    if not (text := "\n".join(filter(None, (prompt, piped_text)))).strip():
        raise CliError(_('There is no prompt. Use mao-agent -p "Hello", or pipe one in.'))
    return text, piped_text is None


def check_late_input() -> None:
    """Block until an unread standard input has data or reaches EOF. Raise if it has data."""
    with suppress(ConnectionError), open_blocking_reader(sys.stdin.fileno()) as stream:
        if stream.read(1):
            message = _("Input arrived after the prompt was sent without it. To wait, end with -.")
            raise CliError(message)


def _read_stdin(timeout: float | None) -> str | None:
    # A thread blocked in the buffer of sys.stdin holds its lock, which aborts the exit.
    with open_blocking_reader(sys.stdin.fileno()) as stream:
        if not select.select([stream], [], [], _NOTICE_DELAY_SECONDS)[0]:
            # Node.js passes a socket that it may never close; a shell's `|` passes a pipe.
            if timeout and stat.S_ISSOCK(os.fstat(stream.fileno()).st_mode):
                notice = _("Nothing was piped in within 2 s. To wait, end the command with -.")
                print(notice, file=sys.stderr)
                return None
            print(_("Waiting for piped input. If there is none, add </dev/null."), file=sys.stderr)
            if not select.select([stream], [], [], timeout)[0]:
                # Continuing could omit the input, and waiting could block indefinitely.
                raise CliError(_("Nothing was piped in. To wait longer, end the command with -."))
        data = stream.read(limits.FRAME_BYTES)
    if len(data) == limits.FRAME_BYTES:
        raise create_size_error(limits.FRAME_BYTES)
    return data.decode("utf-8-sig", "replace").rstrip("\r\n")
