"""Read tracking, call order, and edits that race with other clients and with the user."""

import asyncio
import random
import sys
import threading
from pathlib import Path

import pytest

from mao_agent.local import file_commit, toolbox
from mao_agent.local.approval import Decision

# Another terminal: edits the lines that its arguments name, and prints those reported as edited.
CLIENT_SCRIPT = """
import asyncio, pathlib, sys
from tests.cli.local.conftest import ToolHarness

async def main():
    harness = ToolHarness(pathlib.Path(sys.argv[1]))
    await harness.run_tool("read_file", path="f")
    print("ready", flush=True)
    input()
    for line in sys.argv[2:]:
        arguments = {"path": "f", "old_string": line, "new_string": line.upper()}
        if "error" not in await harness.run_tool("edit_file", **arguments):
            print(line)
    await harness.executor.close()

asyncio.run(main())
"""


async def write_file(harness, content, session_id=1):
    result = await harness.run_tool("write_file", session_id, path="f", content=content)
    return result.get("error", "written")


async def test_write_requires_read_of_current_content(harness, workspace):
    (file := workspace / "f").write_text("a b")
    assert "Read it with read_file" in await write_file(harness, "new")
    await harness.run_tool("read_file", path="f")
    file.write_text("a c")
    assert "changed since you read it" in await write_file(harness, "new")
    await harness.run_tool("edit_file", path="f", old_string="a", new_string="A")
    assert "changed since you read it" in await write_file(harness, "new")
    assert file.read_text() == "A c"
    await harness.run_tool("read_file", path="f")
    await harness.run_tool("edit_file", path="f", old_string="c", new_string="C")
    harness.executor.cancel_calls(1)  # the run ends
    assert [await write_file(harness, text) for text in ("new", "newer")] == ["written"] * 2


async def test_write_requires_read_of_every_line(harness, workspace):
    (workspace / "f").write_text("1\n2\n3\n")
    for offset in 0, 2:
        await harness.run_tool("read_file", path="f", offset=offset, limit=1)
        assert "from offset 1" in await write_file(harness, "new")
    await harness.run_tool("read_file", path="f", offset=1, limit=1)
    assert await write_file(harness, "new") == "written"


async def test_reads_are_tracked_per_session(harness, workspace):
    (workspace / "f").write_text("old")
    await harness.executor.toolbox.read_user_file(0, workspace, "f")
    harness.executor.move_read_records(0, 1)
    assert "Read it" in await write_file(harness, "side", session_id=2)
    assert await write_file(harness, "parent") == "written"
    await harness.run_tool("read_file", 2, path="f")
    assert await write_file(harness, "side", session_id=2) == "written"
    assert "changed" in await write_file(harness, "parent again")


async def test_calls_take_effect_in_requested_order(harness, workspace):
    await harness.run_tool("write_file", path="a", content="old")
    harness.submit_call("shell", {"command": "sleep .2; cp a a.bak"})
    read_id = harness.submit_call("read_file", {"path": "a.bak"})
    await harness.run_tool("write_file", path="a", content="new")
    assert (await harness.wait_for_result(read_id))["content"] == "old"
    assert [(workspace / name).read_text() for name in ("a", "a.bak")] == ["new", "old"]


async def test_reads_run_in_parallel(create_harness, workspace):
    (workspace / "f").write_text("a")
    harness = create_harness(decision=lambda approval: asyncio.Future())
    harness.submit_call("read_file", {"path": "../outside"})
    assert (await harness.run_tool("read_file", path="f"))["content"] == "a"


async def test_edit_of_file_changed_during_approval_asks_again(create_harness, workspace):
    async def modify_file_and_approve(approval):
        (workspace / "f").write_text("a\nmine\n")
        return Decision.YES

    (workspace / "f").write_text("a\n")
    harness = create_harness(level="READ_ONLY", decision=modify_file_and_approve)
    await harness.run_tool("edit_file", path="f", old_string="a", new_string="b")
    assert [" mine" in approval.diff for approval in harness.approvals] == [False, True]
    assert (workspace / "f").read_text() == "b\nmine\n"


