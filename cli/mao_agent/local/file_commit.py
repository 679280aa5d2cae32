"""Compare-and-swap of a file's content, safe against other clients and other programs.

Clients exclude each other with `flock`. Other programs take no lock, so the file is compared
immediately before the rename, and the replaced inode is checked for a write that raced with it.
"""

import errno
import fcntl
import os
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from mao_agent.local.calls import ToolCallError
from mao_agent.local.reading import open_regular_file

_LOCK_TIMEOUT_SECONDS = 10.0
_WRITER_TIMEOUT_SECONDS = 0.5


class FileChangedError(ToolCallError):
    def __init__(self, target: Path) -> None:
        super().__init__(f"Nothing was written: {target} changed during this call. Read it again.")


def commit_content(target: Path, before: bytes | None, after: bytes) -> None:
    """Write `after` if `target` contains `before` (None: does not exist), or raise."""
    if os.path.realpath(target) != str(target):
        raise ToolCallError(f"{target} now resolves to another path. Nothing was written.")
    try:
        if before is None:
            _create_file(target, after)
        else:
            _replace_content(target, before, after)
    except FileExistsError, FileNotFoundError:
        raise FileChangedError(target) from None


def _create_file(target: Path, content: bytes) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with _write_temporary_file(target, content, 0o666) as temp_path:
        target.touch(exist_ok=False)
        temp_path.replace(target)


def _replace_content(target: Path, before: bytes, after: bytes) -> None:
    with open_regular_file(target) as file:
        if not _poll_until(lambda: _try_lock(file), _LOCK_TIMEOUT_SECONDS):
            raise ToolCallError(f"Nothing was written: another process holds a lock on {target}.")
        # A rename would detach other hard links, and a process that keeps the file open to write.
        is_shared = os.fstat(file.fileno()).st_nlink > 1 or not _wait_for_writers(file)
        if is_shared or not _try_rename(target, file, before, after):
            _write_in_place(target, file, before, after)
        elif _wait_for_writers(file) and (late_content := _read_all(file)) != before:
            # Another program wrote to the old inode between the comparison and the rename.
            if not late_content.startswith(before):
                _replace_content(target, after, late_content)
                raise FileChangedError(target)
            with target.open("ab") as new_file:
                new_file.write(late_content[len(before) :])


def _try_rename(target: Path, file: BinaryIO, before: bytes, after: bytes) -> bool:
    """Replace `target` atomically. Return False if a new inode cannot take its place."""
    if sys.platform != "linux":  # Python has no API for ACLs and extended attributes elsewhere
        return False
    try:
        # The copy is private until it has the owner and the permissions of `target`.
        with _write_temporary_file(target, after, 0o600) as temp_path:
            copy_metadata(target, temp_path)
            _check_unchanged(target, file, before)
            temp_path.replace(target)
    except OSError as error:
        if isinstance(error, PermissionError) or error.errno in (errno.EBUSY, errno.EINVAL):
            return False
        raise
    return True


def _write_in_place(target: Path, file: BinaryIO, before: bytes, after: bytes) -> None:
    with target.open("r+b") as writer:
        _check_unchanged(target, file, before)
        try:
            # Extend the file first, so that a full disk leaves the old content intact.
            os.lseek(writer.fileno(), len(before), os.SEEK_SET)
            remainder = after[len(before) :]
            while remainder:
                remainder = remainder[os.write(writer.fileno(), remainder) :]
        except OSError:
            os.ftruncate(writer.fileno(), len(before))
            raise
        os.lseek(writer.fileno(), 0, os.SEEK_SET)
        writer.write(after[: len(before)])
        writer.flush()
        if len(after) < len(before):
            writer.truncate()
        os.fsync(writer.fileno())


@contextmanager
def _write_temporary_file(target: Path, content: bytes, mode: int) -> Iterator[Path]:
    temp_path = target.with_name(f".mao-{os.urandom(6).hex()}.tmp")
    try:
        with open(temp_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        yield temp_path
    finally:
        temp_path.unlink(missing_ok=True)


def copy_metadata(source: Path, destination: Path) -> None:
    """Copy the owner, the mode and the extended attributes, which include the ACL."""
    status = source.stat()
    os.chown(destination, status.st_uid, status.st_gid)
    attributes, inherited = _read_attributes(source), _read_attributes(destination)
    for name in inherited.keys() - attributes.keys():
        os.removexattr(destination, name)
    for name, value in attributes.items() - inherited.items():
        os.setxattr(destination, name, value)
    destination.chmod(stat.S_IMODE(status.st_mode))


def _read_attributes(path: Path) -> dict[str, bytes]:
    try:
        return {name: os.getxattr(path, name) for name in os.listxattr(path)}
    except OSError as error:
        if error.errno != errno.ENOTSUP:
            raise
        return {}


def _check_unchanged(target: Path, file: BinaryIO, before: bytes) -> None:
    status = os.fstat(file.fileno())
    if _read_all(file) != before or not os.path.samestat(status, target.lstat()):
        raise FileChangedError(target)


def _read_all(file: BinaryIO) -> bytes:
    return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)


def _try_lock(file: BinaryIO) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError as error:  # any other error: the file system does not support this lock
        return not isinstance(error, BlockingIOError)
    return True


def _wait_for_writers(file: BinaryIO) -> bool:
    """Return False if another process keeps `file` open for writing. Only Linux reports that."""

    def has_no_writer() -> bool:
        with suppress(AttributeError):
            try:
                fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)  # SIGIO would end this process
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
                fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
            except OSError as error:
                return not isinstance(error, BlockingIOError)
        return True

    return _poll_until(has_no_writer, _WRITER_TIMEOUT_SECONDS)


def _poll_until(condition: Callable[[], bool], timeout: float) -> bool:
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(0.001)
    return True
