import unicodedata
from datetime import timedelta

from mao_protocol import limits, objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts import passwords, rate_limit, tokens
from mao_server.accounts.tables import Account, Login
from mao_server.db.engine import DB

MIN_PASSWORD_CHARS = 8


def normalize_username(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip())


async def fetch_user(user_id: int) -> objects.User:
    [row] = await Account.select(Account.username).where(Account.id == user_id)
    name = row["username"]
    return objects.User(user_id, name, display_name=name, permissions=[], is_admin=False)


async def add_user(name: str, password: str | None) -> bool:
    """Return False if `name` exists. With `password` None, only tokens can authenticate."""
    name = normalize_username(name)
    if not (0 < len(name) <= limits.NAME_CHARS and name.isprintable()):
        message = f"A user name is 1 to {limits.NAME_CHARS} printable characters."
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    password_hash = None if password is None else await _hash_new_password(password)
    account = Account(username=name, password_hash=password_hash)
    return bool(await Account.insert(account).on_conflict(action="DO NOTHING"))


async def set_password(name: str, password: str) -> None:
    password_hash = await _hash_new_password(password)
    async with DB.transaction():
        account = await lock_account(name)
        await account.update_self({Account.password_hash: password_hash})
        await Login.delete().where(Login.account == account.id)
    await rate_limit.clear_attempts(account.username)


async def set_disabled(name: str, is_disabled: bool) -> None:
    async with DB.transaction():
        account = await lock_account(name)
        await account.update_self({Account.disabled: is_disabled})
        if is_disabled:
            await Login.delete().where(Login.account == account.id)


async def issue_permanent_token(name: str) -> str:
    return (await issue_script_token(name, ttl=None))[1]


async def issue_script_token(name: str, ttl: timedelta | None) -> tuple[int, str]:
    """Return a login id and its token. Logout, a password change or disabling revokes it."""
    async with DB.transaction():
        login_id = await tokens.create_login((await lock_enabled_account(name)).id)
        return login_id, await tokens.issue_token(login_id, ttl)


async def lock_enabled_account(name: str) -> Account:
    account = await lock_account(name)
    if account.disabled:
        raise ApiError(ErrorReason.ACCOUNT_DISABLED, "This account is disabled.")
    return account


async def lock_account(name: str) -> Account:
    # Not FOR UPDATE, which would block inserts of sessions that reference the account.
    account_query = Account.objects().where(Account.username == normalize_username(name))
    account = await account_query.lock_rows("NO KEY UPDATE").first()
    if account is None:
        message = f"There is no user {name!r}. See `mao-server user list`."
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    return account


async def _hash_new_password(password: str) -> str:
    if not MIN_PASSWORD_CHARS <= len(password) <= limits.PASSWORD_CHARS:
        message = f"A password is {MIN_PASSWORD_CHARS} to {limits.PASSWORD_CHARS} characters."
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    return await passwords.hash_password(password)
