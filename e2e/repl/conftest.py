from pathlib import Path

import pytest


@pytest.fixture
def mock(serve, sandbox):
    scenario = Path(__file__).with_name("account.yaml").read_text("utf-8")
    return serve(scenario.replace("WORKSPACE", str(sandbox.workspace)))


@pytest.fixture
def launch_repl(mock, sandbox):
    def launch_terminal(*arguments, **settings):
        terminal = sandbox.launch(*arguments, **settings)
        terminal.wait_status("就绪" if settings.get("env", {}).get("MAO_LANG") else "ready")
        return terminal

    return launch_terminal


@pytest.fixture
def get_sent_messages(mock):
    """A function that returns the session id and content of each message sent so far."""
    return lambda: [
        (frame["sessionId"], frame["data"]["content"])
        for frame in mock.get_journal().sent("send_message")
    ]
