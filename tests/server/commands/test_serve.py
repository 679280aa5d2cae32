import socket
from urllib.parse import urlsplit

from tests.support.api import wait_until
from tests.support.model import embed_replies, generate_marker


async def test_draining_workers_reject_connections_and_finish_runs(
    start_server, database_url, user_factory, model, run_sql
):
    server = start_server(database_url, "--workers", 2)
    user, gate = user_factory(server), generate_marker()
    session, connection = await user.create_session(), await user.open_socket()
    await connection.send_message(
        session["id"], embed_replies("slow", {"text": "done", "gate": gate})
    )
    await connection.read_until_type("session_status", phase="RUNNING")
    server.process.terminate()

    async def is_connection_refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", urlsplit(server.url).port)) != 0

    await wait_until(is_connection_refused)
    model.release_gate(gate)
    assert server.process.wait(60) == 0
    assert await run_sql("SELECT FROM session WHERE id = $1 AND phase = 'COMPLETED'", session["id"])
