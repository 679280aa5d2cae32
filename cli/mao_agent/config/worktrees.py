"""The paths of worktrees, which are isolated copies of a workspace in the data directory.

A path has the form `DATA/worktrees/ORIGIN/worktree-ID/SUBDIRECTORY`, so that it names its origin.
SUBDIRECTORY is the origin's path within its git repository.
"""

import os
import re
from pathlib import Path

from mao_agent.config.paths import is_within
from mao_protocol.discovery import get_data_directory

_ROOT_NAME = re.compile(r"worktree-[0-9a-f]{12}")


def get_worktrees_directory(origin: Path) -> Path:
    """Return the directory of the worktrees of `origin` and of the workspaces inside it."""
    return (get_data_directory() / "worktrees").resolve() / origin.relative_to("/")


def find_worktrees_directory(origin: Path) -> Path | None:
    return directory if (directory := get_worktrees_directory(origin)).is_dir() else None


def generate_worktree_root(origin: Path) -> Path:
    return get_worktrees_directory(origin) / f"worktree-{os.urandom(6).hex()}"


def find_worktree_root(path: Path) -> Path | None:
    roots = (root for root in (path, *path.parents) if _ROOT_NAME.fullmatch(root.name))
    root = next(roots, None)
    return root if root and get_worktrees_directory(Path("/")) in root.parents else None


def get_origin(workspace: Path) -> Path:
    """Return the workspace that the resolved `workspace` is a copy of, or else `workspace`."""
    if root := find_worktree_root(workspace):
        return "/" / root.parent.relative_to(get_worktrees_directory(Path("/")))
    return workspace


def is_workspace_within(workspace: str | Path, root: Path) -> bool:
    """Return True if `workspace`, or its origin if it is a worktree, is inside `root`."""
    if not os.path.isabs(workspace):
        return False
    path = Path(os.path.realpath(workspace))
    return path.is_relative_to(root) or is_within(get_origin(path), root)
