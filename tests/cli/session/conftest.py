from contextlib import AsyncExitStack, ExitStack

import pytest

from tests.cli.session.recorder import open_client
from tests.support.terminal import serve_scenario

SCENARIO = """
models: [alpha, beta]
sessions:
  - {id: 1, title: First, age: 1m, model: alpha, context_tokens: 111, unread: true,
     todos: [{content: todo of one}], history: [{user: q1, assistant: reply of one}]}
  - {id: 2, title: Second 2024, age: 2m, model: beta, context_tokens: 222,
     todos: [{content: todo of two}], side_tasks: [{id: 20, title: Aside}],
     history: [{user: a, assistant: A}, {user: b, assistant: B}, {user: c, assistant: C},
               {user: d, assistant: reply of two}]}
  - {id: 3, title: Second job, age: 3m, running: slow}
  - {id: 4, title: Shelved, archived: true}
  - {id: 5, title: Top, age: 5m, mode: LOCAL, workspace: WS}
  - {id: 6, title: Inner, age: 6m, mode: LOCAL, workspace: WS/sub}
  - {id: 7, title: Sibling, mode: LOCAL, workspace: WS2}
  - {id: 8, title: Parent, mode: LOCAL, workspace: WS/..}
  - {id: 9, title: Linked, mode: LOCAL, workspace: WS/link}
  - {id: 10, title: Nowhere, mode: LOCAL}
  - {id: 11, title: Deleted directory, age: 7m, mode: LOCAL, workspace: WS/gone}
  - {id: 12, title: Laptop, age: 8m, mode: LOCAL, workspace: WS, device: laptop}
turns:
  - when: slow
    steps: [{say: First half}, {gate: slow}, {say: " second half"}]
  - when: work
    steps: [{think: Let me see}, {say: Looking now}, {tool: {name: task_list, result: '{}'}},
            {say: All is done}]
  - when: ask
    steps: [{gate: ask}, {ask: {question: Which, options: [a, b]}}, {say: Thanks}]
  - when: shell
    steps: [{tool: {name: shell, arguments: '{"command":"echo ran >> log"}'}}, {say: Ran}]
  - when: fail
    steps: [{say: Partly}, {fail: the model broke}]
"""


@pytest.fixture
def workspace(tmp_path):
    root = tmp_path.resolve() / "ws"
    (root / "sub").mkdir(parents=True)
    (tmp_path / "ws2").mkdir()
    (root / "link").symlink_to(tmp_path / "ws2")
    return root


@pytest.fixture
def has_cursors():
    """Parametrize with False for a mock that emulates Mao."""
    return True


@pytest.fixture
def start_mock(has_cursors):
    with ExitStack() as stack:
        yield lambda scenario: stack.enter_context(serve_scenario(scenario, has_cursors))


@pytest.fixture
def mock(start_mock, workspace):
    return start_mock(SCENARIO.replace("WS", str(workspace)))


@pytest.fixture
async def start_client(start_mock):
    """Open clients, which are closed before the mock."""
    async with AsyncExitStack() as stack:
        yield lambda url, *args, **options: stack.enter_async_context(
            open_client(url, *args, **options)
        )


@pytest.fixture
def local_options(workspace):
    return {"local": True, "trust": True, "workspace": str(workspace)}
