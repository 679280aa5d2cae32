"""PostgreSQL and PgBouncer processes on loopback ports."""

import asyncio
import os
import shutil
import socket
import tempfile
from contextlib import suppress
from pathlib import Path

import asyncpg
import psutil

from mao_server.cluster import binaries
from tests.support.api import wait_until
from tests.support.server import fetch_rows

PASSWORD = "secret"
_PGBOUNCER_CONFIG = """
[databases]
* = host=127.0.0.1 port={postgres_port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
pool_mode = session
default_pool_size = 50
server_login_retry = 1
auth_type = scram-sha-256
auth_file = {directory}/users.txt
"""


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def build_url(*services):
    hosts = ",".join(f"127.0.0.1:{service.port}" for service in services)
    return f"postgresql://mao:{PASSWORD}@{hosts}/postgres"


class Service:
    """A process that accepts PostgreSQL connections. Neither program runs as root."""

    def __init__(self):
        self.port = find_free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="mao-deploy-"))
        self._process = None
        self._account_options = {}
        if account := binaries.get_service_account():
            os.chown(self.directory, account.pw_uid, account.pw_gid)
            self._account_options = {"user": account.pw_uid, "group": account.pw_gid}

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.kill()
        shutil.rmtree(self.directory)

    async def fetch_rows(self, sql):
        return await fetch_rows(build_url(self), sql)

    def suspend(self):
        """Stop responding without closing any connection, like a host that has lost power."""
        self._process.suspend()  # first, to prevent new children
        for child in self._process.children():
            with suppress(psutil.NoSuchProcess):
                child.suspend()

    def kill(self):
        if self._process:
            self._process.suspend()
            for process in *self._process.children(), self._process:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self._process.wait()
            self._process = None

    async def _start_process(self, *command):
        log_path = self.directory / "output.log"
        with log_path.open("a") as log_file:
            self._process = psutil.Popen(command, cwd="/", stderr=log_file, **self._account_options)

        async def is_accepting_queries():
            assert self._process.poll() is None, log_path.read_text()
            with suppress(OSError, asyncpg.PostgresError):
                return await self.fetch_rows("SELECT 1")

        await wait_until(is_accepting_queries)


class PgBouncer(Service):
    def __init__(self, postgres):
        super().__init__()
        (self.directory / "users.txt").write_text(f'"mao" "{PASSWORD}"\n')
        values = {"postgres_port": postgres.port, "port": self.port, "directory": self.directory}
        (self.directory / "pgbouncer.ini").write_text(_PGBOUNCER_CONFIG.format(**values))

    async def start(self):
        program = shutil.which("pgbouncer") or shutil.which("/usr/sbin/pgbouncer")
        assert program, "This check needs pgbouncer."
        await self._start_process(program, self.directory / "pgbouncer.ini")


class Postgres(Service):
    def __init__(self):
        super().__init__()
        self._bin_path, self._pgdata = binaries.find_binaries(), self.directory / "data"

    async def start_primary(self):
        await self._create_pgdata("initdb", "-Atrust", "-EUTF8", "--locale=C.UTF-8")
        await self._start_postgres()

    async def start_standby(self, primary):
        """Replace the data with a copy of `primary`, and wait until replication is synchronous."""
        self.kill()
        shutil.rmtree(self._pgdata, ignore_errors=True)
        source = f"host=127.0.0.1 port={primary.port}"
        await self._create_pgdata("pg_basebackup", "-d", source, "-R", "--checkpoint=fast")
        await self._start_postgres()
        await primary.set_synchronous_standbys("*")
        query = "SELECT FROM pg_stat_replication WHERE sync_state = 'sync' AND state = 'streaming'"
        await wait_until(lambda: primary.fetch_rows(query))
        await primary.fetch_rows("COMMENT ON SCHEMA public IS 'a replicated commit'")

    async def promote(self):
        await self.set_synchronous_standbys("")  # otherwise commits wait for the next standby
        assert (await self.fetch_rows("SELECT pg_promote()"))[0][0]

    async def set_synchronous_standbys(self, names):
        await self.fetch_rows(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        await self.fetch_rows("SELECT pg_reload_conf()")

    async def _create_pgdata(self, program, *arguments):
        command = [self._bin_path / program, "-D", self._pgdata, "-Umao", "--no-sync", *arguments]
        result = await asyncio.to_thread(binaries.run_binary, command)
        assert result.returncode == 0, result.stdout

    async def _start_postgres(self):
        # SIGKILL leaks POSIX shared memory, unlike files in the data directory.
        options = "-h127.0.0.1", f"-p{self.port}", "-k", "", "-cdynamic_shared_memory_type=mmap"
        await self._start_process(self._bin_path / "postgres", "-D", self._pgdata, *options)
