"""Connects the harness plugin with the fixtures of tests/support."""

import pytest

from mao_harness.cleanup import ROOT_ENV_VAR


@pytest.fixture(scope="session", autouse=True)
def _watch_all_processes(mao_watchdog, tmp_path_factory):
    """Let the watchdog also end the servers and models that run outside a sandbox."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv(ROOT_ENV_VAR, str(tmp_path_factory.getbasetemp()))
        yield


@pytest.fixture
def sandbox(sandbox, request):
    if "server" in request.fixturenames:
        sandbox.log_readers["server.log"] = request.getfixturevalue("server").log_path.read_text
    return sandbox
