"""Opaque tokens, stored as digests. Every use queries the database, so revocation is immediate."""

import hashlib
import secrets
from datetime import timedelta
from typing import NamedTuple

from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts.tables import Login, Token
from mao_server.db.statement import Statement

ACCESS_TTL = timedelta(hours=24)
REFRESH_TTL = timedelta(days=30)
# Clients that share a saved login may refresh concurrently, and a response can be lost.
ROTATION_GRACE = timedelta(seconds=30)

_INSERT_TOKEN = Statement("""
    INSERT INTO token (login, digest, is_refresh, expires_at)
    VALUES ($login, $digest, $is_refresh, now() + $ttl::interval)""")
_SELECT_IDENTITY = Statement("""
    SELECT login.account, login.id FROM token JOIN login ON login.id = token.login
    WHERE digest = $digest AND NOT is_refresh AND (expires_at IS NULL OR expires_at > now())""")
_LOCK_LOGIN = Statement("""
    SELECT login.account, login.id FROM token JOIN login ON login.id = token.login
    WHERE digest = $digest AND is_refresh AND expires_at > now() FOR KEY SHARE OF login""")
_SHORTEN_EXPIRY = Statement("""
    UPDATE token SET expires_at = least(expires_at, now() + $grace::interval)
    WHERE digest = $digest""")
_SELECT_LOGIN_IDS = Statement("""
    SELECT DISTINCT login FROM token
    WHERE login = ANY($ids) AND (expires_at IS NULL OR expires_at > now())""")
_PRUNE_LOGINS = Statement("""
    DELETE FROM login WHERE id IN (
        SELECT id FROM login WHERE account = $account AND NOT EXISTS (
            SELECT FROM token WHERE login = login.id AND (expires_at IS NULL OR expires_at > now())
        ) FOR UPDATE SKIP LOCKED)""")
_PRUNE_TOKENS = Statement("""
    DELETE FROM token WHERE id IN (
        SELECT id FROM token WHERE login = $login AND expires_at < now() FOR UPDATE SKIP LOCKED)""")


class Identity(NamedTuple):
    user_id: int
    login_id: int


async def authenticate_token(token: str) -> Identity:
    row = await _SELECT_IDENTITY.fetch_row(digest=_hash_token(token))
    if row is None:
        message = "The token is missing, expired or revoked. Log in."
        raise ApiError(ErrorReason.UNAUTHENTICATED, message)
    return Identity(*row)


async def fetch_active_login_ids(login_ids: set[int]) -> set[int]:
    return {row[0] for row in await _SELECT_LOGIN_IDS.fetch_rows(ids=list(login_ids))}


async def create_login(user_id: int) -> int:
    """Insert a login. The caller must lock the account row, so that revocation cannot miss it."""
    await _PRUNE_LOGINS.fetch_rows(account=user_id)
    [row] = await Login.insert(Login(account=user_id))
    return int(row["id"])


async def issue_token(login_id: int, ttl: timedelta | None, *, is_refresh: bool = False) -> str:
    token = f"mao_{secrets.token_urlsafe(32)}"
    digest = _hash_token(token)
    await _INSERT_TOKEN.fetch_rows(login=login_id, digest=digest, is_refresh=is_refresh, ttl=ttl)
    return token


async def consume_refresh_token(refresh_token: str) -> Identity:
    """Expire `refresh_token` after ROTATION_GRACE. Other tokens of its login stay valid."""
    digest = _hash_token(refresh_token)
    row = await _LOCK_LOGIN.fetch_row(digest=digest)
    if row is None:
        raise ApiError(ErrorReason.REFRESH_EXPIRED, "The login has ended. Log in again.")
    identity = Identity(*row)
    await _SHORTEN_EXPIRY.fetch_rows(digest=digest, grace=ROTATION_GRACE)
    await _PRUNE_TOKENS.fetch_rows(login=identity.login_id)
    return identity


async def revoke_login(token: str) -> None:
    """Delete the login that owns `token`, which revokes its tokens and closes its sockets."""
    login_query = Token.select(Token.login).where(Token.digest == _hash_token(token))
    await Login.delete().where(Login.id.is_in(login_query))


def _hash_token(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="replace")).digest()
