"""`session fork`, and undone rounds in export and import."""

from tests.cli.manage.test_transfer import JSON_FLAGS, import_and_export, strip_volatile_fields
from tests.server.sessions.test_rewind import build_rounds


async def test_fork_ends_after_the_round(user, run_cli):
    source_id = (await user.import_session(messages=build_rounds("one", "two")))["id"]
    fork = run_cli("session", "fork", source_id, "--round", 1, *JSON_FLAGS).json
    assert await user.fetch_contents(fork["id"]) == ["one", "re: one"]
    result = run_cli("session", "fork", source_id, "--round", 3)
    assert (result.exit_code, result.stderr) == (1, "There is no round 3: the last is 2.\n")
    assert len(await user.get("/sessions")) == 2


async def test_undone_rounds_and_merges_survive_export_and_import(user, run_cli, tmp_path):
    side_task = {"format": "mao-session/1", "messages": build_rounds("aside")}
    source = await user.import_session(messages=build_rounds("one", "two"), sideTasks=[side_task])

    async def merge_child(parent_id):
        [child] = await user.get(f"/sessions/{parent_id}/side-tasks")
        await user.post(f"/sessions/{child['id']}/merge")

    await merge_child(source["id"])
    expected_contents = await user.fetch_contents(source["id"])
    for number in 3, 2:
        await user.post(f"/sessions/{source['id']}/rewind", json={"round": number})
    document = run_cli("session", "export", source["id"]).json
    assert [len(rewind["messages"]) for rewind in document["rewinds"]] == [2, 2]
    run_cli("session", "export", source["id"], "-o", file := tmp_path / "export.json")
    copy = import_and_export(run_cli, file)
    assert strip_volatile_fields(copy) == strip_volatile_fields(document)
    copy_id = copy["session"]["id"]
    for _ in range(2):
        await user.post(f"/sessions/{copy_id}/redo")
    await merge_child(copy_id)
    assert await user.fetch_contents(copy_id) == expected_contents
