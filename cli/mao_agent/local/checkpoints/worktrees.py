"""Creates and removes worktrees, and finds their unmerged changes."""

import os
import shutil
import stat
from contextlib import suppress
from pathlib import Path

from mao_agent.config.worktrees import find_worktree_root, generate_worktree_root, get_origin
from mao_agent.errors import CliError
from mao_agent.local.checkpoints.calls import record_changes
from mao_agent.local.checkpoints.entries import (
    Change,
    Entry,
    format_path,
    is_directory,
    is_regular_file,
)
from mao_agent.local.checkpoints.git import Git, GitError
from mao_agent.local.checkpoints.ignore_rules import IgnoreRules
from mao_agent.local.checkpoints.store import Store, open_store
from mao_agent.output.i18n import _

BASE_PREFIX = "base:"  # before a worktree's path, it keys the files as they were when copied


def create_worktree(workspace: Path) -> Path:
    """Copy the resolved `workspace` without its ignored files, and return the copy's path."""
    with open_store(workspace) as store:
        record_changes(store, None)
        rules, root = IgnoreRules(store), generate_worktree_root(store.origin)
        worktree = root / workspace.relative_to(rules.root)
        root.mkdir(mode=0o700, parents=True)
        try:
            _clone_repository(store, rules.root, root)
            worktree.mkdir(parents=True, exist_ok=True)
            for parent in workspace.relative_to(rules.root).parents:
                with suppress(FileNotFoundError):
                    shutil.copy(rules.root / parent / ".gitignore", root / parent)
            _copy_files(store, rules, worktree)
            with store.switch_workspace(worktree):
                record_changes(store, None)
            store.database.execute(
                """INSERT INTO file SELECT ? || workspace, path, mode, object_id, size, changed_at,
                    '', 1 FROM file WHERE workspace = ?""",
                (BASE_PREFIX, str(worktree)),
            )
        except BaseException:
            _remove_tree(root)
            raise
    return worktree


def _clone_repository(store: Store, source: Path, root: Path) -> None:
    """Give `root` a repository of its own, which borrows the objects of the one in `source`."""
    git = Git(store.origin, root, {"GIT_CEILING_DIRECTORIES": root.parent})
    if os.path.exists(source / ".git"):
        with suppress(GitError):  # the files are usable without a repository
            # Another worktree can be removed first, so its own objects are not borrowed.
            sharing = "--local" if find_worktree_root(source) else "--shared"
            git.run_command("clone", sharing, "--no-checkout", "--template=", source, ".")
            git.run_command("remote", "remove", "origin")
            git.run_command("read-tree", "HEAD")
            if source != store.workspace:
                outside = f":(exclude,literal){store.workspace.relative_to(source)}"
                paths = git.run_command("ls-files", "-z", "--", outside)
                git.run_command("update-index", "--skip-worktree", "-z", "--stdin", data=paths)


def _copy_files(store: Store, rules: IgnoreRules, worktree: Path) -> None:
    entries = _read_entries(store, store.key)
    ignored_paths = rules.match_paths([path for path in entries if entries[path].is_excluded])
    directories = []
    for path in sorted(entries.keys() - ignored_paths):
        entry, name = entries[path], os.fsdecode(path)
        if is_directory(entry):
            (worktree / name).mkdir(parents=True, exist_ok=True)
            directories.append((worktree / name, stat.S_IMODE(entry.mode)))
        elif is_regular_file(entry) or entry.object_id:
            with suppress(FileNotFoundError, PermissionError):
                shutil.copy2(store.workspace / name, worktree / name, follow_symlinks=False)
    for directory, mode in reversed(directories):
        directory.chmod(mode)


def _read_entries(store: Store, key: str) -> dict[bytes, Entry]:
    query = "SELECT path, mode, object_id, size, changed_at FROM file WHERE workspace = ?"
    return {path: Entry(*fields) for path, *fields in store.database.execute(query, (key,))}


def read_unmerged_changes(store: Store, worktree: Path) -> list[Change]:
    """Compare `worktree` with its state when it was copied, or last merged and not undone."""
    with store.switch_workspace(worktree):
        record_changes(store, None)
    current = _read_entries(store, str(worktree))
    base: dict[bytes, Entry | None] = dict(_read_entries(store, f"{BASE_PREFIX}{worktree}"))
    query = """SELECT changes FROM merge WHERE source = ?
        AND (workspace, round_id) NOT IN (SELECT workspace, round_id FROM undo) ORDER BY rowid"""
    base |= {change.path: change.after for change in store.read_changes(query, str(worktree))}
    changes = (Change(path, base.get(path), current.get(path)) for path in sorted(base | current))
    return [change for change in changes if change.before != change.after]


def list_unmerged_changes(worktree: Path) -> list[Change]:
    if not worktree.is_dir():
        return []
    with open_store(worktree) as store:
        return read_unmerged_changes(store, worktree)


def list_unmerged_refs(worktree: Path) -> list[str]:
    """Return the stash and the branches of the copy's repository that its HEAD does not contain."""
    root = _get_root(worktree)
    if not (root / ".git").exists():
        return []
    variables = {"GIT_DIR": str(root / ".git"), "GIT_NO_LAZY_FETCH": "1"}
    options = "--no-merged=HEAD", "--format=%(refname:short)", "refs/heads", "refs/stash"
    try:
        output = Git(get_origin(worktree), root, variables).run_command("for-each-ref", *options)
    except GitError:  # HEAD has no commit
        return []
    return list(map(format_path, output.splitlines()))


def _get_root(worktree: Path) -> Path:
    if not (root := find_worktree_root(worktree.resolve())):
        raise CliError(_("{path} is not a worktree.", path=worktree))
    return root


def get_creator_file(worktree: Path) -> Path:
    return _get_root(worktree).with_suffix(".creator")


def remove_worktree(worktree: Path) -> None:
    with open_store(worktree) as store:
        _remove_tree(_get_root(worktree))
        get_creator_file(worktree).unlink(missing_ok=True)
        keys = store.key, BASE_PREFIX + store.key
        store.database.execute("DELETE FROM file WHERE workspace IN (?, ?)", keys)
        store.database.execute("DELETE FROM merge WHERE source = ?", (store.key,))
        store.index_file.unlink(missing_ok=True)


def _remove_tree(root: Path) -> None:
    for parent, names, _files in root.walk():  # symlinks are among the files
        for name in names:
            (parent / name).chmod(stat.S_IRWXU)
    with suppress(FileNotFoundError):
        shutil.rmtree(root)
