"""Undone rounds: model context, purge, backup, search and concurrency."""

import asyncio
import json
from contextlib import suppress

import pytest

from tests.support.api import ApiResponseError
from tests.support.model import generate_marker


def build_rounds(*prompts):
    return [
        {"role": role, "content": f"{prefix}{prompt}"}
        for prompt in prompts
        for role, prefix in (("USER", ""), ("ASSISTANT", "re: "))
    ]


@pytest.fixture
def count_bodies(user, run_sql):
    async def fetch_count():
        return (await run_sql("SELECT count(*) FROM body WHERE owner = $1", user.id))[0][0]

    return fetch_count


@pytest.mark.parametrize(("compacted_through", "has_summary"), [(2, True), (4, False)])
async def test_model_receives_neither_undone_rounds_nor_their_summary(
    user, model, run_sql, compacted_through, has_summary
):
    session_id = (await user.import_session(messages=build_rounds("KEPT", "UNDONE", "LAST")))["id"]
    await run_sql(
        "UPDATE session SET compacted_through = $2, compaction_summary = 'SUMMARY' WHERE id = $1",
        session_id,
        compacted_through,
    )
    socket, path = await user.open_socket(), f"/sessions/{session_id}"

    async def capture_request():
        await socket.run_turn(session_id, marker := generate_marker())
        await user.post(
            f"{path}/rewind", json={"round": len((await user.get(f"{path}/rounds"))["rounds"])}
        )
        return json.dumps(model.get_requests(marker))

    await user.post(f"{path}/rewind", json={"round": 2})
    first_rewind_id = (await user.get(f"{path}/rounds"))["rewinds"][0]["id"]
    request = await capture_request()
    assert ("SUMMARY" in request, "KEPT" in request) == (has_summary, not has_summary)
    assert "UNDONE" not in request
    assert "LAST" not in request
    await user.post(f"{path}/redo", json={"rewindId": first_rewind_id})
    request = await capture_request()
    assert ("SUMMARY" in request, "KEPT" in request, "LAST" in request) == (True, False, True)


async def test_purge_erases_undone_bodies_only_with_their_last_holder(user, count_bodies):
    session_id = (await user.import_session(messages=build_rounds("one", "two")))["id"]
    path = f"/sessions/{session_id}"
    forks = [await user.post(f"{path}/fork") for _ in range(2)]
    for holder_id in session_id, forks[0]["id"]:
        await user.post(f"/sessions/{holder_id}/rewind", json={"round": 2})
    for fork in reversed(forks):
        await user.delete(f"/sessions/{fork['id']}", purge=1)
    await user.post(f"{path}/redo")
    assert await user.fetch_contents(session_id) == ["one", "re: one", "two", "re: two"]
    await user.post(f"{path}/rewind", json={"round": 2})
    await user.delete(path, purge=1)
    assert await count_bodies() == 0


async def test_purge_erases_promotion_source_of_undone_rounds(user, count_bodies):
    side_task = {"format": "mao-session/1", "messages": build_rounds("secret")}
    parent = await user.import_session(sideTasks=[side_task])
    [child] = await user.get(f"/sessions/{parent['id']}/side-tasks")
    promoted = await user.post(f"/sessions/{child['id']}/promote-side-task")
    await user.post(f"/sessions/{promoted['id']}/rewind", json={"round": 1})
    await user.delete(f"/sessions/{promoted['id']}", purge=1)
    assert await count_bodies() == 0


async def test_side_task_rewinds_into_its_inherited_rounds(user):
    parent_id = (await user.import_session(messages=build_rounds("one", "two")))["id"]
    socket = await user.open_socket()
    side_id = await socket.create_side_task(parent_id, "aside", contextMode="fork")
    await socket.read_until_run_end(side_id)

    async def read_inherited_flags():
        return [message.get("inherited", False) for message in await user.fetch_history(side_id)]

    await user.post(f"/sessions/{side_id}/rewind", json={"round": 2})
    await user.post(f"/sessions/{side_id}/redo")
    assert await read_inherited_flags() == [True] * 4 + [False] * 2
    await user.post(f"/sessions/{side_id}/rewind", json={"round": 2})
    await socket.run_turn(side_id, "own")
    assert await read_inherited_flags() == [True] * 2 + [False] * 2
    assert len(await user.fetch_contents(parent_id)) == 4


async def test_search_finds_a_frequent_word_in_undone_rounds(user):
    undone_id = (await user.import_session(messages=build_rounds(*["frequent"] * 510)))["id"]
    live_id = (await user.import_session(messages=build_rounds("frequent", "frequent")))["id"]
    await user.post(f"/sessions/{undone_id}/rewind", json={"round": 1})
    await user.post(f"/sessions/{live_id}/rewind", json={"round": 2})
    hits = (await user.get("/sessions/search", keyword="frequent"))["items"]
    assert [(hit["id"], "messageId" in hit, "rewindId" in hit) for hit in hits] == [
        (live_id, True, False),
        (undone_id, False, True),
    ]


async def test_concurrent_changes_keep_positions_contiguous(user, run_sql):
    side_task = {"format": "mao-session/1", "messages": build_rounds("aside")}
    parent = await user.import_session(messages=build_rounds(*"abcdef"), sideTasks=[side_task])
    [child] = await user.get(f"/sessions/{parent['id']}/side-tasks")
    path, merge_path = f"/sessions/{parent['id']}", f"/sessions/{child['id']}/merge"

    async def post_change(change_path, body):
        with suppress(ApiResponseError):
            return await user.post(change_path, json=body)

    results = await asyncio.gather(*(user.post(merge_path) for _ in range(3)))
    assert results == [results[0]] * 3
    changes = [
        (f"{path}/{action}", {"round": number})
        for number in range(7, 0, -1)
        for action in ("rewind", "fork", "redo")
    ]
    assert any(await asyncio.gather(*(post_change(*change) for change in changes)))
    while await post_change(f"{path}/redo", {}):
        pass
    assert (await user.fetch_contents(parent["id"]))[::2][:6] == [*"abcdef"]
    rows = await run_sql(
        """SELECT message_count, ARRAY(
            SELECT position FROM message WHERE session = session.id ORDER BY position
        ) FROM session WHERE owner = $1""",
        user.id,
    )
    assert all(positions == list(range(1, count + 1)) for count, positions in rows)
