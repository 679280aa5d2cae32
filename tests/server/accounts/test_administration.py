"""`mao-server token` and `user remove`."""

from argparse import ArgumentTypeError
from dataclasses import replace
from datetime import timedelta

import pytest

from mao_server.commands.values import parse_lifetime
from tests.support.admin import run_failing_command, run_successful_command
from tests.support.api import ApiResponseError
from tests.support.backups import dump_tables, import_sample_session
from tests.support.model import embed_replies, generate_marker
from tests.support.server import fetch_rows


async def test_tokens_expire_and_are_revoked_one_by_one(user, user_factory, database_url, run_sql):
    token = run_successful_command(database_url, "token", user.name, "--expires", "90d").strip()
    listing = run_successful_command(database_url, "token", user.name, "--list")
    (first_id, *_, first_expiry), (second_id, *_) = map(str.split, listing.splitlines()[1:])
    assert first_expiry == "never"
    other_name = user_factory().name
    assert "no token" in run_failing_command(
        database_url, "token", other_name, "--revoke", first_id
    )

    run_successful_command(database_url, "token", user.name, "--revoke", first_id)
    with pytest.raises(ApiResponseError, match="401"):
        await user.get("/users/me")
    socket = await replace(user, token=token).open_socket()
    expire_sql = """UPDATE token SET expires_at = expires_at - interval '90 days'
        WHERE login = $1"""
    await run_sql(expire_sql, int(second_id))
    await socket.connection.wait_closed()
    assert socket.connection.close_code == 1003


def test_lifetime_is_duration_or_future_date():
    assert parse_lifetime(" 12H ") == timedelta(hours=12)
    assert parse_lifetime("2999-01-01") > timedelta(days=365)
    for text in "0d", "2020-01-01", "90", "999999d", "soon":
        with pytest.raises(ArgumentTypeError):
            parse_lifetime(text)


async def test_user_remove_erases_only_that_user(fresh_database, start_server, user_factory, model):
    server, gate = start_server(fresh_database), generate_marker()
    await import_sample_session(user_factory(server))
    expected_rows = await dump_tables(fresh_database)
    user = user_factory(server)
    session, socket = await import_sample_session(user), await user.open_socket()
    await user.delete(f"/sessions/{(await import_sample_session(user))['id']}")
    await socket.send_message(
        session["id"], embed_replies("hi", {"count": 9, "gate": gate, "gateAfter": 5})
    )
    await socket.read_until_type("content_delta")

    refusal = run_failing_command(fresh_database, "user", "remove", user.name)
    assert ("2 sessions" in refusal, "--yes" in refusal) == (True, True)
    run_successful_command(fresh_database, "user", "remove", user.name, "--yes")
    model.release_gate(gate)
    assert await dump_tables(fresh_database) | {"model_call": []} == expected_rows
    for table in "run", "log_batch", "request":
        assert await fetch_rows(fresh_database, f"TABLE {table}") == []
    assert "(removed)" in run_successful_command(fresh_database, "usage")
