"""A healthy run keeps its lease, and every other run is finalized."""

import asyncio

import asyncpg

from mao_server.db.engine import POOL_SIZE
from tests.support.api import wait_until
from tests.support.model import embed_replies, generate_marker
from tests.support.server import fetch_rows


async def test_lease_is_renewed_while_connection_pool_is_exhausted(
    user, user_factory, model, run_sql, database_url
):
    running_session, gate = await user.create_session(), generate_marker()
    owners = [user_factory() for _ in range(POOL_SIZE // 2)]  # one user cannot exhaust the pool
    locked_ids = [(await owner.create_session())["id"] for owner in owners]
    socket = await user.open_socket()
    await socket.send_message(
        running_session["id"], embed_replies("wait", {"text": "a b", "gate": gate, "gateAfter": 1})
    )
    await socket.read_until_type("content_delta")
    lock_connection = await asyncpg.connect(database_url)
    await lock_connection.execute(
        f"BEGIN; SELECT FROM session WHERE id IN {tuple(locked_ids)} FOR UPDATE"
    )
    blocked_requests = asyncio.gather(
        *(
            owner.put(f"/sessions/{session_id}/archive")
            for owner, session_id in zip(owners * 2, locked_ids * 2, strict=True)
        )
    )
    try:
        waiters_query = "SELECT now() FROM pg_locks WHERE NOT granted HAVING count(*) >= $1"
        [(exhausted_at,)] = await wait_until(lambda: run_sql(waiters_query, POOL_SIZE))
        renewal_query = "SELECT FROM run WHERE session = $1 AND heartbeat_at > $2"
        await wait_until(lambda: run_sql(renewal_query, running_session["id"], exhausted_at))
    finally:
        await lock_connection.close()
        await blocked_requests
    model.release_gate(gate)
    assert (await socket.read_until_run_end())[-1]["data"]["phase"] == "COMPLETED"


async def test_run_fails_when_answer_cannot_be_stored(fresh_database, start_server, user_factory):
    user = user_factory(start_server(fresh_database))
    await fetch_rows(fresh_database, "ALTER TABLE body ADD CHECK (content <> 'unstorable')")
    session_id = (await user.create_session())["id"]
    await (await user.open_socket()).send_message(
        session_id, embed_replies("go", {"text": "unstorable"})
    )

    async def has_failed():
        return (await user.get(f"/sessions/{session_id}"))["phase"] == "FAILED"

    await wait_until(has_failed)
    frames = await (await user.open_socket()).run_turn(session_id, "again")
    assert frames[-1]["data"]["phase"] == "COMPLETED"
