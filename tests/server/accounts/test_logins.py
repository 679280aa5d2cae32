import asyncio
import threading
import uuid
from dataclasses import replace

import argon2
import pytest

from mao_protocol.errors import ApiError
from mao_server.accounts import passwords, rate_limit, signin, users
from mao_server.db.engine import open_pools
from tests.support.admin import run_successful_command
from tests.support.api import capture_api_error

PASSWORD = "café 密码"
# Minimal Argon2 parameters keep verification fast.
CHEAP_HASH = argon2.PasswordHasher(time_cost=1, memory_cost=8, parallelism=1).hash(PASSWORD)


@pytest.fixture
async def password_user(user, run_sql):
    await run_sql("UPDATE account SET password_hash = $1 WHERE id = $2", CHEAP_HASH, user.id)
    return user


async def log_in(user, password=PASSWORD, address=None):
    credentials = {"username": user.name, "password": password}
    headers = {"X-Forwarded-For": address} if address else None
    return await user.post("/auth/login", json=credentials, headers=headers)


async def refresh_login(user, login):
    return await user.post("/auth/refresh", json={"refreshToken": login["refreshToken"]})


def copy_with_login(user, login):
    return replace(user, token=login["accessToken"])


async def get_error_codes(request):
    error = await capture_api_error(request)
    return error.status, error.code


async def test_login_returns_user_and_stores_no_plaintext_token(password_user, run_sql):
    login = await log_in(password_user)
    assert (login["expiresIn"], login["user"]["id"]) == (86400, password_user.id)
    assert (await copy_with_login(password_user, login).get("/users/me"))[
        "username"
    ] == password_user.name
    stored_text = str(await run_sql("SELECT token::text, encode(digest, 'escape') FROM token"))
    assert login["accessToken"] not in stored_text
    assert login["refreshToken"] not in stored_text


async def test_password_is_unicode_normalized(password_user):
    assert await log_in(password_user, "cafe\u0301 密码")


async def test_login_rejects_invalid_credentials(password_user, user_factory):
    assert await get_error_codes(log_in(password_user, "wrong")) == (200, 1005)
    assert await get_error_codes(log_in(replace(password_user, name=uuid.uuid4().hex))) == (
        200,
        1005,
    )
    assert await get_error_codes(log_in(user_factory())) == (200, 1005)
    assert await get_error_codes(log_in(password_user, "")) == (200, 2001)


async def test_access_and_refresh_tokens_are_not_interchangeable(password_user):
    login = await log_in(password_user)
    assert await get_error_codes(
        replace(password_user, token=login["refreshToken"]).get("/users/me")
    ) == (401, 1001)
    assert await get_error_codes(
        refresh_login(password_user, {"refreshToken": login["accessToken"]})
    ) == (200, 1003)


async def test_rotation_expires_old_refresh_token_and_keeps_other_tokens(password_user, run_sql):
    shared_login, other_login = await log_in(password_user), await log_in(password_user)
    refreshed = await asyncio.gather(
        refresh_login(password_user, shared_login), refresh_login(password_user, shared_login)
    )
    await run_sql("UPDATE token SET expires_at = expires_at - interval '31 seconds'")
    assert await get_error_codes(refresh_login(password_user, shared_login)) == (200, 1003)
    for login in shared_login, other_login, *refreshed:
        assert await copy_with_login(password_user, login).get("/users/me")
    for login in other_login, *refreshed:
        assert await refresh_login(password_user, login)


async def test_expired_tokens_are_rejected_and_pruned(password_user, run_sql):
    login = await log_in(password_user)
    owner_condition = (
        "login IN (SELECT id FROM login WHERE account = $1) AND expires_at IS NOT NULL"
    )
    await run_sql(f"UPDATE token SET expires_at = now() WHERE {owner_condition}", password_user.id)
    assert await get_error_codes(copy_with_login(password_user, login).get("/users/me")) == (
        401,
        1001,
    )
    assert await get_error_codes(refresh_login(password_user, login)) == (200, 1003)
    await log_in(password_user)
    assert len(await run_sql(f"SELECT FROM token WHERE {owner_condition}", password_user.id)) == 2


