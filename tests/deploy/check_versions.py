"""Restores a PostgreSQL 18 backup into 15. A missing version is installed from conda-forge."""

import os

import pytest

from mao_server import cluster
from mao_server.cluster import binaries
from tests.support.admin import run_successful_command
from tests.support.backups import dump_tables, import_sample_session
from tests.support.server import fetch_rows


@pytest.fixture
async def database_urls(tmp_path, monkeypatch):
    try:
        urls = {}
        for major in 18, 15:
            monkeypatch.setenv("PATH", str(binaries.find_binaries(major)), prepend=os.pathsep)
            urls[major] = cluster.ensure_cluster(tmp_path / str(major))
            assert (await fetch_rows(urls[major], "SHOW server_version"))[0][0].startswith(
                f"{major}."
            )
        yield urls
    finally:
        for major in 18, 15:
            cluster.stop_cluster(tmp_path / str(major))


async def test_backup_from_postgres_18_restores_into_15(
    database_urls, start_server, user_factory, tmp_path
):
    await import_sample_session(user_factory(start_server(database_urls[18])))
    run_successful_command(database_urls[18], "backup", tmp_path / "mao.zip")
    assert "Restored 2 sessions" in run_successful_command(
        database_urls[15], "restore", tmp_path / "mao.zip"
    )
    assert await dump_tables(database_urls[15]) == await dump_tables(database_urls[18])
