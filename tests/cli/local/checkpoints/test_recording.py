"""The state that a recorder keeps between calls: stores, git processes and tasks."""

import asyncio
import os
import time
from contextlib import ExitStack

import pytest

from mao_agent.local.checkpoints.git import GitError
from mao_agent.local.checkpoints.ignore_rules import IgnoreRules
from mao_agent.local.checkpoints.recording import CheckpointRecorder
from tests.cli.local.checkpoints.workspaces import OWNER


async def record_write(recorder, directory):
    directory.mkdir(exist_ok=True)
    async with recorder.record_call(1, OWNER, "1", directory, directory / "file"):
        (directory / "file").write_text("new")


def test_warnings_of_git_do_not_block_the_scan(workspace):
    """git warns of a symlinked `.gitignore` whenever it enters that directory."""
    for index in range(400):
        (directory := workspace.path / f"{index:0200}").mkdir()
        (directory / ".gitignore").symlink_to("../rules")
    workspace.run_round("1", "touch file")
    assert [write.path for write in workspace.rewind_rounds("1").writes] == [b"file"]


def test_failed_ignore_query_reports_its_cause_and_the_next_succeeds(workspace):
    workspace.run_shell("ln -s . link; echo ignored > .gitignore")
    with workspace.store.hold_lock():
        rules = IgnoreRules(workspace.store)
        with pytest.raises(GitError, match="beyond a symbolic link"):
            rules.match_paths([b"link/file"])
        assert rules.match_paths([b"ignored", b"other"]) == {b"ignored"}


async def test_recorder_keeps_a_bounded_number_of_descriptors(workspace):
    recorder, descriptor_counts = CheckpointRecorder(print), []
    for index in range(20):
        await record_write(recorder, workspace.path / str(index))
        await asyncio.gather(*asyncio.all_tasks() - {asyncio.current_task()})
        descriptor_counts.append(len(os.listdir("/dev/fd")))
    assert descriptor_counts[-1] <= descriptor_counts[9]


async def test_call_ends_when_every_task_is_cancelled_before_its_step_starts(workspace):
    """`asyncio.run` cancels every task on exit."""
    call = asyncio.create_task(record_write(CheckpointRecorder(print), workspace.path))
    await asyncio.sleep(0)
    for task in asyncio.all_tasks() - {asyncio.current_task()}:
        task.cancel()
    await asyncio.wait([call], timeout=10)
    assert call.cancelled()


@pytest.mark.parametrize("path", [None, "created"], ids=["command", "file tool"])
def test_created_file_is_not_a_moved_file_while_a_newer_file_tool_runs(workspace, path):
    with ExitStack() as stack, workspace.record_call("1", path):
        (workspace.path / "created").write_text("new")
        time.sleep(0.02)  # longer than a tick of the file system's clock
        stack.enter_context(workspace.record_call("2", "other"))
    assert [write.path for write in workspace.rewind_rounds("1").writes] == [b"created"]
