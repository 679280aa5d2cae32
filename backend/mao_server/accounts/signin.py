from mao_protocol import objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts import passwords, rate_limit, tokens, users
from mao_server.accounts.tables import Account
from mao_server.db.engine import DB


async def log_in(name: str, password: str, address: str) -> objects.LoginResult:
    name = users.normalize_username(name)
    if not name or not password:
        raise ApiError(ErrorReason.INVALID_PARAMETER, "username and password must not be blank")
    await rate_limit.record_attempt(name, address)
    login_error = ApiError(ErrorReason.WRONG_PASSWORD, "Wrong user name or password.")
    candidate = await Account.objects().get(Account.username == name)
    password_hash = candidate.password_hash if candidate else None
    if not await passwords.verify_password(password, password_hash):
        raise login_error
    await rate_limit.clear_attempts(name, address)
    async with DB.transaction():
        account = await users.lock_enabled_account(name)
        if account.password_hash != password_hash:  # changed during verification
            raise login_error
        return await _issue_tokens(account.id, await tokens.create_login(account.id))


async def refresh_login(refresh_token: str) -> objects.LoginResult:
    if not refresh_token.strip():
        raise ApiError(ErrorReason.INVALID_PARAMETER, "refreshToken must not be blank")
    async with DB.transaction():
        return await _issue_tokens(*await tokens.consume_refresh_token(refresh_token))


async def _issue_tokens(user_id: int, login_id: int) -> objects.LoginResult:
    return objects.LoginResult(
        access_token=await tokens.issue_token(login_id, tokens.ACCESS_TTL),
        refresh_token=await tokens.issue_token(login_id, tokens.REFRESH_TTL, is_refresh=True),
        expires_in=int(tokens.ACCESS_TTL.total_seconds()),
        user=await users.fetch_user(user_id),
    )
