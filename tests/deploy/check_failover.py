"""Two nodes under load, while PgBouncer restarts or a synchronous standby is promoted."""

import asyncio
import time
import uuid
from contextlib import ExitStack, asynccontextmanager
from functools import partial
from random import Random

import pytest

from e2e.chaos.__main__ import verify_state
from e2e.chaos.client import Client
from e2e.chaos.deployment import Deployment
from e2e.chaos.expected_state import ExpectedState
from tests.deploy.postgres import PgBouncer, Postgres, build_url
from tests.support.admin import run_successful_command
from tests.support.api import ApiResponseError, wait_for_readiness, wait_until
from tests.support.server import prepare_database

CLIENT_COUNT = 4


@pytest.fixture
def enter_context():
    with ExitStack() as stack:
        yield stack.enter_context


class Workload:
    def __init__(self, deployment):
        self.deployment, self.expected = deployment, ExpectedState()
        self.user = deployment.nodes[0].create_user()
        self.is_running = True

    async def run_client(self, client):
        while self.is_running:
            await client.run_operation()
            await asyncio.sleep(0.05)
        client.disconnect()

    async def wait_for_messages(self):
        min_count = len(self.expected.acknowledged_messages) + 3 * CLIENT_COUNT

        async def has_enough_messages():
            assert not self.expected.errors
            return len(self.expected.acknowledged_messages) >= min_count

        await wait_until(has_enough_messages)

    async def wait_for_service(self):
        """Wait until each node is ready and commits a write."""

        async def create_session(node):
            try:
                session = await self.user.with_server(node).post("/sessions", headers=headers)
            except ApiResponseError as error:
                if error.reason != "database_unavailable":
                    raise
                return False
            self.expected.created_ids.add(session["id"])
            return True

        for node in self.deployment.nodes:
            headers = {"Idempotency-Key": str(uuid.uuid4())}
            await wait_until(partial(create_session, node))
            await wait_for_readiness(node, 200)


@asynccontextmanager
async def run_workload(directory, database_url):
    """On exit, verify that all acknowledged data is stored exactly once."""
    deployment = Deployment(directory, database_url)
    try:
        deployment.start_node()
        deployment.start_node()
        workload, session_ids, side_task_ids = Workload(deployment), [], []
        account_state = workload.expected, workload.user, session_ids, side_task_ids
        async with asyncio.TaskGroup() as group:
            for seed in range(CLIENT_COUNT):
                client = Client(deployment, *account_state, Random(seed))
                group.create_task(workload.run_client(client))
            await workload.wait_for_messages()
            yield workload
            workload.is_running = False
        assert await verify_state(deployment, workload.expected) == []
        print(f"{len(workload.expected.acknowledged_messages)} acknowledged messages, none lost")
    finally:
        deployment.kill_nodes()


async def test_nodes_and_commands_work_through_pgbouncer(enter_context, model, tmp_path):
    postgres = enter_context(Postgres())
    await postgres.start_primary()
    pgbouncer = enter_context(PgBouncer(postgres))
    await pgbouncer.start()
    await postgres.fetch_rows("CREATE SCHEMA extensions")
    await postgres.fetch_rows("CREATE EXTENSION pg_trgm SCHEMA extensions")
    url = f"{build_url(pgbouncer)}?channel_binding=prefer"
    run_successful_command(url, "migrate")
    prepare_database(url, model.url)
    async with run_workload(tmp_path, build_url(pgbouncer)) as workload:
        pgbouncer.kill()
        await wait_for_readiness(workload.deployment.nodes[0], 503)
        await pgbouncer.start()
        await workload.wait_for_service()
        await workload.wait_for_messages()
        assert (await workload.user.get("/sessions/search", keyword="你好"))["items"]
    run_successful_command(url, "backup", tmp_path / "mao.zip")
    run_successful_command(url, "restore", tmp_path / "mao.zip", "--force")


@pytest.mark.timeout(0)  # proportional to --failovers; each step has its own timeout
@pytest.mark.parametrize("has_pgbouncer", [False, True], ids=["direct", "pgbouncer"])
async def test_nodes_follow_promoted_standby(
    has_pgbouncer, enter_context, model, tmp_path, pytestconfig
):
    endpoints = primary, standby = enter_context(Postgres()), enter_context(Postgres())
    await primary.start_primary()
    await standby.start_standby(primary)
    if has_pgbouncer:
        endpoints = [enter_context(PgBouncer(postgres)) for postgres in endpoints]
        await asyncio.gather(*(pgbouncer.start() for pgbouncer in endpoints))
    prepare_database(url := build_url(*endpoints), model.url)
    async with run_workload(tmp_path, url) as workload:
        for index in range(pytestconfig.getoption("failovers")):
            # Each host fails in both ways within four failovers.
            fault = primary.suspend if index % 4 in (0, 3) else primary.kill
            fault()
            start_time = time.monotonic()
            await standby.promote()
            await workload.wait_for_service()
            seconds = time.monotonic() - start_time
            print(f"failover {index + 1} ({fault.__name__}): service is back after {seconds:.1f} s")
            primary, standby = standby, primary
            await standby.start_standby(primary)
            await workload.wait_for_messages()
        workload.deployment.database_url = build_url(primary)
