"""The interface through which a benchmark uses a product."""

import asyncio
import secrets
from abc import ABC, abstractmethod
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from e2e.bench import data
from e2e.bench.measure import wait_until_idle
from e2e.bench.rest import Connection
from mao_harness.sandbox import Sandbox
from tests.support.model import ScriptedModel

PASSWORD = secrets.token_urlsafe()
_ACCOUNT_SIZES = (900, 100), (477, 4), (4770, 4), (47_700, 4)  # sessions, and messages in each


@dataclass
class User:
    id: int
    name: str
    token: str


@dataclass
class Product(ABC):
    url: str  # ends in /api
    program: str  # the client
    server: psutil.Process
    database: psutil.Process
    model: ScriptedModel
    temp_directory: Path
    seed: int
    _accounts: dict[int, User] = field(default_factory=dict, init=False)

    @abstractmethod
    async def insert_user(self, name):
        """Insert user `name` with a low-cost hash of PASSWORD; return the user id."""

    @abstractmethod
    async def insert_sessions(self, user, documents):
        """Insert `documents` directly into the tables; return the session ids."""

    @abstractmethod
    async def attach_side_tasks(self, pairs):
        """For each (session id, parent id) in `pairs`, make the session a side task."""

    @abstractmethod
    async def analyze_tables(self):
        """Update the planner statistics after a bulk load."""

    @abstractmethod
    def trust_workspace(self, sandbox):
        """Mark the workspace of `sandbox` as trusted; return the client flags that this needs."""

    @abstractmethod
    def wait_ready(self, terminal):
        """Wait until the client's REPL is connected and accepts input."""

    async def create_user(self):
        name = f"bench-{secrets.token_hex(6)}"
        user_id = await self.insert_user(name)
        with Connection(self.url) as api:
            login = api.post("/auth/login", {"username": name, "password": PASSWORD})
        return User(user_id, name, login["accessToken"])

    def connect_api(self, user):
        return Connection(self.url, user.token)

    def create_client(self, user):
        root = self.temp_directory / secrets.token_hex(4)
        return closing(ClientSandbox(root, self.program, self.url, user.token))

    async def load_account(self, session_count, message_count=4):
        """Load a generated account once and return its user. Every 10th session has a side task."""
        if session_count not in self._accounts:
            user = self._accounts[session_count] = await self.create_user()
            documents = data.generate_account(self.seed, session_count, message_count)
            parent_ids = (await self.insert_sessions(user, documents))[::10]
            side_tasks = [data.build_empty_session("-")] * len(parent_ids)
            side_task_ids = await self.insert_sessions(user, side_tasks)
            await self.attach_side_tasks(list(zip(side_task_ids, parent_ids, strict=True)))
            await self.analyze_tables()
            wait_until_idle(self.server, self.database)
        return self._accounts[session_count]

    async def populate_database(self):
        """Load over 50,000 sessions and 300,000 messages."""
        for size in _ACCOUNT_SIZES:
            await self.load_account(*size)

    async def create_user_with_sessions(self, *documents):
        """Return a new user that owns `documents`, and their session ids."""
        user = await self.create_user()
        return user, await self.insert_sessions(user, documents)


async def populate_databases(local, mao):
    """Load both at once, as each keeps one core busy. Mao's driver blocks, so it gets a thread."""
    for size in _ACCOUNT_SIZES:
        data.generate_account(local.seed, *size)
    mao_load = asyncio.to_thread(asyncio.run, mao.populate_database())
    await asyncio.gather(mao_load, local.populate_database())


class ClientSandbox(Sandbox):
    """Always passes --base-url, because Mao's client defaults to a public server."""

    def __init__(self, root, program, url, token):
        super().__init__(root)
        self.connect(url, token)
        self.program = program
        self.url_arguments = "--base-url", url

    def launch(self, *arguments, **options):
        return super().launch(*arguments, *self.url_arguments, program=self.program, **options)

    def run(self, *arguments, **options):
        return super().run(*arguments, *self.url_arguments, program=self.program, **options)


def submit_line(terminal, line):
    """Send Enter separately: Mao's client treats text and Enter in one write as a paste."""
    terminal.type(line)
    terminal.wait_for(f"❯ {line}")
    terminal.press("enter")
