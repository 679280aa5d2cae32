"""The recorded state of a path. A path is bytes, relative to the workspace."""

import os
import stat
from collections.abc import Iterator
from pathlib import Path

import msgspec

from mao_agent.output.sanitize import escape_controls
from mao_protocol.limits import MIB

MAX_FILE_BYTES = 10 * MIB


class Entry(msgspec.Struct, frozen=True, array_like=True, gc=False):
    mode: int  # `st_mode`: the file type and all permission bits
    object_id: str = ""  # the blob of a file or symlink
    size: int = 0  # of the blob
    changed_at: int = 0  # `st_ctime_ns` of an excluded path, whose content is not stored

    @property
    def is_excluded(self) -> bool:
        return self.changed_at != 0


class Change(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """None means that `path` does not exist."""

    path: bytes
    before: Entry | None
    after: Entry | None
    is_from_command: bool = False  # only set in a round's steps

    @property
    def is_excluded(self) -> bool:
        return any(entry and entry.is_excluded for entry in (self.before, self.after))

    @property
    def has_content(self) -> bool:
        """False if `path` is only ever a directory."""
        return any(entry and not is_directory(entry) for entry in (self.before, self.after))

    @property
    def label(self) -> str:
        return format_path(self.path) + ("" if self.has_content else "/")

    def swap_sides(self) -> Change:
        return Change(self.path, self.after, self.before)


def is_directory(entry: Entry | None) -> bool:
    return entry is not None and stat.S_ISDIR(entry.mode)


def is_regular_file(entry: Entry | None) -> bool:
    return entry is not None and stat.S_ISREG(entry.mode)


def format_path(path: bytes) -> str:
    text = path.decode(errors="backslashreplace")
    return escape_controls(text).replace("\n", r"\n").replace("\t", r"\t")


def iterate_parents(path: bytes) -> Iterator[bytes]:
    while path := path.rpartition(b"/")[0]:
        yield path


class Tree:
    """Reads a workspace without following any symlink. It caches which parents are directories."""

    def __init__(self, workspace: Path) -> None:
        self.prefix = os.path.join(os.fsencode(workspace), b"")
        self._is_directory = {b"": True}

    def read_status(self, path: bytes) -> os.stat_result | None:
        parent = path.rpartition(b"/")[0]
        if parent not in self._is_directory:
            self.read_status(parent)
        try:
            status = os.lstat(self.prefix + path) if self._is_directory[parent] else None
        except FileNotFoundError, NotADirectoryError:
            status = None
        self._is_directory[path] = status is not None and stat.S_ISDIR(status.st_mode)
        return status

    def read_content(self, path: bytes, status: os.stat_result) -> bytes | None:
        """Return a file's bytes or a symlink's target. None if it cannot be stored."""
        try:
            if stat.S_ISLNK(status.st_mode):
                return os.readlink(self.prefix + path)
            if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
                return None
            descriptor = os.open(self.prefix + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            with open(descriptor, "rb", buffering=0) as file:
                return file.readall()
        except OSError:
            return None


def create_excluded_entry(status: os.stat_result) -> Entry:
    return Entry(status.st_mode, changed_at=status.st_ctime_ns or 1)
