"""Finds, installs and runs the PostgreSQL binaries."""

import glob
import os
import pwd
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs

from mao_protocol import conda
from mao_server.db import MIN_POSTGRES_MAJOR
from mao_server.errors import CommandError

_DEFAULT_MAJOR = 18
# Package managers install the server binaries in these directories, outside PATH.
_BIN_DIRECTORY_GLOBS = (
    "/usr/lib/postgresql/*/bin",
    "/usr/pgsql-*/bin",
    "/opt/homebrew/opt/postgresql*/bin",
    "/usr/local/opt/postgresql*/bin",
)


def get_service_account() -> pwd.struct_passwd | None:
    """Return the unprivileged account for PostgreSQL if the effective user is root, else None."""
    if os.geteuid() != 0:
        return None
    with suppress(KeyError):
        return pwd.getpwnam("postgres")
    return pwd.getpwnam("nobody")


def run_binary(command: Sequence[str | Path], **options: Any) -> subprocess.CompletedProcess[str]:
    """Run `command` as the service account, in an environment that contains no secrets."""
    if account := get_service_account():
        options |= {"user": account.pw_uid, "group": account.pw_gid, "extra_groups": []}
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options
    environment = {"PATH": os.defpath, "LC_ALL": "C"}
    return subprocess.run(command, cwd="/", env=environment, text=True, errors="replace", **options)


def find_binaries(major: int | None = None, on_install: Callable[[], object] | None = None) -> Path:
    """Return the bin directory of version `major` (None: any supported), installing if needed."""
    for directory in _iter_bin_directories():
        found_major = _get_supported_major(directory)
        if found_major and major in (None, found_major):
            return directory
    # The service account cannot read root's home directory.
    cache_root = Path("/var/cache") if get_service_account() else platformdirs.user_cache_path()
    prefix = cache_root / f"mao-sessions/postgresql-{major or _DEFAULT_MAJOR}"
    _install_postgres(prefix, major or _DEFAULT_MAJOR, on_install)
    return prefix / "bin"


def _iter_bin_directories() -> Iterator[Path]:
    if initdb := shutil.which("initdb"):
        yield Path(initdb).resolve().parent
    for pattern in _BIN_DIRECTORY_GLOBS:
        yield from map(Path, sorted(glob.glob(pattern), reverse=True))


def _get_supported_major(directory: Path) -> int | None:
    try:
        output = run_binary([directory / "pg_ctl", "-V"]).stdout
    except OSError:
        return None
    version = re.search(r"\(PostgreSQL\) (\d+)", output)
    if version is None or int(version[1]) < MIN_POSTGRES_MAJOR:
        return None
    prefix = directory.resolve().parent
    # Debian puts the share directory at the same relative path under /usr/share.
    debian_share = Path(str(prefix).replace("/lib/", "/share/"))
    share_directories = prefix / "share", *prefix.glob("share/p*sql*"), debian_share
    has_trigrams = any((path / "extension/pg_trgm.control").exists() for path in share_directories)
    return int(version[1]) if has_trigrams else None


def _install_postgres(prefix: Path, major: int, on_install: Callable[[], object] | None) -> None:
    def print_notice() -> None:
        print("Installing PostgreSQL from conda-forge, once…", file=sys.stderr, flush=True)

    try:
        conda.ensure_package(prefix, f"postgresql {major}.*", on_install or print_notice)
    except conda.InstallError as error:
        raise CommandError(
            f"Could not install PostgreSQL {major}: {error}\n"
            "Check the network, install PostgreSQL yourself, or set MAO_DATABASE_URL."
        ) from None


def get_last_lines(output: str, line_count: int = 4) -> str:
    return "\n".join(output.strip().splitlines()[-line_count:])
