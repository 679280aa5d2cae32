from contextlib import ExitStack

import pytest

from mao_mock.handle import in_thread
from mao_mock.recording import cassette
from mao_mock.recording.record import Recorder
from mao_mock.scenario import parse_scenario
from mao_mock.simulation.simulation import Simulation
from tests.cli.conftest import _isolate_environment  # noqa: F401  (an autouse fixture)
from tests.mock.account import SCENARIO, TOKEN
from tests.support.api import User


@pytest.fixture
async def start_mock():
    """A function that starts a backend (default: `SCENARIO`) and returns its mock and a user."""
    users = []
    with ExitStack() as stack:

        def start_backend(backend=None):
            mock = stack.enter_context(in_thread(backend or Simulation(parse_scenario(SCENARIO))))
            users.append(User(mock.url, TOKEN, 1, "demo"))
            return mock, users[-1]

        yield start_backend
        for socket in (socket for user in users for socket in user.sockets):
            socket.abort_connection()


@pytest.fixture
def record_cassette(start_mock, tmp_path):
    """A function that records `conversation(user, release)` and returns the cassette lines."""

    async def record_conversation(conversation, secrets=()):
        upstream, _ = start_mock()
        with in_thread(Recorder(upstream.url, tmp_path / "c.jsonl", secrets)) as proxy:
            user = User(proxy.url, TOKEN, 1, "demo")
            await conversation(
                user, lambda gate: (proxy.release_gate(gate), upstream.release_gate(gate))
            )
            for socket in user.sockets:
                socket.abort_connection()
        return cassette.load_cassette(tmp_path / "c.jsonl")

    return record_conversation
