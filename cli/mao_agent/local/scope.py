"""Classifies resolved paths by the approval that they require."""

from pathlib import Path

from mao_agent.local.workspace import get_client_directories

# Besides dot files, these entries of a home directory hold programs that start without a request.
_HOME_STARTUP_NAMES = ("library", "bin")


def is_client_data(path: Path, workspace: Path) -> bool:
    return any(map(path.is_relative_to, get_client_directories(workspace)))


def is_outside(path: Path, workspace: Path) -> bool:
    """The client's own directories count as outside."""
    return not _has_prefix(path, workspace) or is_client_data(path, workspace)


def is_under_git(path: Path) -> bool:
    return any(part.casefold() == ".git" for part in path.parts)  # a file system may ignore case


def is_home_configuration(path: Path, workspace: Path) -> bool:
    """Return True for a path such as `~/.bashrc`, if `workspace` contains the home directory."""
    home = Path.home().resolve()
    if not (_has_prefix(home, workspace) and home in path.parents):
        return False
    name = path.relative_to(home).parts[0]
    return (name.startswith(".") and name != "..") or name.casefold() in _HOME_STARTUP_NAMES


def _has_prefix(path: Path, directory: Path) -> bool:
    """As `Path.is_relative_to`, which is too slow for every tool call: it builds each parent."""
    return path.parts[: len(directory.parts)] == directory.parts
