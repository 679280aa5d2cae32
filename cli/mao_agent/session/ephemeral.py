"""Erases the session of `--ephemeral`."""

import asyncio
import time

from mao_agent.client.rest import RestClient
from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.errors import ErrorReason

_TIMEOUT_SECONDS = 10
_RETRY_DELAY_SECONDS = 0.1


async def purge_session(rest: RestClient, session_id: int, timeout: float) -> None:
    """Retry, because the server refuses until a cancelled run and its subagents have ended."""
    deadline = time.monotonic() + min(timeout, _TIMEOUT_SECONDS)
    while True:
        try:
            return await run_in_thread(rest.delete_session, session_id, purge=True)
        except CliError as error:
            if error.reason == ErrorReason.SESSION_NOT_FOUND:
                return None
            if time.monotonic() > deadline:
                hint = _("Erase it with mao-agent session delete {id} --purge.", id=session_id)
                text = _("The ephemeral session was not erased: {cause}", cause=error)
                raise CliError(f"{text} {hint}") from None
        await asyncio.sleep(_RETRY_DELAY_SECONDS)
