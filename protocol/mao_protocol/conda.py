"""Installs a program from conda-forge. As a script, it takes the arguments PREFIX and SPEC."""

import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
lazy import asyncio
lazy from tempfile import TemporaryDirectory

lazy import rattler

from mao_protocol.discovery import hold_file_lock


class InstallError(Exception):
    pass


def ensure_package(prefix: Path, spec: str, on_install: Callable[[], object] | None = None) -> None:
    """Install `spec` in `prefix`, unless that was done before."""
    with suppress(FileExistsError):
        prefix.parent.mkdir(parents=True)
        prefix.parent.chmod(0o755)  # a service account needs access, regardless of the umask
    marker_file = prefix / ".complete"
    with hold_file_lock(prefix.with_suffix(".lock")) as lock_descriptor:
        if marker_file.exists():
            return
        shutil.rmtree(prefix, ignore_errors=True)
        if on_install:
            on_install()
        # Use a subprocess: the download needs its own umask and event loop.
        command = [sys.executable, "-Pm", __name__, str(prefix), spec]
        result = subprocess.run(
            command, umask=0o022, pass_fds=[lock_descriptor], capture_output=True, text=True
        )
        if result.returncode != 0:
            raise InstallError(result.stderr.strip().rpartition("\n")[2])
        marker_file.touch()


async def _download_package(prefix: Path, spec: str) -> None:
    with TemporaryDirectory(dir=prefix.parent) as cache_path:
        records = await rattler.solve(
            ["conda-forge"],
            [spec],
            gateway=rattler.Gateway(cache_dir=Path(cache_path, "index")),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, Path(cache_path, "packages"), show_progress=False)


if __name__ == "__main__":
    asyncio.run(_download_package(Path(sys.argv[1]), sys.argv[2]))
    os._exit(0)  # rattler's threads can crash an interpreter that is shutting down
