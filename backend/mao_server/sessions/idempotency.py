"""Idempotency keys: a repeated request returns the session that the first one created."""

import hashlib
from collections.abc import Awaitable, Callable

from piccolo.querystring import QueryString

from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import Session
from mao_protocol.wire import encode_json
from mao_server.db.engine import DB
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.queries import get_session
from mao_server.sessions.tables import IdempotencyKey

# A concurrent duplicate blocks here until the first transaction ends, then reads its result.
_CLAIM_KEY = Statement("""
    INSERT INTO idempotency_key (owner, name, request) VALUES ($owner, $name, $request)
    ON CONFLICT (owner, name) DO UPDATE SET name = excluded.name
    RETURNING id, request, result
""")
_STORE_RESULT = Statement(
    IdempotencyKey.update({IdempotencyKey.result: bind_parameter("result")}).where(
        IdempotencyKey.id == bind_parameter("id")
    )
)


async def deduplicate_request(
    owner_id: int, key: str | None, request: object, create_session: Callable[[], Awaitable[int]]
) -> int:
    """Run `create_session` once per `key`. Call in its transaction, before any session lock."""
    if not key:
        return await create_session()
    digest = hashlib.sha256(encode_json(request)).hexdigest()
    [claim] = await _CLAIM_KEY.fetch_rows(owner=owner_id, name=key, request=digest)
    if claim["request"] != digest:
        message = "Idempotency-Key: already used for another request"
        raise ApiError(ErrorReason.IDEMPOTENCY_KEY_REUSED, message)
    session_id: int = claim["result"]
    if not session_id:
        session_id = await create_session()
        await _STORE_RESULT.fetch_rows(id=claim["id"], result=session_id)
    return session_id


async def change_session_once(
    owner_id: int, key: str | None, request: object, change: Callable[[], Awaitable[int]]
) -> Session:
    """Run `change` in a transaction, once per `key`. Return the session whose id it returned."""
    async with DB.transaction():
        session_id = await deduplicate_request(owner_id, key, request, change)
        return await get_session(owner_id, session_id)


async def delete_expired_keys() -> None:
    cutoff = QueryString("now() - interval '24 hours'")
    await IdempotencyKey.delete().where(IdempotencyKey.created_at < cutoff)
