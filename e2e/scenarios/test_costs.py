"""Cost regression tests. They count operations, because timing is unreliable on shared machines."""

import re
from collections import Counter
from importlib.metadata import packages_distributions

import pytest

from e2e.scenarios.steps import LOGIN_TITLE, SESSIONS_PATH, switch_session, without_cassette
from mao_mock.scenario import Round, Session

# Maximum modules per package imported before the first prompt. The default is 0.
MAX_STARTUP_MODULES = {
    "mao_agent": 29,
    "mao_protocol": 5,
    "prompt_toolkit": 130,
    "wcwidth": 40,
}
SLOW_STANDARD_MODULES = {"http.client", "email", "urllib.request"}


@without_cassette
@pytest.mark.parametrize("round_count", [4, 400])
def test_requests_per_switch(account, build_stage, round_count):
    account.sessions.append(Session("Long", history=[Round("Why?", "Because.")] * round_count))
    stage = build_stage()
    old_id, new_id = stage.ids[LOGIN_TITLE], stage.ids["Long"]
    terminal = stage.repl(LOGIN_TITLE)
    journal_offset = stage.mock.get_journal_length()
    switch_session(stage, terminal, "Long")
    stage.quit(terminal)

    journal = stage.journal(journal_offset)
    assert sorted((request.method, request.path) for request in journal.get_requests()) == [
        ("GET", f"{SESSIONS_PATH}/{new_id}"),
        ("GET", f"{SESSIONS_PATH}/{new_id}/messages"),
        *sorted(("PUT", f"{SESSIONS_PATH}/{session_id}/read") for session_id in (old_id, new_id)),
    ]
    assert (
        journal.get_requests(path=f"{SESSIONS_PATH}/{new_id}/messages")[0].query["roundLimit"]
        == "3"
    )
    frames = [frame["type"] for frame in journal.sent() if frame["type"] != "ping"]
    assert frames == ["subscribe", "unsubscribe", "unsubscribe"]


def test_imports_before_the_first_prompt(sandbox, serve):
    serve()
    terminal = sandbox.launch(env={"PYTHONPROFILEIMPORTTIME": "1"})
    terminal.wait_until(lambda: "❯" in terminal.raw, "the prompt")
    startup_output = terminal.raw.partition("❯")[0]
    modules = re.findall(r"import time: +\d+ \| +\d+ \| +([\w.]+)", startup_output)
    counts = Counter(name.partition(".")[0] for name in modules[modules.index("mao_agent") :])
    libraries = (set(counts) & set(packages_distributions())) | {"mao_agent", "mao_protocol"}

    assert not {
        name: counts[name] for name in libraries if counts[name] > MAX_STARTUP_MODULES.get(name, 0)
    }
    assert not SLOW_STANDARD_MODULES & set(modules)
