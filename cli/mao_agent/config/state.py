"""Persistent state: logins, last sessions, the selected server and the device id.

Each value has its own file, replaced atomically, so concurrent clients lose no updates.
"""

import hashlib
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from mao_agent.config.paths import get_state_directory, translate_write_errors, write_private_file
lazy from mao_protocol import discovery


def ensure_state_directory() -> Path:
    directory = get_state_directory()
    with translate_write_errors(directory):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    return directory


class StateFile:
    """One persistent value, scoped to the machine or to `server_identity`."""

    def __init__(self, name: str, server_identity: str | None = None) -> None:
        if server_identity:
            name += "-" + hashlib.sha256(server_identity.encode()).hexdigest()[:16]
        self._path = get_state_directory() / name

    def read_value(self) -> str | None:
        try:
            return self._path.read_text("utf-8", "replace").strip() or None
        except OSError:
            return None

    def write_value(self, value: str) -> None:
        write_private_file(ensure_state_directory() / self._path.name, value.encode())

    def remove_file(self) -> None:
        with translate_write_errors(self._path):
            self._path.unlink(missing_ok=True)

    @contextmanager
    def hold_lock(self) -> Iterator[None]:
        """Hold an exclusive file lock for a read-modify-write operation."""
        path = ensure_state_directory() / f".{self._path.name}.lock"
        with ExitStack() as stack:
            with translate_write_errors(path):
                stack.enter_context(discovery.hold_file_lock(path))
            yield


def get_url_file() -> StateFile:
    """Return the file that holds the URL of the last `login`."""
    return StateFile("server")


def get_device_id() -> str:
    device_file = StateFile("device")
    if identifier := device_file.read_value():
        return identifier
    with device_file.hold_lock():
        if not (identifier := device_file.read_value()):
            device_file.write_value(identifier := os.urandom(16).hex())
    return identifier
