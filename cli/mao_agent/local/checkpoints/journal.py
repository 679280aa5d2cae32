"""Operations that the server may have recorded, but whose files are not all written yet.

Each is a file that its process keeps locked, so an unlocked one needs recovery.
"""

import fcntl
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import msgspec

from mao_agent.local.checkpoints.planning import Plan
from mao_agent.local.checkpoints.store import get_checkpoints_directory


class JournalEntry(msgspec.Struct):
    id: str
    owner: str
    request: str
    plan: Plan

    @property
    def path(self) -> Path:
        return get_checkpoints_directory() / "journal" / f"{self.id}.entry"

    @property
    def server_identity(self) -> str:
        return self.owner.rpartition("#")[0]


def write_journal_entry(entry: JournalEntry) -> BinaryIO:
    """Return the locked file. The caller holds the lock of the store."""
    entry.path.parent.mkdir(exist_ok=True)
    file = entry.path.with_suffix(".new").open("xb")
    try:
        fcntl.flock(file, fcntl.LOCK_EX)
        file.write(msgspec.msgpack.encode(entry))
        file.flush()
        os.fsync(file.fileno())
        os.replace(file.name, entry.path)
    except BaseException:
        file.close()
        raise
    return file


def read_journal() -> Iterator[JournalEntry]:
    for path in get_checkpoints_directory().glob("journal/*.entry"):
        with suppress(FileNotFoundError):
            yield msgspec.msgpack.decode(path.read_bytes(), type=JournalEntry)


def lock_journal_entry(entry: JournalEntry) -> BinaryIO | None:
    """Return None if another process holds `entry`, or has finished it."""
    with suppress(FileNotFoundError):
        file = entry.path.open("rb")
        with suppress(BlockingIOError):
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if entry.path.exists():
                return file
        file.close()
    return None
