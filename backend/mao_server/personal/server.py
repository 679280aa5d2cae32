"""The personal server's lifecycle: one user, a new token per start, and exit when idle."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import msgspec
from litestar import Litestar

from mao_protocol.discovery import VERSION, ServerAddress, ServerFiles
from mao_protocol.objects import DEFAULT_CONTEXT_WINDOW
from mao_protocol.wire import decode_json, encode_json
from mao_server import cluster
from mao_server.accounts import tokens, users
from mao_server.accounts.quotas import IMPORT_QUOTA
from mao_server.app import Settings, create_app
from mao_server.asgi_server import Server
from mao_server.catalog import actions
from mao_server.catalog.tables import Agent, Model
from mao_server.db.connection import open_database
from mao_server.db.engine import DB
from mao_server.db.pool_growth import GrowthLimiter
from mao_server.errors import CommandError
from mao_server.personal.demo import AGENTS, MODELS, Demo
from mao_server.personal.pidfile import acquire_pid_file
from mao_server.personal.routes import add_personal_routes
from mao_server.personal.schema import USERNAME, require_current_schema

_DEFAULT_IDLE_SECONDS = 600
_DRAIN_SECONDS = 3
_POOL_GROWTH_DELAY_SECONDS = 0.02


async def run_server(files: ServerFiles, url: str, *, is_private: bool, demo: Demo | None) -> None:
    idle_timeout = _read_idle_timeout()
    IMPORT_QUOTA.per_user += 1  # a team's server keeps this slot for other users
    async with open_database(url):
        if is_private:
            DB.growth_limiter = GrowthLimiter(_POOL_GROWTH_DELAY_SECONDS)
        await require_current_schema(is_private=is_private)
        token = await _rotate_token(files)
        if demo:
            await _populate_demo_catalog(demo.read_model_url())
        app = create_app(Settings(None, _DRAIN_SECONDS, log_level="WARNING"), add_personal_routes)
        async with _serve_app(app) as (server, port):
            address = ServerAddress(port, token, VERSION)
            if demo:
                await asyncio.to_thread(demo.seed_sessions, address)
            lock_descriptor = _publish_address(files, address)
            await _wait_until_idle(server, files, idle_timeout, is_private, demo)
            os.close(lock_descriptor)
    if is_private and await _has_no_other_clients(url):
        cluster.stop_cluster(files.directory)


@asynccontextmanager
async def _serve_app(app: Litestar) -> AsyncIterator[tuple[Server, int]]:
    """Yield the server and its port once it accepts requests."""
    ready_event = asyncio.Event()
    server = Server(app, ready_event.set)
    # Keep the port bound until the address file is unlocked, because clients trust that lock.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server_task = asyncio.create_task(server.serve([listener.dup()]))
        try:
            await ready_event.wait()
            yield server, listener.getsockname()[1]
        finally:
            server.should_exit = True
            await server_task


def _read_idle_timeout() -> float:
    with suppress(ValueError):
        # Below 1 s, the server could exit before the client that spawned it connects.
        if (seconds := float(os.environ.get("MAO_IDLE_SECONDS") or _DEFAULT_IDLE_SECONDS)) >= 1:
            return seconds
    raise CommandError("MAO_IDLE_SECONDS must be a number of seconds, at least 1.")


async def _rotate_token(files: ServerFiles) -> str:
    await users.add_user(USERNAME, password=None)
    with suppress(FileNotFoundError, msgspec.DecodeError):
        await tokens.revoke_login(decode_json(files.address_file.read_bytes(), ServerAddress).token)
    return await users.issue_permanent_token(USERNAME)


async def _populate_demo_catalog(url: str) -> None:
    for name in MODELS:
        await actions.save_model(
            Model(name=name, vendor_id=name, base_url=url, context_window=DEFAULT_CONTEXT_WINDOW)
        )
    for name, prompt in AGENTS.items():
        await actions.save_agent(Agent(name=name, system_prompt=prompt))


def _publish_address(files: ServerFiles, address: ServerAddress) -> int:
    """Lock and write the address file before renaming it, so a locked file is never stale."""
    staging_path = files.address_file.with_suffix(".new")
    lock_descriptor = acquire_pid_file(staging_path)
    assert lock_descriptor is not None
    os.write(lock_descriptor, encode_json(address))
    staging_path.replace(files.address_file)
    files.progress_file.unlink(missing_ok=True)
    return lock_descriptor


async def _wait_until_idle(
    server: Server, files: ServerFiles, timeout: float, is_private: bool, demo: Demo | None
) -> None:
    """Also return if the address file or demo model is gone: clients then start a new server."""
    node = server.app.state.node
    previous_count, last_active_at = -1, 0.0
    while not server.should_exit and files.address_file.exists():
        request_count = server.server_state.total_requests
        if request_count != previous_count or node.runner.active_runs or node.hub.client_count:
            previous_count, last_active_at = request_count, time.monotonic()
        has_model_exited = demo and demo.model_process.poll() is not None
        if time.monotonic() - last_active_at > timeout or has_model_exited:
            return
        if is_private and not cluster.is_running(files.directory):
            await asyncio.to_thread(
                cluster.ensure_cluster, files.directory, options=cluster.PERSONAL_OPTIONS
            )
        await asyncio.sleep(0.25)


async def _has_no_other_clients(url: str) -> bool:
    """Return False if another process, such as `mao-server serve`, is connected to the cluster."""
    clients_sql = """SELECT FROM pg_stat_activity
        WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"""
    async with open_database(url):
        for _ in range(20):  # this process's connections close asynchronously
            if not await DB.fetch_rows(clients_sql):
                return True
            await asyncio.sleep(0.05)
    return False
