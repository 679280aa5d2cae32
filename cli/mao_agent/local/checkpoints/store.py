"""The checkpoint records of one workspace and its worktrees, under one inter-process lock."""

import hashlib
import os
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path

import msgspec

from mao_agent.config.worktrees import get_origin
from mao_agent.errors import CliError
from mao_agent.local.checkpoints.entries import Change
from mao_agent.local.checkpoints.git import BlobStore, Git, initialize_repository
from mao_agent.local.checkpoints.ignore_matcher import IgnoreMatcher
from mao_protocol.discovery import get_data_directory, hold_file_lock
from mao_protocol.limits import MIB

# `workspace` is the origin's path or a worktree's. `changes` is a list of `Change`.
_SCHEMA = """
BEGIN;
CREATE TABLE state (origin TEXT, used_at REAL, pruned_at REAL, replaced_bytes INTEGER);
-- Each path as last scanned. Git's index detects changes to those with `is_indexed`.
CREATE TABLE file (
    workspace TEXT, path BLOB, mode INTEGER, object_id TEXT, size INTEGER, changed_at INTEGER,
    signature TEXT, is_indexed INTEGER, PRIMARY KEY (workspace, path)
) WITHOUT ROWID;
CREATE INDEX unindexed_file ON file (workspace, is_indexed, mode, object_id, size, changed_at,
    signature) WHERE is_indexed = 0;
-- A tool call in progress. If its lock file is free, changes of its round were not recorded.
CREATE TABLE call (name TEXT, workspace TEXT, round_id TEXT, path BLOB);
CREATE TABLE step (round_id TEXT, created_at REAL, changes BLOB, is_ambiguous INTEGER);
CREATE INDEX step_round ON step (round_id);
CREATE TABLE owner (owner TEXT, round_id TEXT, PRIMARY KEY (owner, round_id));
-- A rewound round, with the changes that redo it.
CREATE TABLE undo (workspace TEXT, round_id TEXT, changes BLOB, PRIMARY KEY (workspace, round_id));
-- The changes of the worktree `source` that a round brought into `workspace`.
CREATE TABLE merge (source TEXT, workspace TEXT, round_id TEXT, changes BLOB);
CREATE TABLE completed_operation (id TEXT PRIMARY KEY);
PRAGMA user_version = 1;
"""

_MAX_LOG_BYTES = 4 * MIB  # the write-ahead log is truncated to this size after a large scan

encode_changes = msgspec.msgpack.encode
decode_changes = msgspec.msgpack.Decoder(list[Change]).decode


def get_owner(server_identity: str, session_id: int) -> str:
    return f"{server_identity}#{session_id}"


def get_checkpoints_directory() -> Path:
    return get_data_directory() / "checkpoints"


def _hash_path(path: Path) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:24]


def get_store_directory(workspace: Path) -> Path:
    return get_checkpoints_directory() / f"{_hash_path(get_origin(workspace))}.git"


