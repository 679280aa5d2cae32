"""Edits text in the user's editor."""

import asyncio
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import strip_controls


async def edit_text(text: str) -> str:
    """Like git, run the editor setting as a shell command, and discard the edit if it fails."""
    editor = os.environ.get("VISUAL") or os.environ.get("EDITOR") or "vi"
    try:
        with tempfile.TemporaryDirectory(prefix="mao-") as directory:
            path = Path(directory, "message.md")
            path.write_text(text, "utf-8", "replace")
            process = await asyncio.create_subprocess_exec(
                "/bin/sh", "-c", f'trap : INT; {editor} "$0"', path
            )
            try:
                exit_code = await process.wait()
            finally:
                with suppress(ProcessLookupError):
                    process.terminate()
            if exit_code == 0:
                return strip_controls(path.read_text("utf-8-sig", "replace")).rstrip("\n")
        cause: object = _("exit {code}", code=exit_code)
    except OSError as error:
        cause = error.strerror
    message = _(
        "The editor {name} failed ({cause}). The draft is unchanged.", name=editor, cause=cause
    )
    raise CliError(message)
