import pytest

from tests.cli.local.checkpoints.workspaces import Workspace


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return Workspace(tmp_path.resolve() / "project")
