"""Lists and revokes the logins of a user. A token for scripts is a login with one token."""

from datetime import datetime
from typing import NamedTuple

from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts import users
from mao_server.accounts.tables import Login
from mao_server.db.statement import Statement

_SELECT_LOGINS = Statement("""
    SELECT login.id, bool_or(is_refresh), login.created_at, max(expires_at)
    FROM login JOIN token ON token.login = login.id
    WHERE account = $account AND (expires_at IS NULL OR expires_at > now())
    GROUP BY login.id ORDER BY login.id""")


class LoginSummary(NamedTuple):
    id: int
    is_interactive: bool
    created_at: datetime
    expires_at: datetime | None


async def list_logins(name: str) -> list[LoginSummary]:
    account = await users.lock_account(name)
    return [LoginSummary(*row) for row in await _SELECT_LOGINS.fetch_rows(account=account.id)]


async def delete_login(name: str, login_id: int) -> None:
    account = await users.lock_account(name)
    query = Login.delete().where(Login.id == login_id, Login.account == account.id)
    if not await query.returning(Login.id):
        message = f"{name} has no token {login_id}. Give --list to see the ids."
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
