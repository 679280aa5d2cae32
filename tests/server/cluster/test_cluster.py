import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import pytest

from mao_server import cluster
from mao_server.cluster import binaries
from mao_server.errors import CommandError
from tests.support.server import fetch_rows


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    """A path too long for a socket, with shell and URL metacharacters, under a 0700 parent."""
    parent = tmp_path_factory.mktemp("closed")
    parent.chmod(0o700)
    data_directory = parent / ("会话 a,b&c%20" + "x" * 100)
    yield data_directory
    cluster.stop_cluster(data_directory)


async def fetch_value(url, run_sql):
    return (await fetch_rows(url, run_sql))[0][0]


def get_postmaster(data_directory):
    return psutil.Process(int((data_directory / "postgres/postmaster.pid").read_text().split()[0]))


async def test_concurrent_starts_create_one_cluster_after_interrupted_creation(data_directory):
    (data_directory / "postgres.new").mkdir(parents=True, exist_ok=True)
    (data_directory / "postgres.new/PG_VERSION").write_text("half")
    script = (
        "import pathlib, sys; from mao_server import cluster;"
        f" print(cluster.{cluster.ensure_cluster.__name__}(pathlib.Path(sys.argv[1])))"
    )
    command = [sys.executable, "-c", script, data_directory]
    with ThreadPoolExecutor() as pool:
        [url] = set(pool.map(lambda _: subprocess.check_output(command, text=True), range(3)))
    assert await fetch_value(url.strip(), "SELECT current_database()") == "mao"
    assert (data_directory / "postgres.log").read_text().count("ready to accept connections") == 1


async def test_cluster_is_private_and_indexes_chinese(data_directory):
    url = cluster.ensure_cluster(data_directory)
    await fetch_rows(url, "CREATE EXTENSION IF NOT EXISTS pg_trgm")
    assert await fetch_value(url, "SELECT show_trgm('登录问题')")
    assert await fetch_value(url, "SHOW listen_addresses") == ""
    assert (data_directory / "postgres").stat().st_mode & 0o777 == 0o700
    assert data_directory.parent.stat().st_mode & 0o777 == 0o700


async def test_restart_after_sigkill_preserves_data(data_directory):
    url = cluster.ensure_cluster(data_directory)
    await fetch_rows(url, "CREATE TABLE kept AS SELECT 7 AS value")
    get_postmaster(data_directory).send_signal(signal.SIGKILL)
    assert cluster.ensure_cluster(data_directory) == url
    assert await fetch_value(url, "SELECT value FROM kept") == 7


async def test_reused_pid_in_stale_pid_file_is_not_signaled(data_directory):
    cluster.ensure_cluster(data_directory)
    pid_file = data_directory / "postgres/postmaster.pid"
    _, other_lines = pid_file.read_text().split("\n", 1)
    assert cluster.stop_cluster(data_directory)
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE) as unrelated_process:
        pid_file.write_text(f"{unrelated_process.pid}\n{other_lines}")
        assert not cluster.stop_cluster(data_directory)
        assert await fetch_value(cluster.ensure_cluster(data_directory), "SELECT 1") == 1
        assert unrelated_process.poll() is None


async def test_copy_without_modes_owner_and_empty_directories_starts(data_directory, tmp_path):
    await fetch_rows(cluster.ensure_cluster(data_directory), "CREATE TABLE copied AS SELECT 8")
    cluster.stop_cluster(data_directory)
    for path in filter(Path.is_file, data_directory.rglob("*")):
        target = tmp_path / path.relative_to(data_directory)
        target.parent.mkdir(parents=True, exist_ok=True)
        path.copy(target)
    (tmp_path / "postgres").chmod(0o755)
    try:
        url = cluster.ensure_cluster(tmp_path)
        await fetch_rows(url, "CHECKPOINT")
        assert await fetch_value(url, "TABLE copied") == 8
    finally:
        cluster.stop_cluster(tmp_path)


def test_start_failure_includes_log_excerpt(data_directory):
    cluster.ensure_cluster(data_directory)
    cluster.stop_cluster(data_directory)
    config_path = data_directory / "postgres/postgresql.auto.conf"
    config_path.write_text("max_connections = banana\n")
    try:
        with pytest.raises(CommandError, match="banana"):
            cluster.ensure_cluster(data_directory)
    finally:
        config_path.write_text("")


@pytest.mark.parametrize(
    ("version", "extension", "is_accepted"),
    [("15.2", "pg_trgm", True), ("14.9", "pg_trgm", False), ("17.1", "plpgsql", False)],
)
def test_binaries_on_path_require_version_15_and_pg_trgm(
    monkeypatch, version, extension, is_accepted
):
    with TemporaryDirectory(dir="/tmp") as name:  # the service account cannot read tmp_path
        prefix = Path(name).resolve()
        for file in "bin/initdb", "bin/pg_ctl", f"share/extension/{extension}.control":
            (prefix / file).parent.mkdir(parents=True, exist_ok=True)
            (prefix / file).write_text(f"#!/bin/sh\necho 'pg_ctl (PostgreSQL) {version}'\n")
        for path in prefix, *prefix.rglob("*"):
            path.chmod(0o755)
        monkeypatch.setenv("PATH", f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}")
        assert (binaries.find_binaries() == prefix / "bin") == is_accepted
