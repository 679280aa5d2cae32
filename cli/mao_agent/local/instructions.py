"""Reads a project's instruction files for the system prompt."""

import os
from contextlib import suppress
from pathlib import Path

from mao_agent.config.paths import is_within
from mao_agent.config.worktrees import find_worktree_root, get_origin
from mao_agent.local.trust import is_trusted
from mao_agent.local.workspace import find_git_root

_FILE_NAMES = ("AGENTS.md", "CLAUDE.md")  # the first that a directory has is used
_MAX_FILE_CHARS = 64_000


def read_agents_md(workspace: Path, root: Path) -> str | None:
    """Concatenate the files from `root`, or its trusted repository, down to `workspace`."""
    if (git_root := find_git_root(root)) and git_root != root and is_trusted(git_root):
        root = git_root
    if find_worktree_root(workspace):  # it has no copy of the files above it, or of ignored ones
        has_own_file = any(os.path.isfile(workspace / name) for name in _FILE_NAMES)
        origin = get_origin(workspace)
        texts = [_read_files(origin.parent if has_own_file else origin, root)]
        return "\n\n".join(filter(None, [*texts, _read_files(workspace, workspace)])) or None
    return _read_files(workspace, root)


def _read_files(workspace: Path, root: Path) -> str | None:
    texts = []
    for directory in (*reversed(workspace.parents), workspace):
        files = (directory / name for name in _FILE_NAMES if directory.is_relative_to(root))
        # A symlink out of `root` would send an outside file to the model without approval.
        if file := next((f for f in files if os.path.isfile(f) and is_within(f, root)), None):
            with suppress(OSError), file.open(encoding="utf-8-sig", errors="replace") as stream:
                texts.append(stream.read(_MAX_FILE_CHARS))
                if stream.read(1):
                    texts.append(f"[{file} is truncated; read the rest with read_file.]")
    return "\n\n".join(texts) or None
