"""Creates, starts and stops the cluster.

Every PostgreSQL process inherits a lock on the PGDATA directory. Liveness is read from that lock,
not from the pid file, so it stays correct after a kill, a reboot or pid reuse.
"""

import fcntl
import hashlib
import os
import shutil
import signal
import socket
import stat
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from urllib.parse import quote

from mao_protocol.discovery import hold_file_lock, is_locked
from mao_server.cluster import binaries
from mao_server.cluster.binaries import find_binaries, get_last_lines, run_binary
from mao_server.errors import CommandError

_SOCKET_NAME = ".s.PGSQL.5432"
_SSL_REQUEST = bytes.fromhex("0000000804d2162f")
_MAX_SOCKET_DIRECTORY_BYTES = 88  # macOS limits a socket path to 103 bytes
_TIMEOUT = 120  # seconds; crash recovery can be slow
_LOCALE = "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8"  # "C" has no Chinese trigrams
# PostgreSQL requires these even when they are empty, and some copy tools omit empty directories.
_REQUIRED_DIRECTORIES = (
    *("pg_commit_ts", "pg_dynshmem", "pg_logical", "pg_logical/mappings", "pg_logical/snapshots"),
    *("pg_notify", "pg_replslot", "pg_serial", "pg_snapshots", "pg_stat", "pg_stat_tmp"),
    *("pg_subtrans", "pg_tblspc", "pg_twophase", "pg_wal/archive_status", "pg_wal/summaries"),
    "pg_multixact/members",
)
_SETTINGS = """
listen_addresses = ''
port = 5432
unix_socket_directories = '.'
max_connections = 200
jit = off
log_checkpoints = off
log_min_error_statement = panic
"""
# The lock tables grow with max_connections; 64 serve the personal server and 4 more workers.
PERSONAL_OPTIONS = "-c max_connections=64 -c max_logical_replication_workers=0 -c wal_buffers=1MB"


def ensure_cluster(
    directory: Path, on_install: Callable[[], object] | None = None, options: str = ""
) -> str:
    """Start the cluster with `postgres` `options` unless it is running. Return its URL."""
    directory = directory.resolve()
    pgdata = directory / "postgres"
    directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    with hold_file_lock(directory / "postgres.lock"):
        if not pgdata.exists():
            _create_cluster(pgdata, find_binaries(on_install=on_install))
        _wait_until_ready(pgdata, on_install, options)
        return f"postgresql://mao@/mao?host={quote(str(_get_socket_directory(pgdata)))}&port=5432"


def is_running(directory: Path) -> bool:
    return _is_alive(directory.resolve() / "postgres")


def stop_cluster(directory: Path, timeout: float = _TIMEOUT) -> bool:
    """Stop the cluster in `directory` within `timeout` seconds. Return True if it was running."""
    pgdata = directory.resolve() / "postgres"
    if not pgdata.exists():
        return False
    polls = _poll_until_timeout(partial(_describe_failed_stop, pgdata), timeout)
    lock_path = pgdata.with_suffix(".lock")
    while is_locked(lock_path):  # its holder may be waiting for a frozen cluster
        next(polls)
    with hold_file_lock(lock_path):
        was_running = _is_alive(pgdata)
        for _ in polls:
            pid_fields = _read_pid_file(pgdata) if _is_responding(pgdata) else []
            if pid_fields and pid_fields[-1] != "stopping":
                with suppress(ProcessLookupError):
                    os.kill(int(pid_fields[0]), signal.SIGINT)
            elif not _is_alive(pgdata):
                break
        if (link := _get_socket_directory(pgdata)) != pgdata:
            link.unlink()
    return was_running


def _describe_failed_stop(pgdata: Path) -> str:
    if not (pid_fields := _read_pid_file(pgdata)):
        return f"PostgreSQL in {pgdata} is starting, or left a process behind. Try again."
    pid = pid_fields[0]
    return (
        f"PostgreSQL (pid {pid}) in {pgdata} has not stopped. If it is suspended, resume it with "
        f"`kill -CONT {pid}; pkill -CONT -P {pid}`; otherwise end it with `kill -KILL {pid}`, "
        "which loses no committed data. Then run `mao-server stop` again."
    )


def _create_cluster(pgdata: Path, bin_path: Path) -> None:
    """Initialize a staging directory and rename it to `pgdata`, so that creation is atomic."""
    staging = pgdata.with_suffix(".new")
    with suppress(FileNotFoundError), _lock_pgdata(staging):  # waits for an orphaned initdb
        shutil.rmtree(staging)
    staging.mkdir(mode=0o700)
    if account := binaries.get_service_account():
        os.chown(staging, account.pw_uid, account.pw_gid)
    with _lock_pgdata(staging) as (path, descriptor):
        initdb = ["initdb", "-D", path, "-Umao", "-Atrust", "-EUTF8", f"--locale={_LOCALE}"]
        single_user = ["postgres", "--single", "-D", path, "-cexit_on_error=on", "postgres"]
        for (name, *arguments), script in (initdb, ""), (single_user, "CREATE DATABASE mao"):
            result = run_binary([bin_path / name, *arguments], input=script, pass_fds=[descriptor])
            if result.returncode != 0:
                raise CommandError(
                    f"Could not create a database in {pgdata}:\n{get_last_lines(result.stdout)}\n"
                    "Choose another MAO_DATA_DIR, or set MAO_DATABASE_URL."
                )
    with (staging / "postgresql.conf").open("a") as config_file:
        config_file.write(_SETTINGS)
        config_file.flush()
        os.fsync(config_file)
    staging.rename(pgdata)


