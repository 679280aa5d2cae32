"""SIGKILL at each step of an operation, followed by the recovery of the next start."""

import os
import shutil
import signal
import sys
from itertools import count

import pytest

from mao_agent.local.checkpoints import restore
from mao_agent.local.checkpoints.worktrees import create_worktree
from tests.cli.local.checkpoints.workspaces import OWNER, SERVER, Workspace

SETUP = "seq 9 > text; echo 1 > to_directory; mkdir to_file; echo 2 > to_file/a"
EDIT = """sed -i s/1/one/ text; rm -r to_directory to_file; mkdir -m 750 to_directory
    echo 3 > to_directory/b; ln -s text to_file"""
STEP_EVENTS = {"os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.chmod", "os.symlink", "commit"}


def run_until_step(plan, server_record, last_step):
    """Run an operation in a child process. Return False if it ended before `last_step`."""
    if pid := os.fork():
        exit_code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        assert exit_code in (0, -signal.SIGKILL)
        return exit_code != 0
    steps = count()

    def kill_at_step(event, arguments):
        is_existing_directory = event == "os.mkdir" and os.path.isdir(arguments[0])
        if event in STEP_EVENTS and not is_existing_directory and next(steps) == last_step:
            os.kill(os.getpid(), signal.SIGKILL)

    try:
        sys.addaudithook(kill_at_step)
        operation = restore.begin_operation(plan, OWNER, str(server_record))
        sys.audit("commit")
        server_record.touch()
        sys.audit("commit")
        operation.apply_plan("merge")
        os._exit(0)
    finally:
        os._exit(1)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("action", ["rewind", "merge"])
def test_sigkill_at_each_step_is_completed_or_rolled_back(workspace, tmp_path, action):
    workspace.run_shell(SETUP)
    if action == "rewind":
        workspace.run_round("1", EDIT)
    else:
        (worktree := Workspace(create_worktree(workspace.path))).run_shell(EDIT)
    workspace.run_shell("sed -i s/9/nine/ text")

    def create_plan():
        if action == "rewind":
            return restore.plan_rewind(workspace.path, ["1"])
        return restore.plan_merge(workspace.path, worktree.path)

    expected = Workspace(tmp_path / "expected")
    expected.run_shell(f"{SETUP}\n{EDIT if action == 'merge' else ''}\nsed -i s/9/nine/ text")
    plan, initial_tree, outcomes = create_plan(), workspace.read_tree(), []
    directories = workspace.path, tmp_path / ".data/checkpoints"
    for directory in directories:
        shutil.copytree(directory, tmp_path / "saved" / directory.name, symlinks=True)
    for step in count():
        server_record = tmp_path / f"record-{step}"
        if not run_until_step(plan, server_record, step):
            break
        outcomes.append(
            "partial"
            if workspace.read_tree() not in (initial_tree, expected.read_tree())
            else server_record.exists()
        )
        for operation in restore.claim_pending_operations(SERVER):
            if os.path.exists(operation.request):
                assert all("are kept" in text for text in operation.apply_plan("merge"))
            else:
                operation.discard_plan()
        assert workspace.read_tree() == (
            expected.read_tree() if server_record.exists() else initial_tree
        )
        assert bool(create_plan().writes) != server_record.exists()
        assert restore.claim_pending_operations(SERVER) == []
        for directory in directories:
            shutil.rmtree(directory)
            shutil.copytree(tmp_path / "saved" / directory.name, directory, symlinks=True)
    assert set(outcomes) == {False, "partial", True}
    assert workspace.read_tree() == expected.read_tree()


def test_edits_between_crash_and_recovery_are_kept(workspace):
    workspace.run_shell("seq 9 > merged; seq 9 > conflicting")
    workspace.run_round("1", "sed -i s/1/one/ merged conflicting; echo new > created")
    plan = restore.plan_rewind(workspace.path, ["1"])
    operation = restore.begin_operation(plan, OWNER, "request")
    assert restore.claim_pending_operations(SERVER) == []
    operation.release_lock()
    workspace.run_shell(
        "sed -i s/9/nine/ merged; sed -i s/one/mine/ conflicting; echo mine >> created"
    )

    assert restore.claim_pending_operations("another server") == []
    [operation] = restore.claim_pending_operations(SERVER)
    _copies_notice, *warnings = operation.apply_plan()

    assert [warning.split()[0] for warning in warnings] == ["conflicting", "created"]
    output = workspace.run_shell(
        "head -qn1 merged conflicting conflicting.mao-*; tail -qn1 merged created"
    )
    assert output.split() == ["1", "mine", "1", "nine", "mine"]