async def test_logout_revokes_only_its_own_login_and_sockets(password_user):
    first_login, other_login = await log_in(password_user), await log_in(password_user)
    refreshed = await refresh_login(password_user, first_login)
    socket, other_socket = (
        await copy_with_login(password_user, first_login).open_socket(),
        await copy_with_login(password_user, other_login).open_socket(),
    )
    await copy_with_login(password_user, refreshed).post("/auth/logout", json={})
    assert await get_error_codes(copy_with_login(password_user, first_login).get("/users/me")) == (
        401,
        1001,
    )
    assert await get_error_codes(refresh_login(password_user, refreshed)) == (200, 1003)
    assert await socket.wait_for_close_code() == 1003
    assert await other_socket.drain_frames()
    await replace(password_user, token="").post("/auth/logout", json={})


@pytest.mark.parametrize(
    ("command", "code"), [(["passwd", "--password-stdin"], 1005), (["disable"], 1006)]
)
async def test_password_change_or_disable_revokes_all_logins(
    password_user, database_url, command, code
):
    login = await log_in(password_user)
    socket = await password_user.open_socket()
    run_successful_command(
        database_url, "user", *command, password_user.name, stdin=b"new password\n"
    )
    for client in password_user, copy_with_login(password_user, login):
        assert await get_error_codes(client.get("/users/me")) == (401, 1001)
    assert await get_error_codes(refresh_login(password_user, login)) == (200, 1003)
    assert await get_error_codes(log_in(password_user)) == (200, code)
    assert await socket.wait_for_close_code() == 1003


async def test_login_fails_if_password_changes_during_verification(
    password_user, database_url, monkeypatch
):
    verify_password = passwords.verify_password

    async def change_then_verify(password, password_hash):
        await users.set_password(password_user.name, "new password")
        return await verify_password(password, password_hash)

    monkeypatch.setattr(passwords, "verify_password", change_then_verify)
    async with open_pools(database_url):
        with pytest.raises(ApiError, match="Wrong user name or password"):
            await signin.log_in(password_user.name, PASSWORD, "192.0.2.9")


async def test_rate_limit_is_shared_between_nodes(password_user, start_server, database_url):
    nodes = password_user, password_user.with_server(start_server(database_url))
    attempts = [
        get_error_codes(log_in(nodes[index % 2], "guess", "192.0.2.1")) for index in range(30)
    ]
    results = await asyncio.gather(*attempts)
    assert results.count((200, 1005)) == rate_limit.MAX_PER_NAME_AND_ADDRESS
    assert results.count((429, 1007)) == 30 - rate_limit.MAX_PER_NAME_AND_ADDRESS
    assert await get_error_codes(log_in(password_user, address="192.0.2.1")) == (429, 1007)
    assert await log_in(password_user, address="192.0.2.2")


@pytest.mark.parametrize("key_column", ["username", "address"])
async def test_per_name_and_per_address_limits_expire_with_window(
    password_user, run_sql, key_column
):
    address = f"192.0.2.{len(key_column)}"
    other_column = {"username": "address", "address": "username"}[key_column]
    value = {"username": rate_limit.hash_username(password_user.name), "address": address}[
        key_column
    ]
    insert_sql = f"""
        INSERT INTO login_attempt ({key_column}, {other_column})
        SELECT $1, generate_series(1, 100)"""
    await run_sql(insert_sql, value)
    assert await get_error_codes(log_in(password_user, address=address)) == (429, 1007)
    await run_sql("UPDATE login_attempt SET created_at = created_at - interval '15 minutes'")
    assert await log_in(password_user, address=address)


async def test_hashing_does_not_block_event_loop(monkeypatch):
    loop_ran = threading.Event()
    monkeypatch.setattr(argon2.PasswordHasher, "hash", lambda *_: loop_ran.wait(30))
    asyncio.get_running_loop().call_soon(loop_ran.set)
    assert await passwords.hash_password("x") is True


async def test_attempted_username_is_stored_as_digest(user, run_sql):
    assert await get_error_codes(log_in(replace(user, name="correct horse"))) == (200, 1005)
    stored_text = str(await run_sql("SELECT username FROM login_attempt"))
    assert rate_limit.hash_username("correct horse") in stored_text
    assert "horse" not in stored_text
