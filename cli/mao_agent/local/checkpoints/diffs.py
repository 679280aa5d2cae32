"""The net file changes of a session, as unified diffs."""

import stat
from pathlib import Path
from typing import NamedTuple

from mao_agent.local.checkpoints.entries import Change, Entry, is_directory
from mao_agent.local.checkpoints.merging import compose_changes
from mao_agent.local.checkpoints.store import Store, get_store_directory, open_store
from mao_agent.output.i18n import _
from mao_protocol.discovery import is_locked


class FileDiff(NamedTuple):
    change: Change
    patch: str  # the hunks, without a file header
    remarks: list[str]


def read_session_diff(workspace: Path, owner: str) -> tuple[list[FileDiff], bool]:
    """Return the changes of the rounds that are not undone, and whether some were not recorded."""
    if not get_store_directory(workspace).exists():
        return [], False
    with open_store(workspace) as store:
        condition = """round_id IN (SELECT round_id FROM owner WHERE owner = ?)
            AND round_id NOT IN (SELECT round_id FROM undo WHERE workspace = ?)"""
        query = f"SELECT changes FROM step WHERE {condition} ORDER BY rowid"
        changes = compose_changes(store, store.read_changes(query, owner, store.key))
        names = store.select_values(
            str, f"SELECT name FROM call WHERE {condition}", owner, store.key
        )
        is_incomplete = not all(name and is_locked(store.directory / name) for name in names)
        listed = [change for change in changes if change.has_content or change.is_excluded]
        return [_build_diff(store, change) for change in listed], is_incomplete


def _build_diff(store: Store, change: Change) -> FileDiff:
    before, after = change.before, change.after
    if change.is_excluded:
        return FileDiff(change, "", [_("ignored, too large or moved in")])
    remarks = []
    if before and after and before.mode != after.mode:
        remarks.append(f"{stat.filemode(before.mode)} → {stat.filemode(after.mode)}")
    elif any(entry and stat.S_ISLNK(entry.mode) for entry in (before, after)):
        remarks.append(_("symlink"))
    old, new = _read_content(store, before), _read_content(store, after)
    if old != new and (b"\0" in old or b"\0" in new):
        return FileDiff(change, "", [*remarks, _("binary")])
    return FileDiff(change, _compute_hunks(store, old, new) if old != new else "", remarks)


def _compute_hunks(store: Store, old: bytes, new: bytes) -> str:
    with store.write_temporary_files(old, new) as paths:
        output = store.git.run_command("diff", "--no-index", "--text", *paths, max_status=1)
    return output[output.index(b"\n@@") + 1 :].decode(errors="backslashreplace")


def _read_content(store: Store, entry: Entry | None) -> bytes:
    return store.blobs.read_blob(entry) if entry and not is_directory(entry) else b""
