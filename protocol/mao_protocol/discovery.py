"""The files and file locks through which a client discovers the personal server."""

import fcntl
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from mao_protocol.directories import get_user_directory
from mao_protocol.providers import ProviderName
from mao_protocol.wire import WireStruct, decode_json

VERSION = 0, 2, 0  # as in pyproject.toml; reading the package metadata would slow every command
MODELS_PATH = "/api/personal/models"
StartupStep = Literal["start", "install", "seed"]


class ServerAddress(WireStruct):
    """Content of the address file. The server holds `port` while it holds that file's lock."""

    port: int
    token: str
    version: tuple[int, ...] = 0, 1, 0  # that version did not write this field

    @property
    def is_outdated(self) -> bool:
        return self.version < VERSION


class StartupProgress(WireStruct):
    step: StartupStep = "start"
    error: str | None = None


class PersonalModelConfig(WireStruct):
    name: str
    provider: ProviderName
    base_url: str
    model: str
    api_key: str | None = None
    api_key_env: str | None = None  # the client's variable for `api_key`, even if it is unset
    context_window: Annotated[int, Meta(ge=1, le=10**9)] | None = None
    reasoning_effort: str | None = None


class ModelHandover(WireStruct):
    """The body of a PUT to `MODELS_PATH`. The response has the ids of `models`, in order."""

    process_id: str  # as in the `auth` frame; selects the keys for this client's runs
    models: Annotated[list[PersonalModelConfig], Meta(min_length=1)]  # the default first


class ServerFiles:
    """File paths of one personal server. The demo and each `database_url` have their own."""

    def __init__(self, data_directory: Path, is_demo: bool, database_url: str | None) -> None:
        self.directory = data_directory / "demo" if is_demo else data_directory
        database_url = None if is_demo else database_url
        suffix = f"-{zlib.crc32(os.fsencode(database_url)):08x}" if database_url else ""
        self.address_file = self.directory / f"server{suffix}.json"
        self.pid_file = self.address_file.with_suffix(".pid")  # locked for the server's lifetime
        self.progress_file = self.address_file.with_suffix(".progress")
        self.log_file = self.address_file.with_suffix(".log")

    def read_address(self) -> ServerAddress | None:
        """Return the address of the running server, if there is one."""
        content = read_locked_file(self.address_file)
        return decode_json(content, ServerAddress) if content else None


def get_data_directory() -> Path:
    if configured_path := os.environ.get("MAO_DATA_DIR"):
        return Path(configured_path).expanduser().resolve()
    if os.geteuid() == 0:
        return Path("/var/lib/mao-sessions")
    return get_user_directory("XDG_DATA_HOME", "~/.local/share").resolve()


@contextmanager
def hold_file_lock(path: Path) -> Iterator[int]:
    """Block until `path` is locked exclusively. The OS releases the lock if its holder dies."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield descriptor
    finally:
        os.close(descriptor)


def is_locked(path: Path) -> bool:
    return read_locked_file(path) is not None


def read_locked_file(path: Path) -> bytes | None:
    """Return the content of `path` (b"" for a directory), or None if it is not locked."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return None
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        if path.is_dir():
            return b""
        if os.fstat(descriptor).st_uid != os.geteuid():
            raise PermissionError(f"{path.name} belongs to another user") from None
        return os.read(descriptor, 4096)
    finally:
        os.close(descriptor)
    return None
