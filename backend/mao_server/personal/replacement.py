"""Stops a personal server of an older version, unless it has an active run."""

import asyncio
import os
import signal
import time
from contextlib import suppress

from mao_protocol.discovery import ServerFiles, read_locked_file
from mao_server.db.connection import open_database
from mao_server.db.engine import DB
from mao_server.personal.schema import USERNAME, require_current_schema

_EXIT_TIMEOUT_SECONDS = 20
_SELECT_ACTIVE_RUNS = """
    SELECT FROM run JOIN account ON account.id = owner WHERE ended_at IS NULL AND username = $1"""


async def stop_outdated_server(files: ServerFiles, url: str, *, is_private: bool) -> None:
    """Open sockets do not count as activity: their clients reconnect to the new server."""
    async with open_database(url):
        await require_current_schema(is_private=is_private)  # or no server could replace it
        if await DB.fetch_rows(_SELECT_ACTIVE_RUNS, [USERNAME]):
            return
        async with DB.transaction():
            # No run can start between the check and the exit. Its sender repeats the message.
            await DB.run_script(
                "SET LOCAL idle_in_transaction_session_timeout = 0; LOCK run IN EXCLUSIVE MODE"
            )
            pid_text, address = read_locked_file(files.pid_file), files.read_address()
            is_idle = not await DB.fetch_rows(_SELECT_ACTIVE_RUNS, [USERNAME])
            if is_idle and pid_text and address and address.is_outdated:
                await _terminate_server(files, pid_text)


async def _terminate_server(files: ServerFiles, pid_text: bytes) -> None:
    """Signal only `pid_text`: another client may start the new server at any moment."""
    for signal_number in signal.SIGTERM, signal.SIGKILL:
        with suppress(ProcessLookupError):
            os.kill(int(pid_text), signal_number)
        deadline = time.monotonic() + _EXIT_TIMEOUT_SECONDS
        while time.monotonic() < deadline:
            if read_locked_file(files.pid_file) != pid_text:
                return
            await asyncio.sleep(0.01)
