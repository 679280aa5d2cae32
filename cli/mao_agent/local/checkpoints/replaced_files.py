"""Plain copies of the files that a rewind replaces after a command changed them.

A command's changes may be the only copy of something: a file that it moved into the workspace,
or an edit that the user made while it ran.
"""

import os
import shutil
import stat
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from mao_agent.local.checkpoints.entries import Change
from mao_agent.local.checkpoints.store import Store
from mao_protocol.discovery import get_data_directory


def _get_copies_directory() -> Path:
    return get_data_directory() / "replaced"


def save_replaced_files(store: Store, writes: Sequence[Change], operation_id: str) -> Path:
    """Copy each `before`, a regular file, into the returned directory."""
    _get_copies_directory().mkdir(mode=0o700, exist_ok=True)
    directory = _get_copies_directory() / operation_id
    for write in writes:
        assert write.before
        path = directory / os.fsdecode(write.path)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(store.blobs.read_blob(write.before))
        path.chmod(write.before.mode & 0o777 | stat.S_IRUSR | stat.S_IWUSR)
    return directory


def remove_expired_copies(created_before: float) -> None:
    for directory in _get_copies_directory().glob("*/"):
        with suppress(OSError):  # another process is removing it
            if directory.stat().st_mtime < created_before:
                shutil.rmtree(directory)
