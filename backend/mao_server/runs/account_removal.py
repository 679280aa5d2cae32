"""Erases a user with all of their data. Only the anonymous rows of `model_call` remain."""

import asyncio
from contextlib import suppress

from mao_server.accounts import rate_limit, users
from mao_server.db.engine import DB
from mao_server.db.statement import Statement
from mao_server.sessions.deletion import delete_owner

# If a run's node is down, nothing ends the run.
_CANCEL_TIMEOUT_SECONDS = 5
_CANCEL_RUNS = Statement("""
    UPDATE run SET cancel_requested = true WHERE owner = $owner AND ended_at IS NULL RETURNING id
""")


async def remove_account(name: str) -> None:
    await users.set_disabled(name, True)
    account = await users.lock_account(name)
    with suppress(TimeoutError):
        async with asyncio.timeout(_CANCEL_TIMEOUT_SECONDS):
            while await _CANCEL_RUNS.fetch_rows(owner=account.id):
                await asyncio.sleep(0.1)
    async with DB.transaction():
        await delete_owner(account.id)
        await rate_limit.clear_attempts(account.username)
