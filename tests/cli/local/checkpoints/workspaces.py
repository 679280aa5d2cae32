"""A workspace whose rounds are recorded, read independently of the code under test."""

import os
import stat
import subprocess

from mao_agent.local.checkpoints import restore
from mao_agent.local.checkpoints.calls import Call, record_call
from mao_agent.local.checkpoints.store import Store

SERVER = "server"
OWNER = f"{SERVER}#1"


def read_tree(root, skip_git=True):
    """Return the mode and the content of every path."""
    tree = {}
    for parent, directories, files in root.walk():
        if skip_git and ".git" in directories:
            directories.remove(".git")
        for path in (parent / name for name in directories + files):
            mode = path.lstat().st_mode
            content = path.read_bytes() if stat.S_ISREG(mode) else None
            tree[str(path.relative_to(root))] = (
                mode,
                os.readlink(path) if path.is_symlink() else content,
            )
    return tree


class Workspace:
    def __init__(self, path):
        self.path, self.store = path, Store(path)
        path.mkdir(exist_ok=True)

    def run_shell(self, script):
        identity = {
            f"GIT_{role}_{key}": "a"
            for role in ("AUTHOR", "COMMITTER")
            for key in ("NAME", "EMAIL")
        }
        environment = {"PATH": os.environ["PATH"], "HOME": os.environ["HOME"], **identity}
        return subprocess.check_output(
            ["sh", "-ec", script], cwd=self.path, env=environment, text=True
        )

    def record_call(self, round_id, path=None, owner=OWNER):
        return record_call(self.store, owner, Call(round_id, path and os.fsencode(path)))

    def run_round(self, round_id, script, owner=OWNER):
        with self.record_call(round_id, owner=owner):
            self.run_shell(script)

    def read_tree(self):
        return read_tree(self.path)

    def rewind_rounds(self, *round_ids):
        return apply_plan(restore.plan_rewind(self.path, round_ids))

    def redo_rounds(self, *round_ids):
        return apply_plan(restore.plan_redo(self.path, round_ids))

    def merge_worktree(self, worktree, round_id):
        return apply_plan(restore.plan_merge(self.path, worktree.path), round_id)


def apply_plan(plan, round_id=None):
    warnings = restore.begin_operation(plan, OWNER, "request").apply_plan(round_id)
    assert ["are kept" in text for text in warnings] == [True] * bool(plan.saved_writes)
    return plan
