"""Promotion: preconditions, copied state, atomicity and concurrency."""

import asyncio
import itertools
import json
from contextlib import suppress

import asyncpg
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from mao_server.db.engine import Engine, open_pools
from mao_server.sessions.promotion import promote_side_task
from tests.support.api import ApiResponseError, capture_api_error, get_frame_data, wait_until
from tests.support.histories import generate_documents, remove_ids
from tests.support.model import generate_marker
from tests.support.server import fetch_rows

MESSAGES = [{"role": "USER", "content": "why?"}, {"role": "ASSISTANT", "content": "because"}]
SIDE_TASK = {"format": "mao-session/1", "messages": MESSAGES, "todos": [{"content": "check"}]}
RACE_TIMEOUT_SECONDS = 120
COPIED_FIELDS = (
    *("agentId", "executionMode", "workspace", "permissionLevel", "modelId", "isGit", "platform"),
    *("shell", "osVersion", "projectKey", "title", "summary", "inheritedSummary"),
    *("targetDeviceId", "targetDeviceName"),
)


async def import_side_task(user, document=SIDE_TASK):
    parent = await user.import_session(messages=MESSAGES, sideTasks=[document])
    [side_task] = await user.get(f"/sessions/{parent['id']}/side-tasks", includeArchived=1)
    return parent["id"], side_task["id"]


async def promote_session(user, side_task_id, key=None):
    headers = {"Idempotency-Key": key} if key else None
    return await user.post(f"/sessions/{side_task_id}/promote-side-task", headers=headers)


async def get_promotion_error(user, side_task_id):
    return await capture_api_error(promote_session(user, side_task_id))


async def read_session_state(user, session_id):
    path = f"/sessions/{session_id}"
    return (
        await user.get(path),
        await user.fetch_history(session_id),
        await user.get(f"{path}/todos"),
    )


async def test_promotion_returns_same_error_for_missing_and_foreign_side_task(user, user_factory):
    _, side_task_id = await import_side_task(user)
    foreign_error, missing_error = (
        await get_promotion_error(user_factory(), side_task_id),
        await get_promotion_error(user, 10**12),
    )
    for error in foreign_error, missing_error:
        assert (error.status, error.code, error.reason) == (200, 3002, "session_not_found")
    assert foreign_error.message.replace(str(side_task_id), str(10**12)) == missing_error.message


async def test_promotion_rejects_root_session(user):
    error = await get_promotion_error(user, (await user.create_session())["id"])
    assert (error.code, error.reason) == (2001, "not_side_task")


@pytest.mark.parametrize("phase", ["RUNNING", "RESUMING", "WAITING_APPROVAL", "CANCELLING"])
async def test_promotion_rejects_busy_phase(user, run_sql, phase):
    _, side_task_id = await import_side_task(user)
    await run_sql("UPDATE session SET phase = $2 WHERE id = $1", side_task_id, phase)
    state_before = await read_session_state(user, side_task_id)
    error = await get_promotion_error(user, side_task_id)
    assert (error.code, error.reason) == (2001, f"session_{phase.lower()}")
    assert await read_session_state(user, side_task_id) == state_before


async def test_promotion_rejects_archived_child_until_deleted(user):
    archived = SIDE_TASK | {"session": {"status": "ARCHIVED"}}
    _, side_task_id = await import_side_task(user, SIDE_TASK | {"sideTasks": [archived]})
    [child] = await user.get(f"/sessions/{side_task_id}/side-tasks", includeArchived=1)
    error = await get_promotion_error(user, side_task_id)
    assert error.reason == "has_children"
    assert f"#{child['id']}" in error.message
    assert "mao-agent session delete" in error.message
    await user.delete(f"/sessions/{child['id']}")
    assert (await promote_session(user, side_task_id))["sessionType"] == "NORMAL"


