"""The client's directories, and atomic writes of files with mode 0600."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.directories import get_user_directory


def get_state_directory() -> Path:
    return get_user_directory("XDG_STATE_HOME", "~/.local/state")


def get_config_directory() -> Path:
    return get_user_directory("XDG_CONFIG_HOME", "~/.config")


def is_within(path: str | Path, root: Path) -> bool:
    return os.path.isabs(path) and Path(os.path.realpath(path)).is_relative_to(root)


@contextmanager
def translate_write_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message = _("Cannot write {path}: {cause}.", path=path, cause=error.strerror)
        raise CliError(message) from None


def write_private_file(path: Path, data: bytes) -> None:
    with translate_write_errors(path):
        if path.exists() and not path.is_file():  # do not replace a pipe or a device
            path.write_bytes(data)
            return
        target = path.resolve()
        temporary_path = target.with_name(f".mao-{os.urandom(8).hex()}.tmp")
        try:
            temporary_path.touch(0o600)
            temporary_path.write_bytes(data)
            temporary_path.replace(target)
        finally:
            temporary_path.unlink(missing_ok=True)
