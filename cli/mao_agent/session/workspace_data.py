"""The checkpoints and worktrees that belong to stored sessions. Every function blocks."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mao_agent.client.listing import list_newest_sessions
from mao_agent.client.rest import RestClient
from mao_agent.config.paths import write_private_file
from mao_agent.config.worktrees import find_worktree_root, find_worktrees_directory
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Session
lazy from mao_agent.local.checkpoints import restore, retention, worktrees
lazy from mao_agent.local.checkpoints.store import get_checkpoints_directory, get_owner


def transfer_checkpoints(rest: RestClient, task_id: int, session_id: int) -> None:
    """Call after a promotion, which has succeeded even if this fails."""
    identity = rest.server.identity
    with suppress(CliError):
        retention.transfer_rounds(get_owner(identity, task_id), get_owner(identity, session_id))


def save_worktree_creator(worktree: Path, task_id: int) -> None:
    """The session list has no side tasks, so it cannot tell that this one uses `worktree`."""
    write_private_file(worktrees.get_creator_file(worktree), b"%d" % task_id)


def describe_worktree(worktree: Path) -> str:
    path = escape_controls(str(worktree))
    return _("Copied the workspace, except ignored files, to {path}", path=path)


class DeletionPlan(NamedTuple):
    session_ids: Sequence[int]
    worktrees: Sequence[Path] = ()  # that no other session uses; a fork shares its source's
    warnings: Sequence[str] = ()  # the lines that list their unmerged changes


def has_checkpoints() -> bool:
    return get_checkpoints_directory().exists()


def plan_deletion(rest: RestClient, session_ids: Sequence[int]) -> DeletionPlan:
    """Call it before the server deletes `session_ids`, and `apply_deletion` afterwards."""
    if not find_worktrees_directory(Path("/")):
        return DeletionPlan(session_ids)
    sessions = filter(None, (_find_session(rest, session_id) for session_id in session_ids))
    paths = [
        path
        for path in sorted({Path(session.workspace or "/") for session in sessions})
        if find_worktree_root(path.resolve()) and _list_user_ids(rest, path) <= set(session_ids)
    ]
    changes = [change for path in paths for change in worktrees.list_unmerged_changes(path)]
    heading = _("These unmerged changes in its worktree are lost:")
    lines = restore.describe_changes(changes)
    if refs := [ref for path in paths for ref in worktrees.list_unmerged_refs(path)]:
        lines.append(_("Git branches and stash: {names}", names=restore.format_paths(refs)))
    return DeletionPlan(session_ids, paths, [heading, *lines] if lines else [])


def apply_deletion(rest: RestClient, plan: DeletionPlan) -> None:
    for path in plan.worktrees:
        worktrees.remove_worktree(path)
    retention.purge_checkpoints(get_owner(rest.server.identity, id_) for id_ in plan.session_ids)


def _list_user_ids(rest: RestClient, worktree: Path) -> set[int]:
    """Every other session that uses `worktree` descends from one of the returned sessions."""
    pages = (
        list_newest_sessions(rest, None, "", "LOCAL", worktree, status=status)
        for status in ("ACTIVE", "ARCHIVED")
    )
    session_ids = {session.id for page in pages for session in page.items}
    with suppress(FileNotFoundError):
        if creator := _find_session(rest, int(worktrees.get_creator_file(worktree).read_bytes())):
            session_ids.add(creator.id)
    return session_ids


def _find_session(rest: RestClient, session_id: int) -> Session | None:
    try:
        return rest.get_session(session_id)
    except CliError as error:
        if error.reason != ErrorReason.SESSION_NOT_FOUND:
            raise
        return None
