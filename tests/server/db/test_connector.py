"""Connection URLs and database settings of hosted PostgreSQL services."""

import socket

import pytest

from mao_server.db.engine import DB, open_pools
from mao_server.db.migrate import apply_migrations
from mao_server.db.url import parse_database_url
from mao_server.errors import CommandError
from tests.support.server import create_database, fetch_rows


@pytest.mark.parametrize(
    ("url", "expected_urls", "expected_timeout"),
    [
        ("postgresql:///mao", ["postgresql:///mao?"], 10),
        (
            "postgres://u:p%40,w@a:1,[::1]:2/db?sslmode=require",
            [f"postgres://u:p%40,w@{host}/db?sslmode=require" for host in ("a:1", "[::1]:2")],
            3,
        ),
        (
            "postgresql://u@/db?host=a,b&port=1,2&connect_timeout=7",
            ["postgresql://u@/db?host=a&port=1", "postgresql://u@/db?host=b&port=2"],
            7,
        ),
        (
            "postgresql:///db?host=/a%20b,c",
            ["postgresql:///db?host=%2Fa%20b&port=", "postgresql:///db?host=c&port="],
            3,
        ),
    ],
)
def test_url_is_split_by_host(url, expected_urls, expected_timeout):
    assert parse_database_url(url) == (expected_urls, expected_timeout)


def test_required_channel_binding_is_not_ignored():
    with pytest.raises(CommandError, match=r"channel_binding .* sslmode=verify-full"):
        parse_database_url("postgresql://a/db?channel_binding=require")


async def test_libpq_parameters_are_accepted_and_session_is_configured(database_url):
    parameters = "channel_binding=prefer&gssencmode=disable&keepalives=1&connect_timeout=30"
    async with open_pools(f"{database_url}&{parameters}"):
        [row] = await DB.fetch_rows(
            "SELECT current_setting('jit'), current_setting('idle_in_transaction_session_timeout')"
        )
    assert tuple(row) == ("off", "5s")


async def test_unreachable_first_host_is_skipped(database_url):
    with socket.socket() as closed_socket:
        closed_socket.bind(("127.0.0.1", 0))
        url = database_url.replace("host=", "host=127.0.0.1,")
        async with open_pools(url.replace("port=", f"port={closed_socket.getsockname()[1]},")):
            assert await DB.fetch_rows("SELECT FROM agent")


async def test_migration_finds_pg_trgm_outside_search_path(cluster_url):
    url = create_database(cluster_url)
    await fetch_rows(url, "CREATE SCHEMA extensions")
    await fetch_rows(url, "CREATE EXTENSION pg_trgm SCHEMA extensions")
    async with open_pools(url):
        await apply_migrations()
    index_query = "SELECT schemaname FROM pg_indexes WHERE indexdef ~ 'extensions.gin_trgm_ops'"
    assert {row[0] for row in await fetch_rows(url, index_query)} == {"public"}
