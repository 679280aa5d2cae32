"""The database stops responding without closing its connections, or becomes read-only."""

import asyncio
from contextlib import asynccontextmanager, suppress
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.support.admin import run_successful_command
from tests.support.api import ApiResponseError, join_text_deltas, wait_for_readiness, wait_until
from tests.support.model import build_counted_text, embed_replies, generate_marker
from tests.support.server import fetch_rows


class DatabaseProxy:
    """Forwards a loopback port to the test cluster's unix socket."""

    def __init__(self, socket_path):
        self.address = None
        self.writers = []
        self._socket_path = socket_path
        self._dropped_writers = set()
        self._is_dropping = False

    def drop_traffic(self):
        self._is_dropping = True
        self._dropped_writers.update(self.writers)

    def forward_new_connections(self):
        self._is_dropping = False

    async def handle_connection(self, reader, writer):
        self.writers.append(writer)
        if not self._is_dropping:
            database_reader, database_writer = await asyncio.open_unix_connection(self._socket_path)
            self.writers.append(database_writer)
            await asyncio.gather(
                self._copy_stream(reader, database_writer),
                self._copy_stream(database_reader, writer),
            )

    async def _copy_stream(self, reader, writer):
        with suppress(OSError):
            while (data := await reader.read(65536)) and writer not in self._dropped_writers:
                writer.write(data)
        if writer not in self._dropped_writers:
            writer.close()


@asynccontextmanager
async def run_proxy(database_url):
    [directory] = parse_qs(urlsplit(database_url).query)["host"]
    proxy = DatabaseProxy(f"{directory}/.s.PGSQL.5432")
    listener = await asyncio.start_server(proxy.handle_connection, "127.0.0.1", 0)
    proxy.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    try:
        yield proxy
    finally:
        listener.close()
        for writer in proxy.writers:
            writer.close()


async def test_node_recovers_from_unresponsive_connections(
    fresh_database, start_server, user_factory, model
):
    async with run_proxy(fresh_database) as proxy:
        url = f"postgresql://mao@{proxy.address}{urlsplit(fresh_database).path}"
        server = await asyncio.to_thread(start_server, f"{url}?connect_timeout=2")
        server.database_url = fresh_database  # `user_factory` connects without the proxy
        user, gate = user_factory(server), generate_marker()
        session_id, socket = (await user.create_session())["id"], await user.open_socket()
        reply = {"count": 6, "gate": gate, "gateAfter": 3}
        await socket.send_message(session_id, embed_replies(gate, reply))
        await socket.read_until_type("content_delta")

        proxy.drop_traffic()
        model.release_gate(gate)
        requests = [user.get("/sessions") for _ in range(30)]
        errors = await asyncio.gather(*requests, return_exceptions=True)
        assert {(error.status, error.reason) for error in errors} == {(503, "database_unavailable")}
        await wait_for_readiness(server, 503)

        proxy.forward_new_connections()
        await wait_for_readiness(server, 200)
        assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"
        stored_answer = (await user.fetch_history(session_id))[-1]["content"]
        assert join_text_deltas(socket.frames) == stored_answer == build_counted_text(6)
    assert "Traceback" not in server.log_path.read_text()


async def test_read_only_database_serves_reads_until_it_is_writable(
    cluster_url, fresh_database, start_server, user_factory, tmp_path
):
    server, name = start_server(fresh_database), urlsplit(fresh_database).path[1:]
    user = user_factory(server)
    session_id = (await user.create_session())["id"]
    await fetch_rows(cluster_url, f"ALTER DATABASE {name} SET default_transaction_read_only = on")
    terminate_query = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = $1"
    await fetch_rows(cluster_url, terminate_query, name)

    run_successful_command(fresh_database, "backup", tmp_path / "mao.zip")
    await wait_for_readiness(server, 503)
    with pytest.raises(ApiResponseError, match=r"503 .*read-only.*database_unavailable"):
        await user.create_session()
    assert [session["id"] for session in await user.get("/sessions")] == [session_id]

    async def is_problem_logged():
        return "unavailable: the database is read-only" in server.log_path.read_text()

    await wait_until(is_problem_logged)
    await fetch_rows(cluster_url, f"ALTER DATABASE {name} RESET default_transaction_read_only")
    await wait_for_readiness(server, 200)
    await asyncio.gather(*(user.create_session() for _ in range(10)))
    assert "Traceback" not in server.log_path.read_text()
