"""Each contract test runs against the mock and the real server, with the same account."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass

import pytest

from mao_harness.live import LiveScenario
from mao_mock.handle import in_thread
from mao_mock.scenario import parse_scenario
from mao_mock.simulation.simulation import Simulation
from tests.support.api import User

ACCOUNT = parse_scenario("""
format: mao-scenario/1
token: right
sessions:
  - title: 修复baseUrl登录问题
    age: 1m
    history:
      - {user: q1, assistant: a1}
      - {user: q2, assistant: a2 has a NEEDLE in it}
      - {user: q3, assistant: a3}
    todos: [{content: first, status: completed}, {content: second}]
    side_tasks:
      - {title: leaf, history: [{user: aside, assistant: reply}], todos: [{content: kept}]}
      - {title: branch, side_tasks: [{title: twig}]}
  - {title: 100% done, age: 2m}
  - {title: inside, age: 3m, mode: LOCAL, workspace: /ws/web}
  - {title: beside, age: 4m, mode: LOCAL, workspace: /ws2}
  - {title: shelved, age: 5m, archived: true}
turns:
  - {when: contract plain, steps: [{say: Hello there}]}
  - {when: contract held, steps: [{say: Before}, {gate: held}, {say: " after"}]}
  - {when: contract plan, steps: [{todos: [{content: planned}]}, {say: Planned}]}
  - when: contract shell
    steps: [{tool: {name: shell, arguments: '{"command":"true"}'}}, {say: Ran}]
  - {when: contract fail, steps: [{fail: no luck}]}
""")


@dataclass
class ContractContext:
    user: User
    release_gate: Callable[[str], None]
    ids: dict  # session ids by title; `main` is the first session


@pytest.fixture(params=["mock", "server"])
def backend(request):
    with ExitStack() as stack:
        if request.param == "mock":
            mock = stack.enter_context(in_thread(Simulation(ACCOUNT)))
            yield User(mock.url, "right", 1, "demo"), mock.release_gate
        else:
            user = request.getfixturevalue("server").create_user()
            live = LiveScenario(ACCOUNT, user.url, user.token, request.getfixturevalue("model"))
            yield user, live.release_gate


@pytest.fixture
async def context(backend):
    user, release_gate = backend
    sessions = await user.get("/sessions")
    side_tasks = await user.get(f"/sessions/{sessions[0]['id']}/side-tasks", recursive=1)
    ids = {item["title"]: item["id"] for item in sessions + side_tasks}
    yield ContractContext(user, release_gate, ids | {"main": sessions[0]["id"]})
    release_gate("held")
    for socket in user.sockets:
        socket.abort_connection()
