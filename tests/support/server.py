"""A real `mao-server serve` process, and the databases that it runs on.

The lazy imports are here because pytest resolves every attribute of a plugin or conftest module.
"""

import asyncio
import os
import subprocess
import sys
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

lazy import asyncpg

lazy from mao_server import cluster
lazy from mao_server.accounts import users
lazy from mao_server.catalog.actions import save_model
lazy from mao_server.catalog.tables import Model
lazy from mao_server.db.engine import open_pools
lazy from mao_server.db.migrate import apply_migrations
lazy from tests.support.api import User


def run_sync(coroutine):
    """Run `coroutine` in a separate thread, so that the caller may be inside an event loop."""
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(asyncio.run, coroutine).result()


async def fetch_rows(database_url, sql, *args):
    connection = await asyncpg.connect(database_url)
    try:
        return await connection.fetch(sql, *args)
    finally:
        await connection.close()


@contextmanager
def run_cluster(directory):
    try:
        yield cluster.ensure_cluster(directory)
    finally:
        cluster.stop_cluster(directory)


def create_database(cluster_url, template="template0"):
    name = f"test_{uuid.uuid4().hex}"
    run_sync(fetch_rows(cluster_url, f"CREATE DATABASE {name} TEMPLATE {template}"))
    return cluster_url.replace("/mao?", f"/{name}?", 1)


def prepare_database(database_url, model_url):
    """Migrate, and make the scripted model the default."""

    async def migrate_and_add_model():
        async with open_pools(database_url):
            await apply_migrations()
            await save_model(
                Model(
                    name="scripted",
                    vendor_id="scripted",
                    base_url=model_url,
                    context_window=128_000,
                    supports_vision=True,
                    is_default=True,
                )
            )

    run_sync(migrate_and_add_model())


class Server:
    def __init__(self, database_url, log_path, *args, env=None, program=None):
        self.database_url = database_url
        self.log_path = log_path
        inherited_env = {n: os.environ[n] for n in ("PATH", "MAO_E2E_ROOT") if n in os.environ}
        command = [program] if program else [sys.executable, "-m", "mao_server"]
        with log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                [*command, "serve", "--port", "0", *map(str, args)],
                env={**inherited_env, "MAO_DATABASE_URL": database_url, **(env or {})},
                stdout=subprocess.PIPE,
                stderr=log_file,
                text=True,
            )
        self.pid = self.process.pid
        self.url = self.process.stdout.readline().strip()
        assert self.url, log_path.read_text()

    def create_user(self):
        name = f"user-{uuid.uuid4().hex[:12]}"

        async def insert_user():
            async with open_pools(self.database_url):
                await users.add_user(name, None)
                token = await users.issue_permanent_token(name)
            [row] = await fetch_rows(
                self.database_url, "SELECT id FROM account WHERE username = $1", name
            )
            return User(self.url, token, row["id"], name)

        return run_sync(insert_user())

    def kill(self):
        self.process.kill()
        self.process.wait()
        self.process.stdout.close()

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)
