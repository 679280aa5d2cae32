import pytest

from tests.support.environment import isolate_environment


@pytest.fixture(autouse=True)
def _isolate_environment(monkeypatch, tmp_path):
    """Hide the caller's server, token, language and saved state from each test."""
    isolate_environment(monkeypatch, tmp_path / ".data")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / ".state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / ".config"))