@settings(
    derandomize=True,
    max_examples=25,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(document=generate_documents(), is_compacted=st.booleans())
async def test_promoted_session_equals_source(user, run_sql, model, document, is_compacted):
    """`control_id` is an identical side task that is not promoted."""
    (parent_id, side_task_id), (_, control_id) = [
        await import_side_task(user, document) for _ in range(2)
    ]
    await run_sql(
        "UPDATE session SET phase = 'FAILED', unread = true, last_error = 'x', elapsed_ms = 5,"
        " context_tokens = 7, compacted_through = $2, compaction_summary = $3,"
        " target_device_id = 'laptop', target_device_name = 'Laptop' WHERE id = $1",
        side_task_id,
        *((len(document["messages"]), "a summary") if is_compacted else (0, None)),
    )
    source, messages, todos = await read_session_state(user, side_task_id)
    _, *parent_before = await read_session_state(user, parent_id)

    promoted_session = await promote_session(user, side_task_id)

    copy, copied_messages, copied_todos = await read_session_state(user, promoted_session["id"])
    assert copy == promoted_session
    assert {name: copy.get(name) for name in COPIED_FIELDS} == {
        name: source.get(name) for name in COPIED_FIELDS
    }
    assert remove_ids(copied_messages, "inherited") == remove_ids(messages, "inherited")
    assert remove_ids(copied_todos) == remove_ids(todos)
    assert not {m["id"] for m in copied_messages} & {m["id"] for m in messages}
    initial_fields = {"sessionType": "NORMAL", "status": "ACTIVE", "phase": "IDLE", "elapsedMs": 0}
    assert (initial_fields | {"unread": False}).items() <= copy.items()
    assert not {"parentSessionId", "contextTokens", "runtimeStatus", "startedAt"} & copy.keys()
    assert (await user.get(f"/sessions/{promoted_session['id']}/messages"))[
        "compactionEvents"
    ] == []
    assert list(await read_session_state(user, parent_id))[1:] == parent_before
    assert await user.get(f"/sessions/{parent_id}/side-tasks", includeArchived=1) == []
    assert (await get_promotion_error(user, side_task_id)).reason == "session_not_found"
    assert (await user.get("/sessions", limit=1))["items"][0]["id"] == promoted_session["id"]

    socket, marker = await user.open_socket(), generate_marker()
    for session_id in promoted_session["id"], control_id:
        assert (await socket.run_turn(session_id, marker))[-1]["data"]["phase"] == "COMPLETED"
    promoted, unpromoted = model.get_requests(marker)
    assert promoted["messages"] == unpromoted["messages"]


class InjectedError(Exception):
    pass


async def test_promotion_rolls_back_on_error_after_any_statement(
    user, run_sql, database_url, monkeypatch
):
    _, side_task_id = await import_side_task(user)
    state_before, fetch, results = (
        await read_session_state(user, side_task_id),
        Engine.fetch_rows,
        [],
    )

    async def fetch_with_fault(engine, *statement):
        results.append(await fetch(engine, *statement))
        if len(results) == fail_after:
            raise InjectedError
        return results[-1]

    monkeypatch.setattr(Engine, "fetch_rows", fetch_with_fault)
    async with open_pools(database_url):
        for fail_after in itertools.count(1):  # noqa: B007
            results.clear()
            with suppress(InjectedError):
                promoted_session = await promote_side_task(user.id, side_task_id, "again")
                break
            assert await read_session_state(user, side_task_id) == state_before
            assert len(await run_sql("SELECT FROM session WHERE owner = $1", user.id)) == 2
    assert fail_after == len(results) + 1 > 5
    assert len(await user.fetch_history(promoted_session.id)) == 2


async def test_promotion_rolls_back_on_sigkill(fresh_database, start_server, user_factory):
    server_to_kill, surviving_server = start_server(fresh_database), start_server(fresh_database)
    user = user_factory(surviving_server)
    parent_id, side_task_id = await import_side_task(user)
    state_before = await read_session_state(user, side_task_id)
    blocker = await asyncpg.connect(fresh_database)
    await blocker.execute("BEGIN; LOCK todo IN SHARE MODE")  # blocks after the message copy
    promotion_task = asyncio.create_task(
        promote_session(user.with_server(server_to_kill), side_task_id)
    )
    lock_query = "SELECT FROM pg_locks WHERE NOT granted AND relation = 'todo'::regclass"
    await wait_until(lambda: fetch_rows(fresh_database, lock_query))
    server_to_kill.kill()
    await blocker.close()
    await asyncio.gather(promotion_task, return_exceptions=True)
    assert await read_session_state(user, side_task_id) == state_before
    assert [session["id"] for session in await user.get("/sessions")] == [parent_id]
    assert (await promote_session(user, side_task_id))["title"] == state_before[0]["title"]


@pytest.fixture
def two_nodes(user, database_url, start_server):
    return user, user.with_server(start_server(database_url))


async def get_outcome(request):
    """Return the response data, or the `reason` of an API error with HTTP status 200."""
    try:
        return await request
    except ApiResponseError as error:
        assert error.status == 200, error  # noqa: PT017
        return error.reason


async def test_50_concurrent_promotions_on_two_nodes_create_one_session(two_nodes):
    user = two_nodes[0]
    _, side_task_id = await import_side_task(user)
    results = await asyncio.gather(
        *(get_outcome(promote_session(node, side_task_id)) for node in two_nodes * 25)
    )
    assert results.count("session_not_found") == 49
    assert len(await user.get("/sessions")) == 2

    _, side_task_id = await import_side_task(user)
    results = await asyncio.gather(
        *(promote_session(node, side_task_id, key="k") for node in two_nodes * 25)
    )
    assert len({session["id"] for session in results}) == 1
    assert len(await user.get("/sessions")) == 4
    _, other_id = await import_side_task(user)
    assert await get_outcome(promote_session(user, other_id, key="k")) == "idempotency_key_reused"


async def test_subscribers_on_every_node_receive_new_session_id(two_nodes):
    _, side_task_id = await import_side_task(two_nodes[0])
    sockets = [await node.open_socket() for node in two_nodes]
    for socket in sockets:
        await socket.send_frame("subscribe", sessionId=side_task_id)
        await socket.read_until_type("session_snapshot")
    promoted_session = await promote_session(two_nodes[0], side_task_id)
    for socket in sockets:
        assert (await socket.read_until_type("session_promoted"))[-1]["data"] == {
            "newSessionId": promoted_session["id"]
        }


async def send_message(user, socket, parent_id, side_task_id):
    saved = get_frame_data(await socket.run_turn(side_task_id, "racing"), "user_message_saved")
    return bool(saved)


async def add_child(user, socket, parent_id, side_task_id):
    await socket.send_frame(
        "create_side_session", sessionId=side_task_id, data={"content": "child"}
    )
    frames = await socket.read_until(
        lambda frame: frame["type"] in ("side_session_created", "error")
    )
    assert frames[-1]["data"].get("reason") in (None, "session_not_found")
    return frames[-1]["type"] != "error"


async def rename_side_task(user, socket, parent_id, side_task_id):
    renamed = await get_outcome(user.patch(f"/sessions/{side_task_id}", json={"title": "renamed"}))
    return renamed != "session_not_found"


async def delete_side_task(user, socket, parent_id, side_task_id):
    return await get_outcome(user.delete(f"/sessions/{side_task_id}")) is None


async def delete_parent(user, socket, parent_id, side_task_id):
    return await get_outcome(user.delete(f"/sessions/{parent_id}", purge=1)) is None


@pytest.mark.timeout(3600)  # each race has its own, shorter timeout
@pytest.mark.parametrize(
    "write", [send_message, add_child, rename_side_task, delete_side_task, delete_parent]
)
async def test_200_races_with_a_writer_are_serializable(two_nodes, run_sql, write):
    user, other_node = two_nodes
    socket = await other_node.open_socket()

    async def await_delayed(delay_ms, coroutine):
        await asyncio.sleep(max(delay_ms, 0) / 1000)
        return await coroutine

    async def run_race(promotion_delay_ms, write_delay_ms):
        """Check that the result matches a serial order. Return True if promotion was first."""
        parent_id, side_task_id = await import_side_task(user)
        promoted_session, is_accepted = await asyncio.gather(
            await_delayed(promotion_delay_ms, get_outcome(promote_session(user, side_task_id))),
            await_delayed(write_delay_ms, write(other_node, socket, parent_id, side_task_id)),
        )
        is_promoted = isinstance(promoted_session, dict)
        assert is_promoted or is_accepted
        if write is send_message:
            history = json.dumps(
                await user.fetch_history(promoted_session["id"] if is_promoted else side_task_id)
            )
            assert ("racing" in history) == is_accepted
        elif write is rename_side_task:
            assert (promoted_session["title"] == "renamed") == is_accepted
        elif write is delete_parent:
            assert not is_promoted or len(await user.fetch_history(promoted_session["id"])) == 2
            return is_promoted
        else:
            assert is_promoted != is_accepted
        return not is_accepted

    # Delaying the fail_after winner keeps the two requests overlapping under any load.
    bias_ms, orders = 0, set()
    for index in range(200):
        async with asyncio.timeout(RACE_TIMEOUT_SECONDS):
            is_promotion_first = await run_race(index % 7 + bias_ms, index % 5 - bias_ms)
        orders.add(is_promotion_first)
        bias_ms += 1 if is_promotion_first else -1
    assert orders == {True, False}, "the same request was first in every race"
    orphans = await run_sql(
        "SELECT child.id FROM session child JOIN session parent ON parent.id = child.parent"
        " WHERE child.deleted_at IS NULL AND parent.deleted_at IS NOT NULL"
    )
    assert orphans == []


async def test_purging_parent_and_promoted_session_does_not_deadlock(user, run_sql, database_url):
    parent_id = (await user.import_session(sideTasks=[SIDE_TASK, SIDE_TASK]))["id"]
    second, first = await user.get(f"/sessions/{parent_id}/side-tasks")
    blockers = [await asyncpg.connect(database_url) for _ in range(2)]
    await blockers[0].execute("BEGIN; LOCK todo IN SHARE MODE")
    await blockers[1].execute(f"BEGIN; SELECT FROM session WHERE id = {second['id']} FOR UPDATE")

    async def start_blocked_request(request, waiter_count):
        task = asyncio.create_task(request)
        lock_query = "SELECT FROM pg_locks WHERE NOT granted HAVING count(*) = $1"
        await wait_until(lambda: run_sql(lock_query, waiter_count))
        return task

    promotion_task = await start_blocked_request(promote_session(user, first["id"]), 1)
    # This purge waits for the source's row lock, and keeps it although the row is deleted.
    purges = [await start_blocked_request(user.delete(f"/sessions/{parent_id}", purge=1), 2)]
    await blockers[0].close()
    purges.append(
        await start_blocked_request(
            user.delete(f"/sessions/{(await promotion_task)['id']}", purge=1), 2
        )
    )
    await blockers[1].close()
    await asyncio.gather(*purges)
    assert await run_sql("SELECT FROM body WHERE owner = $1", user.id) == []
