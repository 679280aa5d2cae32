"""Finds what changed in a workspace since its previous scan, and stores the new contents.

A private git index serves only as a stat cache: git names the indexed files that may have changed
and the paths that it does not know. Directories and recently changed files stay out of the index,
because git compares neither their permission bits nor the fractions of a second.
"""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple

from mao_agent.errors import CliError
from mao_agent.local.checkpoints.entries import (
    MAX_FILE_BYTES,
    Change,
    Entry,
    Tree,
    create_excluded_entry,
    iterate_parents,
)
from mao_agent.local.checkpoints.git import Git, GitError, join_paths, read_output, split_paths
from mao_agent.local.checkpoints.ignore_rules import IgnoreRules
from mao_agent.local.checkpoints.store import Store
from mao_agent.local.workspace import get_client_directories
from mao_agent.output.i18n import _
from mao_protocol.limits import MIB

MAX_NEW_PATHS = 200_000
MAX_NEW_BYTES = 2048 * MIB
# After this time, another write changes `st_ctime` even on a file system with coarse timestamps.
RACY_INTERVAL_NS = 2 * 10**9
_MIN_INDEX_BATCH = 50
_IGNORED_PATH_BUDGET = 1000  # per scan, to detect changes inside ignored directories
_SELECT_ROWS = "SELECT path, mode, object_id, size, changed_at, signature FROM file"

type _Statuses = dict[bytes, os.stat_result | None]


class WorkspaceTooLargeError(CliError):
    def __init__(self) -> None:
        text = _(
            "The workspace has over {count:,} files or {size} MiB that git does not ignore.",
            count=MAX_NEW_PATHS,
            size=MAX_NEW_BYTES // MIB,
        )
        super().__init__(text)


class _Row(NamedTuple):
    entry: Entry
    signature: str  # empty if the content must be read again


