import os

import pytest

from mao_agent.local.instructions import read_agents_md
from mao_agent.local.trust import is_trusted, trust_workspace
from mao_agent.local.workspace import (
    WorkspaceError,
    describe_workspace,
    resolve_workspace,
)


@pytest.fixture(autouse=True)
def _isolate_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)


def test_trust_includes_subdirectories(workspace):
    assert not is_trusted(workspace)
    trust_workspace(workspace)
    assert is_trusted(workspace)
    assert is_trusted(workspace / "sub")
    assert not is_trusted(workspace.parent)
    assert not is_trusted(workspace.with_name("ws2"))


def test_trust_does_not_follow_directory_replaced_by_symlink(workspace):
    trust_workspace(workspace)
    workspace.rename(moved_directory := workspace.with_name("elsewhere"))
    workspace.symlink_to(moved_directory)
    assert not is_trusted(resolve_workspace(workspace))


def test_resolve_workspace_expands_path_or_reports_cause(workspace, monkeypatch):
    assert resolve_workspace("~/ws/") == workspace
    monkeypatch.chdir(workspace)
    workspace.rmdir()
    with pytest.raises(WorkspaceError, match="deleted"):
        resolve_workspace(".")
    with pytest.raises(WorkspaceError, match="not a directory"):
        resolve_workspace(workspace)


def test_agents_md_is_read_only_inside_workspace(workspace):
    nested_directory = workspace / "link/fifo/inner"
    nested_directory.mkdir(parents=True)
    assert read_agents_md(nested_directory, workspace) is None
    (workspace.parent / "AGENTS.md").write_text("secret")
    (workspace / "AGENTS.md").write_text("\ufeffouter")
    (workspace / "link/AGENTS.md").symlink_to(workspace.parent / "AGENTS.md")
    os.mkfifo(workspace / "link/fifo/AGENTS.md")
    (nested_directory / "AGENTS.md").write_text("inner")
    assert read_agents_md(nested_directory, workspace) == "outer\n\ninner"
    (workspace / "AGENTS.md").write_text("x" * 1_000_000)
    assert read_agents_md(workspace, workspace).endswith("read the rest with read_file.]")


def test_instructions_start_at_root_of_trusted_repository(workspace):
    (workspace / ".git").mkdir()
    (package := workspace / "pkg").mkdir()
    (workspace / "AGENTS.md").write_text("root")
    (workspace / "CLAUDE.md").write_text("shadowed")
    (package / "CLAUDE.md").write_text("package")
    assert read_agents_md(package, package) == "package"
    trust_workspace(workspace)
    assert read_agents_md(package, package) == "root\n\npackage"


def test_repository_subdirectory_is_described_as_git(workspace):
    assert describe_workspace(workspace).is_git is False
    (workspace.parent / ".git").mkdir()
    description = describe_workspace(workspace)
    assert (description.is_git, description.workspace, description.shell) == (
        True,
        str(workspace),
        "bash",
    )
