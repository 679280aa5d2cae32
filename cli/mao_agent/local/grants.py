"""Commands that the user has allowed permanently, stored outside the workspace.

Each grant has its own file, named by its id, so concurrent clients need no lock.
"""

import hashlib
from contextlib import suppress
from pathlib import Path

import msgspec

from mao_agent.config.paths import get_config_directory, translate_write_errors, write_private_file
from mao_protocol.wire import encode_json


class Grant(msgspec.Struct, frozen=True, order=True):
    workspace: str
    directory: str  # the working directory of `command`
    command: str

    @property
    def id(self) -> str:
        return hashlib.sha256(encode_json(self)).hexdigest()[:12]


def is_granted(grant: Grant) -> bool:
    return _read_grant(_get_path(grant)) == grant


def save_grant(grant: Grant) -> None:
    path = _get_path(grant)
    with translate_write_errors(path):
        path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.parent.mkdir(mode=0o700, exist_ok=True)
    write_private_file(path, encode_json(grant))


def remove_grant(grant: Grant) -> None:
    with translate_write_errors(path := _get_path(grant)):
        path.unlink(missing_ok=True)


def list_grants() -> list[Grant]:
    paths = _get_store_directory().glob("*.json")
    return sorted(
        grant for path in paths if (grant := _read_grant(path)) and path == _get_path(grant)
    )


def _get_store_directory() -> Path:
    return get_config_directory() / "grants"


def _get_path(grant: Grant) -> Path:
    return _get_store_directory() / f"{grant.id}.json"


def _read_grant(path: Path) -> Grant | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode(path.read_bytes(), type=Grant)
    return None
