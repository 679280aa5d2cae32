"""The login rate limit. Attempts are counted in the database, so all nodes share it."""

import hashlib
from datetime import timedelta

from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts.tables import LoginAttempt
from mao_server.db.engine import DB
from mao_server.db.statement import Statement

WINDOW_MINUTES = 15
MAX_PER_NAME_AND_ADDRESS = 10
# Higher, so that one address cannot lock out a user, nor one user a shared address.
MAX_PER_ADDRESS = 100
MAX_PER_NAME = 100

_LOCK_NAME = "mao login"
_DELETE_OLD = Statement("DELETE FROM login_attempt WHERE created_at < now() - $window::interval")
_COUNT_ATTEMPTS = Statement("""
    SELECT count(*) FILTER (WHERE username = $name AND address = $address),
        count(*) FILTER (WHERE address = $address), count(*) FILTER (WHERE username = $name)
    FROM login_attempt WHERE username = $name OR address = $address""")
_INSERT = Statement("INSERT INTO login_attempt (username, address) VALUES ($name, $address)")


def hash_username(name: str) -> str:
    """Return the digest stored instead of `name`, which may be a password entered by mistake."""
    return hashlib.sha256(name.encode()).hexdigest()[:8]


async def record_attempt(name: str, address: str) -> None:
    """Record an attempt or raise RATE_LIMITED. Call before verification, to limit bursts too."""
    async with DB.hold_lock(_LOCK_NAME):
        await _DELETE_OLD.fetch_rows(window=timedelta(minutes=WINDOW_MINUTES))
        [counts] = await _COUNT_ATTEMPTS.fetch_rows(name=hash_username(name), address=address)
        limits = MAX_PER_NAME_AND_ADDRESS, MAX_PER_ADDRESS, MAX_PER_NAME
        if any(count >= limit for count, limit in zip(counts, limits, strict=True)):
            message = f"Too many failed log-ins. Try again in {WINDOW_MINUTES} minutes."
            raise ApiError(ErrorReason.RATE_LIMITED, message)
        await _INSERT.fetch_rows(name=hash_username(name), address=address)


async def clear_attempts(name: str, address: str | None = None) -> None:
    query = LoginAttempt.delete().where(LoginAttempt.username == hash_username(name))
    async with DB.hold_lock(_LOCK_NAME):
        await (query if address is None else query.where(LoginAttempt.address == address))