def _get_signature(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


class Scanner:
    """Performs one scan. The caller commits the store."""

    def __init__(self, store: Store) -> None:
        self._store, self._tree, self._rules = store, Tree(store.workspace), IgnoreRules(store)
        directories = get_client_directories(store.workspace)
        self._private_paths = {os.fsencode(d.relative_to(store.workspace)) for d in directories}
        self._rows: dict[bytes, _Row | None] = {}  # as of the previous scan
        self._statuses: _Statuses = {}
        self._preloaded_contents: dict[bytes, bytes | None] = {}
        self._ignored_paths: set[bytes] = set()
        self._settled_files: dict[bytes, str] = {}  # their signatures
        self._settled_before = time.time_ns() - RACY_INTERVAL_NS
        self._stale_paths: list[bytes] = []  # their index entries are out of date

    def preload_file(self, path: bytes) -> None:
        """Read `path` now, so that `scan_paths` is unaffected by later writes."""
        self._read_statuses([path, *iterate_parents(path)])
        if status := self._statuses.get(path):
            self._preloaded_contents[path] = self._tree.read_content(path, status)

    def scan_paths(self, paths: Iterable[bytes]) -> list[Change]:
        self._inspect_paths({each for path in paths for each in (path, *iterate_parents(path))})
        return self._update_rows()

    def scan_workspace(self) -> list[Change]:
        if self._store.index_file.exists():
            paths = self._query_index()
        else:  # git would only list the root
            self._execute_query("UPDATE file SET is_indexed = 0 WHERE workspace = ? AND is_indexed")
            self._load_unindexed_rows()
            paths = set(os.listdir(self._tree.prefix))
        self._inspect_paths(paths | self._rows.keys())
        while paths := {child for path in paths for child in self._list_children(path)}:
            self._inspect_paths(paths)
        return self._update_rows()

    @cached_property
    def _git(self) -> Git:
        workspace, index = self._store.workspace, self._store.index_file
        return self._store.create_git(workspace, GIT_WORK_TREE=workspace, GIT_INDEX_FILE=index)

    def _query_index(self) -> set[bytes]:
        """Return the indexed paths that may have changed, and the outermost unindexed ones."""
        with (
            self._git.start_command("diff-files", "--name-only", "-z") as modified,
            self._git.start_command("ls-files", "--others", "--directory", "-z") as others,
        ):
            self._load_unindexed_rows()
            try:
                modified_paths, other_paths = read_output(modified), read_output(others)
            except GitError:
                self._store.index_file.unlink(missing_ok=True)  # a later scan rebuilds it
                raise
        self._stale_paths = split_paths(modified_paths)
        return {path.rstrip(b"/") for path in split_paths(modified_paths + other_paths)}

    def _load_unindexed_rows(self) -> None:
        for path, *fields, signature in self._execute_query(
            f"{_SELECT_ROWS} INDEXED BY unindexed_file WHERE workspace = ? AND is_indexed = 0"
        ):
            self._rows[path] = _Row(Entry(*fields), signature)
        self._read_statuses(list(self._rows))

    def update_index(self) -> None:
        """Index the settled files. Call it after `scan_workspace`, whose rows it commits."""
        if len(self._settled_files) + len(self._stale_paths) < _MIN_INDEX_BATCH:
            return
        self._store.index_file.with_suffix(".lock").unlink(missing_ok=True)
        # Until git has finished, a crash must not leave rows that rely on the index.
        update = "UPDATE file SET is_indexed = ?3 WHERE workspace = ?1 AND path = ?2"
        database, key = self._store.database, self._store.key
        database.executemany(update, ((key, path, False) for path in self._stale_paths))
        self._store.commit()
        with suppress(GitError):  # a file changed meanwhile; a later scan indexes it
            for options, paths in (
                (["--force-remove"], self._stale_paths),
                (["--add", "--replace", "--info-only"], sorted(self._settled_files)),
            ):
                arguments = "update-index", *options, "-z", "--stdin"
                self._git.run_command(*arguments, data=join_paths(paths))
            for path in split_paths(self._git.run_command("ls-files", "-z")):
                status = self._tree.read_status(path) if path in self._settled_files else None
                if status and _get_signature(status) == self._settled_files[path]:
                    database.execute(update, (key, path, True))

    def _execute_query(self, query: str, *parameters: object) -> list[Any]:
        return self._store.database.execute(query, (self._store.key, *parameters)).fetchall()

    def _get_row(self, path: bytes) -> _Row | None:
        if path not in self._rows:
            rows = self._execute_query(f"{_SELECT_ROWS} WHERE workspace = ? AND path = ?", path)
            self._rows[path] = _Row(Entry(*rows[0][1:5]), rows[0][5]) if rows else None
        return self._rows[path]

    def _read_statuses(self, paths: Iterable[bytes]) -> None:
        for path in paths:
            if b".git" in path.lower().split(b"/") or path in self._private_paths:
                continue
            with suppress(OSError):  # without permission to look, the row stays as it is
                self._statuses[path] = self._tree.read_status(path)
        if len(self._statuses) > MAX_NEW_PATHS:
            raise WorkspaceTooLargeError

    def _inspect_paths(self, paths: set[bytes]) -> None:
        """As in git, a path that is already recorded stays so when a rule comes to ignore it."""
        self._read_statuses(paths - self._statuses.keys())
        unrecorded = [
            path
            for path in paths
            if self._statuses.get(path)
            and (not (row := self._get_row(path)) or row.entry.changed_at)
        ]
        for path in self._rules.match_paths(unrecorded):
            if self._rows[path] or path not in self._rules.tracked_paths:
                self._ignored_paths.add(path)

    def _list_children(self, path: bytes) -> list[bytes]:
        status = self._statuses.get(path)
        if status and stat.S_ISDIR(status.st_mode) and path not in self._ignored_paths:
            try:
                return [path + b"/" + name for name in os.listdir(self._tree.prefix + path)]
            except OSError:
                self._ignored_paths.add(path)
        return []

    def _check_new_size(self) -> None:
        """Fail before any content is stored, because no record would refer to it."""
        sizes = (
            status.st_size
            for path, status in self._statuses.items()
            if status and path not in self._ignored_paths and not self._get_row(path)
        )
        if sum(size for size in sizes if size <= MAX_FILE_BYTES) > MAX_NEW_BYTES:
            raise WorkspaceTooLargeError

    def _update_rows(self) -> list[Change]:
        self._check_new_size()
        changes, replaced_bytes = [], 0
        for path, status in self._statuses.items():
            old = self._get_row(path)
            new = self._read_row(path, status, old) if status else None
            if new and new.signature:
                self._settled_files[path] = new.signature
            if new == old:
                continue
            if new is None:
                self._execute_query("DELETE FROM file WHERE workspace = ? AND path = ?", path)
            else:
                entry = new.entry
                fields = entry.mode, entry.object_id, entry.size, entry.changed_at, new.signature
                self._execute_query(
                    "REPLACE INTO file VALUES (?, ?, ?, ?, ?, ?, ?, 0)", path, *fields
                )
            before = old.entry if old else self._find_excluded_parent(path)
            if before != (after := new.entry if new else None):
                changes.append(Change(path, before, after))
                replaced_bytes += before.size if before else 0
        if replaced_bytes:
            query = "UPDATE state SET replaced_bytes = replaced_bytes + ?"
            self._store.database.execute(query, (replaced_bytes,))
        return sorted(changes, key=lambda change: change.path)

    def _find_excluded_parent(self, path: bytes) -> Entry | None:
        """A path that appears under a formerly ignored directory may have existed all along."""
        rows = filter(None, map(self._rows.get, iterate_parents(path)))
        entries = (row.entry for row in rows if stat.S_ISDIR(row.entry.mode))
        return next((entry for entry in entries if entry.is_excluded), None)

    def _read_row(self, path: bytes, status: os.stat_result, old: _Row | None) -> _Row:
        mode = status.st_mode
        if stat.S_ISDIR(mode):
            changed_at = 0
            if path in self._ignored_paths:
                changed_at = max(
                    self._find_last_change(path, status), old.entry.changed_at if old else 1
                )
            is_unchanged = old and (old.entry.mode, old.entry.changed_at) == (mode, changed_at)
            return old if old and is_unchanged else _Row(Entry(mode, changed_at=changed_at), "")
        signature = _get_signature(status)
        if old and old.signature == signature:
            return old
        content = None if path in self._ignored_paths else self._read_content(path, status)
        if content is None:
            return _Row(create_excluded_entry(status), "")
        entry = self._store.blobs.add_blob(mode, content, old.entry if old else None)
        return _Row(entry, signature if status.st_ctime_ns < self._settled_before else "")

    def _read_content(self, path: bytes, status: os.stat_result) -> bytes | None:
        if path in self._preloaded_contents:
            return self._preloaded_contents[path]
        return self._tree.read_content(path, status)

    def _find_last_change(self, directory: bytes, status: os.stat_result) -> int:
        """Return the latest `st_ctime_ns` in a breadth-first sample of `directory`."""
        budget = _IGNORED_PATH_BUDGET // len(self._ignored_paths)
        latest, queue = status.st_ctime_ns, [self._tree.prefix + directory]
        for path in queue:
            if budget <= 0:
                break
            with suppress(OSError), os.scandir(path) as children:
                for child in islice(children, budget):
                    budget -= 1
                    latest = max(latest, child.stat(follow_symlinks=False).st_ctime_ns)
                    if child.is_dir(follow_symlinks=False):
                        queue.append(child.path)
        return latest
