"""The workspace of a LOCAL session, and its description for the server."""

import os
import sys
from functools import cache
from pathlib import Path

lazy from platformdirs import user_cache_path

from mao_agent.config.paths import get_config_directory, get_state_directory
from mao_agent.config.worktrees import is_workspace_within
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls
from mao_protocol.bodies import NewSession
from mao_protocol.discovery import get_data_directory
from mao_protocol.wire import sanitize_text


class WorkspaceError(CliError):
    def __init__(self, message: str) -> None:
        super().__init__(message, is_fatal=True)


def resolve_workspace(path: str | Path, within: Path | None = None) -> Path:
    label = escape_controls(sanitize_text(str(path)))
    if not os.path.isdir(expanded_path := os.path.expanduser(path)):
        raise WorkspaceError(_("The workspace {path} is not a directory here.", path=label))
    try:
        workspace = Path(os.path.realpath(expanded_path))
    except FileNotFoundError:
        raise WorkspaceError(_("The current directory has been deleted.")) from None
    if sanitize_text(str(workspace)) != str(workspace):
        raise WorkspaceError(_("The path of the workspace {path} is not UTF-8.", path=label))
    if within and not is_workspace_within(workspace, within):
        message = _(
            "The workspace {path} is outside {root}, where this process was started.",
            path=label,
            root=escape_controls(str(within)),
        )
        raise WorkspaceError(message)
    return workspace


def get_cache_directory() -> Path:
    return user_cache_path("mao-sessions")


@cache
def get_client_directories(workspace: Path) -> list[Path]:
    """Return the client's state, config, data and cache directories that are inside `workspace`."""
    directories = (
        get_state_directory(),
        get_config_directory(),
        get_data_directory(),
        get_cache_directory(),
    )
    return [path for path in map(Path.resolve, directories) if workspace in path.parents]


def find_git_root(directory: Path) -> Path | None:
    candidates = directory, *directory.parents
    return next((path for path in candidates if os.path.exists(path / ".git")), None)


def find_shell() -> str:
    paths = (os.path.join(entry, "bash") for entry in os.get_exec_path() if os.path.isabs(entry))
    return next((path for path in paths if os.access(path, os.X_OK)), "/bin/sh")


def describe_workspace(workspace: Path) -> NewSession:
    system = os.uname()
    return NewSession(
        execution_mode="LOCAL",
        workspace=str(workspace),
        is_git=find_git_root(workspace) is not None,
        platform=sys.platform,
        shell=os.path.basename(find_shell()),
        os_version=f"{system.sysname} {system.release}",
    )