async def test_two_clients_lose_no_reported_edit(workspace):
    lines = [f"<line {index}>" for index in range(60)]
    (workspace / "f").write_text("\n".join(lines))
    clients = [
        await asyncio.create_subprocess_exec(
            *(sys.executable, "-c", CLIENT_SCRIPT, workspace, *lines[start::2]),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=Path(__file__).parents[3],
        )
        for start in (0, 1)
    ]
    for client in clients:
        await client.stdout.readline()
    outputs = await asyncio.gather(*(client.communicate(b"\n") for client in clients))
    reported = {line for output, _ in outputs for line in output.decode().splitlines()}
    assert [client.returncode for client in clients] == [0, 0]
    assert len(reported) > len(lines) // 2
    expected = [line.upper() if line in reported else line for line in lines]
    assert (workspace / "f").read_text().splitlines() == expected


@pytest.mark.parametrize(("mode", "expected"), [("a", "A\nuser a\n"), ("w", "user A\n")])
async def test_write_between_comparison_and_rename_is_kept(
    harness, workspace, monkeypatch, mode, expected
):
    def check_then_write(*arguments, check_unchanged=file_commit._check_unchanged):
        check_unchanged(*arguments)
        monkeypatch.setattr(file_commit, "_check_unchanged", check_unchanged)
        with open(workspace / "f", mode) as file:
            file.write("user a\n")

    (workspace / "f").write_text("a\n")
    monkeypatch.setattr(file_commit, "_check_unchanged", check_then_write)
    result = await harness.run_tool("edit_file", path="f", old_string="a", new_string="A")
    assert (result["success"], (workspace / "f").read_text()) == (True, expected)


async def test_edit_keeps_open_writer_attached(harness, workspace):
    with open(workspace / "f", "ab", buffering=0) as log:
        log.write(b"a\n")
        await harness.run_tool("edit_file", path="f", old_string="a", new_string="A")
        log.write(b"b\n")
    assert (workspace / "f").read_text() == "A\nb\n"


@pytest.mark.parametrize("seed", range(3))
async def test_concurrent_agent_and_user_edits_lose_none(
    create_harness, workspace, monkeypatch, seed
):
    """The user saves, in each way that editors do, at random points of two sessions' calls."""
    rng, file = random.Random(seed), workspace / "f"
    file.write_text("start\nend\n")
    expected_lines, outcomes = ["start", "end"], set()
    # An editor that saves a buffer older than a commit would itself discard that commit.
    save_lock = threading.RLock()

    def save_user_edit():
        if rng.random() > 0.15:
            return
        with save_lock:
            expected_lines.append(line := f"user {rng.random()}")
            style = rng.choice(["append", "overwrite", "rename"])
            content = f"{line}\n" + ("" if style == "append" else file.read_text())
            path = workspace / "f.swap" if style == "rename" else file
            with path.open("a" if style == "append" else "w") as stream:
                stream.write(content)
            path.replace(file)

    async def save_and_approve(approval):
        save_user_edit()
        return Decision.YES

    def commit_with_lock(*arguments, commit_content=toolbox.commit_content):
        with save_lock:
            commit_content(*arguments)

    def save_and_copy(*arguments, copy_metadata=file_commit.copy_metadata):
        save_user_edit()
        copy_metadata(*arguments)

    async def run_session(session_id):
        for index in range(20):
            line = f"agent {session_id} {index}"
            if rng.random() < 0.5:
                content = (await harness.run_tool("read_file", session_id, path="f"))["content"]
                tool, arguments = "write_file", {"content": f"{content}{line}\n"}
            else:
                tool, arguments = "edit_file", {"old_string": "end", "new_string": f"{line}\nend"}
            save_user_edit()
            result = await harness.run_tool(tool, session_id, path="f", **arguments)
            outcomes.add((tool, is_written := "error" not in result))
            expected_lines.extend([line] * is_written)

    monkeypatch.setattr(toolbox, "commit_content", commit_with_lock)
    monkeypatch.setattr(file_commit, "copy_metadata", save_and_copy)
    harness = create_harness(level="READ_ONLY", decision=save_and_approve)
    await asyncio.gather(run_session(1), run_session(2))
    assert sorted(file.read_text().splitlines()) == sorted(expected_lines)
    assert outcomes >= {("edit_file", True), ("write_file", False)}
