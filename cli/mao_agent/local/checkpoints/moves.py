"""Detects files that a command moved in from an ignored path or from outside the workspace.

No checkpoint holds their source, so a rewind that deleted them would delete the only copy.
"""

import os
import struct
import sys
from collections.abc import Sequence
from pathlib import Path
lazy import ctypes

from mao_agent.local.checkpoints.entries import Change, Tree, create_excluded_entry

_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("=I76xqI164x")  # `stx_mask` and `stx_btime` of `struct statx`


def exclude_moved_files(
    workspace: Path, changes: Sequence[Change], started_at_ns: int
) -> list[Change]:
    """Mark as excluded each added file whose inode is older than the command."""
    tree = Tree(workspace)
    source_ids = {change.before.object_id for change in changes if change.before}

    def mark_change(change: Change) -> Change:
        path, after = change.path, change.after
        if change.before or not (after and after.object_id) or after.object_id in source_ids:
            return change
        status = tree.read_status(path)
        if not status or status.st_nlink > 1 or status.st_mtime_ns >= started_at_ns:
            return change
        # `cp -p` and `tar` also produce an old modification time, but a new inode.
        if 0 < _read_birth_time_ns(tree.prefix + path) < started_at_ns:
            return Change(path, create_excluded_entry(status), after)
        return change

    return list(map(mark_change, changes))


def _read_birth_time_ns(path: bytes) -> int:
    """Return 0 if the file system does not record it."""
    if sys.platform == "darwin":
        return int(os.lstat(path).st_birthtime * 10**9)
    # `os.statx` is missing from Python builds that target an old glibc
    buffer = ctypes.create_string_buffer(_STATX.size)
    if statx := getattr(ctypes.CDLL(None), "statx", None):
        statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, buffer)
    mask, seconds, nanoseconds = _STATX.unpack(buffer.raw)
    return seconds * 10**9 + nanoseconds if mask & _STATX_BTIME else 0