class Store:
    """Usable within `hold_lock`. The connection stays open, which makes the next use faster."""

    database: sqlite3.Connection
    blobs: BlobStore

    def __init__(self, workspace: Path) -> None:
        """`workspace` is resolved."""
        self.workspace = workspace
        self.origin, self.directory = get_origin(workspace), get_store_directory(workspace)
        self._database_file = self.directory / "records.sqlite"
        self._lock_file = self.directory.with_suffix(".lock")
        self._database_status: os.stat_result | None = None
        self._close_database: Callable[[], object] = lambda: None
        self.ignore_matcher: IgnoreMatcher | None = None

    def close(self) -> None:
        """Garbage collection and the exit of the process have the same effect."""
        self._close_database()
        if self.ignore_matcher:
            self.ignore_matcher.close()

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Exclude other threads and processes, and commit unless the block raises."""
        with translate_store_errors():
            if not self.directory.exists():
                for path in get_data_directory(), self.directory.parent:
                    path.mkdir(mode=0o700, parents=True, exist_ok=True)
            with hold_file_lock(self._lock_file):
                if not self._is_connected():
                    self._connect_database()
                self.blobs = BlobStore(self.git, self.directory)
                with self.database, closing(self.blobs):
                    yield
                    self.commit()

    def _is_connected(self) -> bool:
        """Return False also if the user has deleted the store since its last use."""
        with suppress(FileNotFoundError):
            status = self._database_status
            return status is not None and os.path.samestat(status, self._database_file.stat())
        return False

    def _connect_database(self) -> None:
        self._close_database()
        initialize_repository(self.directory)
        database = self.database = sqlite3.connect(self._database_file, check_same_thread=False)
        self._close_database = weakref.finalize(self, database.close)
        database.execute("PRAGMA journal_mode = WAL")
        database.execute(f"PRAGMA journal_size_limit = {_MAX_LOG_BYTES}")
        if not database.execute("PRAGMA user_version").fetchone()[0]:
            database.executescript(_SCHEMA)
            row = str(self.origin), time.time()
            database.execute("INSERT INTO state VALUES (?, ?, 0, 0)", row)
            database.commit()
        self._database_status = self._database_file.stat()

    @cached_property
    def git(self) -> Git:
        return self.create_git(self.directory)

    @property
    def key(self) -> str:
        return str(self.workspace)

    @property
    def index_file(self) -> Path:
        return self.directory / f"index-{_hash_path(self.workspace)}"

    @contextmanager
    def switch_workspace(self, workspace: Path) -> Iterator[None]:
        """`workspace` has the same origin."""
        previous, self.workspace = self.workspace, workspace
        try:
            yield
        finally:
            self.workspace = previous

    @contextmanager
    def write_temporary_files(self, *contents: bytes) -> Iterator[list[Path]]:
        paths = [self.directory / f"temporary-{index}" for index in range(len(contents))]
        try:
            for path, content in zip(paths, contents, strict=True):
                path.write_bytes(content)
            yield paths
        finally:
            for path in paths:
                path.unlink(missing_ok=True)

    def create_git(self, directory: Path, **variables: Path) -> Git:
        return Git(self.origin, directory, {"GIT_DIR": self.directory, **variables})

    def commit(self) -> None:
        """Blobs are written first, so that no committed record refers to a missing one."""
        self.blobs.store_blobs()
        self.database.commit()

    @contextmanager
    def skip_disk_flush(self) -> Iterator[None]:
        """Commit the block so that it survives a crash, but a power failure only after `commit`."""
        self.commit()
        self.database.execute("PRAGMA synchronous = NORMAL")
        try:
            with self.database:
                yield
        finally:
            self.database.execute("PRAGMA synchronous = FULL")

    def select_values[T](self, _type: type[T], query: str, *parameters: object) -> list[T]:
        return [row[0] for row in self.database.execute(query, parameters)]

    def read_changes(self, query: str, *parameters: object) -> list[Change]:
        rows = self.select_values(bytes, query, *parameters)
        return [change for data in rows for change in decode_changes(data)]

    def read_round(self, round_id: str) -> list[Change]:
        query = "SELECT changes FROM step WHERE round_id = ? ORDER BY rowid"
        return self.read_changes(query, round_id)

    def list_undone_rounds(self) -> set[str]:
        query = "SELECT round_id FROM undo WHERE workspace = ?"
        return set(self.select_values(str, query, self.key))

    def add_step(self, round_id: str, changes: Sequence[Change], is_ambiguous: bool) -> None:
        row = round_id, time.time(), encode_changes(changes), is_ambiguous
        self.database.execute("INSERT INTO step VALUES (?, ?, ?, ?)", row)

    def add_owner(self, owner: str, round_id: str) -> None:
        self.database.execute("INSERT OR IGNORE INTO owner VALUES (?, ?)", (owner, round_id))


@contextmanager
def translate_store_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        path = os.fsdecode(error.filename or get_checkpoints_directory())
        raise CliError(f"{error.strerror}: {path}") from None
    except sqlite3.Error as error:
        raise CliError(f"{error}: {get_checkpoints_directory()}") from None


@contextmanager
def open_store(workspace: Path) -> Iterator[Store]:
    """Lock the store of the resolved `workspace` for one use."""
    with closing(Store(workspace)) as store, store.hold_lock():
        yield store


def list_origins() -> list[Path]:
    """Return the workspaces that have a store."""
    origins = []
    for path in get_checkpoints_directory().glob("*.git/records.sqlite"):
        with suppress(sqlite3.Error), closing(sqlite3.connect(path, timeout=60)) as database:
            origins += [Path(row[0]) for row in database.execute("SELECT origin FROM state")]
    return origins
