"""Random trees and edits. `MAO_CHECKPOINT_SEEDS=N` runs more of them."""

import os
import random
import re
import shutil
import stat
from itertools import count

import pytest

from mao_agent.errors import CliError
from mao_agent.local.checkpoints import retention
from mao_agent.local.checkpoints.worktrees import create_worktree
from tests.cli.local.checkpoints.workspaces import Workspace

NAMES = ["a", "b.txt", "c d", "中文", ":e*", "-f\n", os.fsdecode(b"g\xff")]


class Editor:
    """Each line that it writes is a unique token, so that its fate can be followed."""

    def __init__(self, seed):
        self.random, self._numbers = random.Random(seed), count()

    def create_line(self, author):
        ending = self.random.choice([b"\n", b"\n", b"\r\n", b"\xff\n"])
        return b"<%b%d>%b" % (author, next(self._numbers), ending)

    def edit_tree(self, workspace, author, edit_count):
        for _index in range(edit_count):
            tree = workspace.read_tree()
            files = [name for name in sorted(tree) if stat.S_ISREG(tree[name][0])]
            if files and self.random.random() < 0.55:
                self._edit_file(workspace.path / self.random.choice(files), author)
            else:
                parents = ["", "", *(name for name in sorted(tree) if stat.S_ISDIR(tree[name][0]))]
                path = workspace.path / self.random.choice(parents) / self.random.choice(NAMES)
                self._replace_path(path, author)

    def _edit_file(self, path, author):
        if self.random.random() < 0.2:
            path.chmod(self.random.choice([0o600, 0o640, 0o644, 0o755]))
            return
        lines = path.read_bytes().splitlines(keepends=True)
        index = self.random.randint(0, len(lines))
        lines[index : index + self.random.randint(0, 1)] = [self.create_line(author)]
        path.write_bytes(b"".join(lines))

    def _replace_path(self, path, author):
        if path.is_dir(follow_symlinks=False):
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        match self.random.choice(["text"] * 4 + ["directory"] * 2 + ["binary", "link", "none"]):
            case "text":
                path.write_bytes(b"".join(self.create_line(author) for _index in range(12)))
            case "binary":
                path.write_bytes(b"\0" + self.create_line(author))
            case "directory":
                path.mkdir(self.random.choice([0o700, 0o755]))
            case "link":
                path.symlink_to(self.random.choice([*NAMES, ".", "missing"]))


def find_tokens(tree, author=rb"\w+?"):
    contents = (content for _mode, content in tree.values() if isinstance(content, bytes))
    return {token for content in contents for token in re.findall(rb"<%b\d+>" % author, content)}


class History:
    """The model: each round is its id, and the trees before and after it."""

    def __init__(self, workspace, editor):
        self.workspace, self.editor = workspace, editor
        self.rounds, self.undone, self._ids = [], [], map(str, count())

    def run_round(self):
        round_id, before = next(self._ids), self.workspace.read_tree()
        for _call in range(self.editor.random.randint(1, 2)):
            with self.workspace.record_call(round_id):
                self.editor.edit_tree(self.workspace, b"agent", 2)
        self._add_round(round_id, before)

    def edit_as_user(self):
        self.editor.edit_tree(self.workspace, b"user", 1)

    def rewind_rounds(self):
        if not self.rounds:
            return
        index = self.editor.random.randrange(max(0, len(self.rounds) - 3), len(self.rounds))
        rounds, start = self.rounds[index:], self.workspace.read_tree()
        round_ids = [round_id for round_id, _before, _after in rounds]
        if not self._try_operation(self.workspace.rewind_rounds, *round_ids):
            assert not is_contiguous(rounds, start)
            return
        result = self.workspace.read_tree()
        added = set().union(
            *(find_tokens(after) - find_tokens(before) for _, before, after in rounds)
        )
        assert find_tokens(start) - added <= find_tokens(result)
        assert not added & find_tokens(result)
        if is_contiguous(rounds, start):
            assert result == rounds[0][1]
        del self.rounds[index:]
        self.undone.append((rounds, start, result))

    def redo_rounds(self):
        if not self.undone:
            return
        (rounds, before_rewind, after_rewind), start = self.undone[-1], self.workspace.read_tree()
        if not self._try_operation(self.workspace.redo_rounds, *(row[0] for row in rounds)):
            assert start != after_rewind
            return
        result = self.workspace.read_tree()
        assert find_tokens(start) - find_tokens(after_rewind) <= find_tokens(result)
        assert find_tokens(before_rewind) - find_tokens(after_rewind) <= find_tokens(result)
        if start == after_rewind:
            assert result == before_rewind
        self.rounds += self.undone.pop()[0]

    def merge_worktree(self):
        base, worktree = self.workspace.read_tree(), Workspace(create_worktree(self.workspace.path))
        assert worktree.read_tree() == base
        self.editor.edit_tree(worktree, b"side", 3)
        self.editor.edit_tree(self.workspace, b"user", self.editor.random.randint(0, 2))
        round_id, start, side = next(self._ids), self.workspace.read_tree(), worktree.read_tree()
        if not self._try_operation(self.workspace.merge_worktree, worktree, round_id):
            assert start != base
            return
        result = self.workspace.read_tree()
        removed = find_tokens(base) - (find_tokens(start) & find_tokens(side))
        assert find_tokens(result) == (find_tokens(start) | find_tokens(side)) - removed
        assert worktree.read_tree() == side
        if start == base:
            assert result == side
        self._add_round(round_id, start)

    def _add_round(self, round_id, before):
        self.rounds.append((round_id, before, self.workspace.read_tree()))
        self.undone.clear()

    def _try_operation(self, operation, *arguments):
        start = self.workspace.read_tree()
        try:
            operation(*arguments)
        except CliError as error:
            if "conflict" not in str(error):
                raise
            assert self.workspace.read_tree() == start
            return False
        return True


def is_contiguous(rounds, current_tree):
    """Return True if the user has changed nothing since the first of `rounds` began."""
    return [row[2] for row in rounds] == [*(row[1] for row in rounds[1:]), current_tree]


@pytest.mark.parametrize("seed", range(int(os.environ.get("MAO_CHECKPOINT_SEEDS", "3"))))
def test_random_history_loses_no_byte(workspace, monkeypatch, seed):
    monkeypatch.setattr(retention, "MAX_REPLACED_BYTES", 1000)
    history = History(workspace, editor := Editor(seed))
    editor.edit_tree(workspace, b"base", 20)
    actions = [history.run_round, history.edit_as_user, history.rewind_rounds, history.redo_rounds]
    for action in editor.random.choices([*actions, history.merge_worktree], [3, 2, 3, 3, 1], k=25):
        action()
        retention.prune_if_due(workspace.store)