def _wait_until_ready(pgdata: Path, on_install: Callable[[], object] | None, options: str) -> None:
    log_path, was_started = pgdata.with_suffix(".log"), False
    timeout_message = f"PostgreSQL was not ready within {_TIMEOUT} s; see {log_path}."
    for _ in _poll_until_timeout(lambda: timeout_message, _TIMEOUT):
        if _read_pid_file(pgdata)[-1:] == ["ready"] and _is_responding(pgdata):
            return
        if _is_alive(pgdata):
            continue
        if was_started:
            cause = get_last_lines(log_path.read_text(errors="replace"))
            raise CommandError(f"PostgreSQL did not start:\n{cause}\nIts log is {log_path}.")
        major = int((pgdata / "PG_VERSION").read_text())
        _start_postgres(pgdata, log_path, find_binaries(major, on_install), options)
        was_started = True


def _restore_metadata(pgdata: Path) -> None:
    """Restore the mode, the owner and the empty directories that a copy of `pgdata` lost."""
    pgdata.chmod(0o700)
    paths = [pgdata / name for name in _REQUIRED_DIRECTORIES]
    for path in paths:
        path.mkdir(mode=0o700, exist_ok=True)
    if account := binaries.get_service_account():
        if pgdata.stat().st_uid != account.pw_uid:
            paths = [*pgdata.rglob("*"), pgdata.resolve()]
        for path in paths:
            os.lchown(path, account.pw_uid, account.pw_gid)


def _start_postgres(pgdata: Path, log_path: Path, bin_path: Path, options: str) -> None:
    _restore_metadata(pgdata)
    for stale_name in "postmaster.pid", f"{_SOCKET_NAME}.lock":
        (pgdata / stale_name).unlink(missing_ok=True)
    log_path.touch(mode=0o600)
    with _lock_pgdata(pgdata) as (path, descriptor), log_path.open("a") as output:
        command = [str(bin_path / "pg_ctl"), "start", "--no-wait", "--silent", "-D", path]
        command += ["--options", options] if options else []
        run_binary(command, input="", stdout=output, pass_fds=[descriptor], start_new_session=True)


@contextmanager
def _lock_pgdata(pgdata: Path) -> Iterator[tuple[str, int]]:
    """Lock `pgdata`. Yield the path for PostgreSQL to use and the descriptor for it to inherit.

    Under root, the path is in /proc/self/fd, so parent directories need no wider permissions.
    """
    descriptor = os.open(pgdata, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        use_procfs = binaries.get_service_account() and sys.platform == "linux"
        yield f"/proc/self/fd/{descriptor}" if use_procfs else str(pgdata), descriptor
    finally:
        os.close(descriptor)


def _read_pid_file(pgdata: Path) -> list[str]:
    """Return the pid file's fields: the pid first, the state (such as "ready") last."""
    with suppress(FileNotFoundError):
        return (pgdata / "postmaster.pid").read_text(errors="replace").split()
    return []


def _is_alive(pgdata: Path) -> bool:
    return is_locked(pgdata) or _is_responding(pgdata)  # a manual start holds no lock


def _is_responding(pgdata: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe, suppress(OSError):
        probe.settimeout(1)
        probe.connect(str(_get_socket_directory(pgdata) / _SOCKET_NAME))
        probe.sendall(_SSL_REQUEST)  # a terminating server still accepts connections
        return bool(probe.recv(1))
    return False


def _get_socket_directory(pgdata: Path) -> Path:
    """Return `pgdata`, or a short symlink to it if it is invalid in a socket address or URL."""
    name = os.fsencode(pgdata)
    if len(name) <= _MAX_SOCKET_DIRECTORY_BYTES and name.isascii() and b"," not in name:
        return pgdata
    link_root = Path(f"/tmp/mao-sessions-{os.geteuid()}")
    link_root.mkdir(mode=0o700, exist_ok=True)
    status = link_root.lstat()
    if status.st_uid != os.geteuid() or not stat.S_ISDIR(status.st_mode) or status.st_mode & 0o022:
        raise CommandError(f"{link_root} is not private. Remove it, or set a shorter MAO_DATA_DIR.")
    link = link_root / hashlib.sha256(name).hexdigest()[:16]
    with suppress(FileExistsError):
        link.symlink_to(pgdata)
    return link


def _poll_until_timeout(describe_error: Callable[[], str], timeout: float) -> Iterator[None]:
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        yield
        time.sleep(0.01)
    raise CommandError(describe_error())
