"""Writes a plan to the workspace. It can be repeated after an interruption at any point."""

import errno
import os
import stat
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mao_agent.local.checkpoints.entries import (
    Change,
    Entry,
    Tree,
    is_directory,
    is_regular_file,
    iterate_parents,
)
from mao_agent.local.checkpoints.merging import ConflictError, merge_change, read_entry
from mao_agent.local.checkpoints.store import Store
from mao_agent.local.file_commit import copy_metadata


class PlanWriter:
    """A path that changed after planning is merged again, and never overwritten on a conflict."""

    def __init__(self, store: Store, operation_id: str) -> None:
        self._store, self._prefix = store, Tree(store.workspace).prefix
        self._temporary_name = f".mao-{operation_id}.tmp".encode()
        self._conflict_suffix = f".mao-{operation_id}".encode()

    def write_changes(self, writes: Sequence[Change]) -> dict[bytes, bytes]:
        """Return each conflicting path, with the path to which its version was written instead."""
        for parent in {write.path.rpartition(b"/")[0] for write in writes}:
            if self._read_entry(path := os.path.join(parent, self._temporary_name)):
                os.unlink(self._prefix + path)
        for write in writes:
            if is_directory(write.before) and (current := self._read_directory(write.path)):
                os.chmod(self._prefix + write.path, current.mode | stat.S_IRWXU)
        for write in reversed(writes):
            if write.after is None or is_directory(write.before) != is_directory(write.after):
                self._remove_path(write)
        conflicts = {}
        for write in writes:
            try:
                self._write_path(write)
            except ConflictError:
                conflicts[write.path] = self._save_conflicting_version(write)
        for write in reversed(writes):
            entry = write.after if is_directory(write.after) else write.before
            if entry and is_directory(entry) and self._read_directory(write.path):
                os.chmod(self._prefix + write.path, stat.S_IMODE(entry.mode))
        return conflicts

    def _read_entry(self, path: bytes, stored: Entry | None = None) -> Entry | None:
        return read_entry(self._store, Tree(self._store.workspace), path, stored)

    def _read_directory(self, path: bytes) -> Entry | None:
        return entry if is_directory(entry := self._read_entry(path)) else None

    def _remove_path(self, write: Change) -> None:
        current = self._read_entry(write.path, write.before)
        if is_directory(write.before) and is_directory(current):
            try:
                os.rmdir(self._prefix + write.path)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise
        elif current and current == write.before:
            os.unlink(self._prefix + write.path)

    def _write_path(self, write: Change) -> None:
        current = self._read_entry(write.path, write.before)
        if is_directory(current) and not write.has_content:
            return
        if current is None and is_directory(write.before) != is_directory(write.after):
            entry = write.after
        else:
            entry = merge_change(self._store, write, current)
        if entry and entry != current:
            self._create_parents(write.path)
            if is_directory(entry):
                os.mkdir(self._prefix + write.path, stat.S_IRWXU)
            elif not self._replace_file(write.path, current, entry):
                self._write_path(write)

    def _create_parents(self, path: bytes) -> None:
        for parent in reversed(list(iterate_parents(path))):
            if (entry := self._read_entry(parent)) is None:
                os.mkdir(self._prefix + parent)
            elif not is_directory(entry):
                raise ConflictError

    def _replace_file(self, path: bytes, current: Entry | None, entry: Entry) -> bool:
        """Atomically replace `current` with `entry`. Return False if `path` changed meanwhile."""
        target, content = self._prefix + path, self._store.blobs.read_blob(entry)
        temporary = os.path.join(os.path.dirname(target), self._temporary_name)
        try:
            if stat.S_ISLNK(entry.mode):
                os.symlink(content, temporary)
            else:
                with open(
                    os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb"
                ) as file:
                    file.write(content)
                    file.flush()
                    if is_regular_file(current) and sys.platform == "linux":
                        with suppress(OSError):
                            copy_metadata(Path(os.fsdecode(target)), Path(os.fsdecode(temporary)))
                    os.fchmod(file.fileno(), stat.S_IMODE(entry.mode))
                    os.fsync(file.fileno())
            if is_unchanged := self._read_entry(path, current) == current:
                os.replace(temporary, target)
            return is_unchanged
        finally:
            with suppress(FileNotFoundError):
                os.unlink(temporary)

    def _save_conflicting_version(self, write: Change) -> bytes:
        """Return the empty path if there is no content to save."""
        if write.after is None or is_directory(write.after):
            return b""
        parent = next(filter(self._read_directory, iterate_parents(write.path)), b"")
        name = write.path.removeprefix(parent).lstrip(b"/").replace(b"/", b"_")[-200:]
        path = os.path.join(parent, name + self._conflict_suffix)
        if self._read_entry(path) is None:
            self._replace_file(path, None, write.after)
        return path
