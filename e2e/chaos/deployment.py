"""Two nodes on a private database, and the faults that can be injected into them."""

import asyncio
import itertools
import re
import signal
import subprocess
from contextlib import ExitStack, contextmanager

import psutil

from mao_server import cluster
from mao_server.runs.leases import LEASE_SECONDS
from tests.support.model import run_scripted_model
from tests.support.server import Server, fetch_rows, prepare_database


class Deployment:
    def __init__(self, directory, database_url):
        self.directory = directory
        self.database_url = database_url
        self.nodes = []
        self._node_numbers = itertools.count(1)

    def start_node(self, program=None):
        log_path = self.directory / f"node-{next(self._node_numbers)}.log"
        self.nodes.append(
            Server(self.database_url, log_path, "--drain-seconds", 1, program=program)
        )

    def kill_nodes(self):
        for node in self.nodes:
            node.kill()

    def collect_errors(self):
        """Return a message for each crashed node and each logged error."""
        messages = [
            f"crashed: {n.log_path.name}" for n in self.nodes if n.process.poll() is not None
        ]
        for log_path in self.directory.glob("node-*.log"):
            errors = re.findall(r'(?m)^.*"level": ?"error".*', log_path.read_text())
            messages += [
                f"logged: {log_path.name}: {line[:200]} … {line[-400:]}" for line in errors
            ]
        return messages

    async def kill_node(self, node):
        node.kill()
        await self._replace_node(node)

    async def stop_node(self, node):
        await asyncio.to_thread(node.stop)
        await self.kill_node(node)

    async def suspend_node(self, node):
        node.process.send_signal(signal.SIGSTOP)
        await asyncio.sleep(LEASE_SECONDS + 2)
        node.process.send_signal(signal.SIGCONT)

    async def restart_database(self, node):
        await asyncio.to_thread(cluster.stop_cluster, self.directory)
        await asyncio.to_thread(cluster.ensure_cluster, self.directory)

    async def kill_database(self, node):
        pid = (self.directory / "postgres" / "postmaster.pid").read_text().split()[0]
        postmaster = psutil.Process(int(pid))
        postmaster.suspend()  # prevent new children while they are listed
        processes = [*postmaster.children(), postmaster]
        for process in processes:
            process.kill()
        await asyncio.to_thread(psutil.wait_procs, processes, timeout=5)
        await asyncio.to_thread(cluster.ensure_cluster, self.directory)

    async def terminate_connections(self, node):
        await fetch_rows(
            self.database_url,
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity "
            "WHERE application_name = 'mao-server'",
        )

    async def add_upgraded_node(self, node):
        await asyncio.to_thread(self.start_node)

    async def upgrade_oldest_node(self, node):
        await self.stop_node(self.nodes[0])

    async def remove_oldest_node(self, node):
        await asyncio.to_thread(self.nodes[0].stop)
        self.nodes.pop(0).kill()

    async def _replace_node(self, node):
        self.nodes.remove(node)
        await asyncio.to_thread(self.start_node)


FAULTS = (
    Deployment.kill_node,
    Deployment.restart_database,
    Deployment.stop_node,
    Deployment.suspend_node,
    Deployment.kill_database,
    Deployment.terminate_connections,
)
# The first step migrates while both old nodes serve, and they go on serving after it.
UPGRADE_STEPS = (
    Deployment.add_upgraded_node,
    Deployment.upgrade_oldest_node,
    Deployment.remove_oldest_node,
)


@contextmanager
def start_deployment(directory, old_program=None):
    """With `old_program`, that `mao-server` creates the schema and runs both nodes."""
    with ExitStack() as stack:
        model = stack.enter_context(run_scripted_model())
        stack.callback(cluster.stop_cluster, directory)
        deployment = Deployment(directory, cluster.ensure_cluster(directory))
        stack.callback(deployment.kill_nodes)
        if old_program:
            subprocess.run(
                [
                    old_program,
                    "model",
                    "add",
                    "scripted",
                    "--model=scripted",
                    f"--base-url={model.url}",
                ],
                env={"MAO_DATABASE_URL": deployment.database_url},
                check=True,
            )
        else:
            prepare_database(deployment.database_url, model.url)
        deployment.start_node(old_program)
        deployment.start_node(old_program)
        yield deployment
