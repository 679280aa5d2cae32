"""The last session that was used in each project, for `--continue`."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from mao_agent.client.server import Server
from mao_agent.config.options import Options
from mao_agent.config.state import StateFile
from mao_agent.config.worktrees import get_origin
from mao_agent.local.workspace import find_git_root
from mao_protocol.objects import Session
from mao_protocol.wire import decode_json, encode_json, sanitize_text


def find_project(directory: str) -> Path:
    """Return the root of the git working tree of `directory`, or `directory` if it is in none."""
    try:
        path = get_origin(Path(os.path.realpath(os.path.expanduser(directory))))
    except FileNotFoundError:  # the current directory was deleted
        return Path("/")
    return _find_repository(path) or path


def get_current_project(options: Options) -> Path:
    return find_project(options.workspace or ".")


def is_in_project(session: Session, project: Path) -> bool:
    """Return True if the workspace of `session` is in `project`, and in no nested repository."""
    workspace = session.workspace or ""
    is_directory = os.path.isabs(workspace) and os.path.isdir(workspace)
    if session.execution_mode != "LOCAL" or not is_directory:
        return False
    path = get_origin(Path(workspace).resolve())
    return path.is_relative_to(project) and _find_repository(path) in (project, None)


def read_last_session_ids(server: Server) -> dict[str, int]:
    with suppress(msgspec.DecodeError):
        return decode_json(_get_state_file(server).read_value() or "", dict[str, int])
    return {}


def read_last_session_id(server: Server, project: Path) -> int | None:
    return read_last_session_ids(server).get(sanitize_text(str(project)))


def save_last_session(server: Server, session: Session, project: Path) -> None:
    """Record `session` for `project`, or for the project of its workspace if that differs."""
    workspace = session.workspace or ""
    is_foreign = session.execution_mode == "LOCAL" and not is_in_project(session, project)
    key = sanitize_text(str(find_project(workspace or "/") if is_foreign else project))
    state_file = _get_state_file(server)
    with state_file.hold_lock():
        session_ids = read_last_session_ids(server)
        if session_ids.get(key) != session.id:
            state_file.write_value(encode_json(session_ids | {key: session.id}).decode())


def _find_repository(path: Path) -> Path | None:
    """A repository of dotfiles in the home directory does not contain the user's projects."""
    root = find_git_root(path)
    return None if root == Path.home().resolve() else root


def _get_state_file(server: Server) -> StateFile:
    return StateFile("last-sessions", server.identity)
