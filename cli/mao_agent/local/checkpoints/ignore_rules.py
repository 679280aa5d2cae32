"""Decides which paths the user's git would ignore. The user's repository is only read."""

import os
from collections.abc import Collection
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from mao_agent.config.worktrees import find_worktree_root
from mao_agent.local.checkpoints.entries import iterate_parents
from mao_agent.local.checkpoints.git import Git, GitError, split_paths
from mao_agent.local.checkpoints.ignore_matcher import IgnoreMatcher, read_ignore_files
from mao_agent.local.checkpoints.store import Store
from mao_agent.local.workspace import find_git_root


@cache
def _find_git_path(origin: Path, root: Path, name: str) -> Path | None:
    """Return the file `name` of the repository at `root`, which may be a linked working tree."""
    try:
        git = Git(origin, root, {"GIT_DIR": root / ".git"})
        return root / os.fsdecode(git.run_command("rev-parse", "--git-path", name)[:-1])
    except GitError:
        return None


@cache
def _find_global_rules(origin: Path, home: Path) -> Path:
    config_home = Path(os.environ.get("XDG_CONFIG_HOME") or home / ".config")
    for file in home / ".gitconfig", config_home / "git/config":
        arguments = "config", "--file", file, "--includes", "--path", "core.excludesFile"
        with suppress(GitError):
            return Path(
                os.fsdecode(Git(origin, Path("/"), {"HOME": home}).run_command(*arguments)[:-1])
            )
    return config_home / "git/ignore"


class IgnoreRules:
    def __init__(self, store: Store) -> None:
        self._store, self._workspace = store, store.workspace

    @cached_property
    def root(self) -> Path:
        """The directory whose `.gitignore` is the outermost one that applies."""
        root = find_worktree_root(self._workspace) or find_git_root(self._workspace)
        # The rules of a repository that ignores the whole workspace would leave nothing to record.
        return root if root and not self._is_workspace_ignored(root) else self._workspace

    @cached_property
    def tracked_paths(self) -> set[bytes]:
        """The paths in the user's index, with their parents. Ignore rules do not apply to them."""
        has_repository = os.path.exists(self.root / ".git")
        if not (
            has_repository and (index := _find_git_path(self._store.origin, self.root, "index"))
        ):
            return set()
        git = self._store.create_git(self._workspace, GIT_WORK_TREE=self.root, GIT_INDEX_FILE=index)
        try:
            paths = set(split_paths(git.run_command("ls-files", "-z", "--sparse")))
        except GitError:
            return set()
        parents = {path.rpartition(b"/")[0] for path in paths}
        return paths.union(parents, *map(iterate_parents, parents))

    def match_paths(self, paths: Collection[bytes]) -> set[bytes]:
        if not paths:
            return set()
        prefix = b"".join(
            os.fsencode(part) + b"/" for part in self._workspace.relative_to(self.root).parts
        )
        ignored_paths = self._match_paths(self.root, [prefix + path for path in paths])
        return {path.removeprefix(prefix) for path in ignored_paths}

    def _is_workspace_ignored(self, root: Path) -> bool:
        paths = [os.fsencode(self._workspace.relative_to(root))]
        return root != self._workspace and bool(self._match_paths(root, paths))

    def _match_paths(self, root: Path, paths: Collection[bytes]) -> set[bytes]:
        store, rules, ignore_files = (
            self._store,
            self._exclude_rules,
            read_ignore_files(root, paths),
        )
        matcher = store.ignore_matcher
        if not (matcher and matcher.is_current(root, rules, ignore_files)):
            if matcher:
                matcher.close()
            (store.directory / "info/exclude").write_bytes(rules)
            git = store.create_git(root, GIT_WORK_TREE=root)
            matcher = store.ignore_matcher = IgnoreMatcher(git, root, rules)
        return matcher.match_paths(paths, ignore_files)

    @cached_property
    def _exclude_rules(self) -> bytes:
        """The user's global rules, and those of the repository's `info/exclude`."""
        origin, rules = self._store.origin, b""
        root = find_git_root(origin)
        local_file = root and _find_git_path(origin, root, "info/exclude")
        for file in filter(None, (_find_global_rules(origin, Path.home()), local_file)):
            with suppress(OSError):
                rules += file.read_bytes() + b"\n"
        return rules
