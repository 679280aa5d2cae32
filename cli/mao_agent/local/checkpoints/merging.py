"""Three-way merges of entries, and the composition of successive changes."""

import stat
from collections.abc import Iterable

from mao_agent.local.checkpoints.entries import (
    Change,
    Entry,
    Tree,
    create_excluded_entry,
    is_directory,
    is_regular_file,
)
from mao_agent.local.checkpoints.git import GitError
from mao_agent.local.checkpoints.store import Store


class ConflictError(Exception):
    pass


def read_entry(store: Store, tree: Tree, path: bytes, stored: Entry | None = None) -> Entry | None:
    """Read `path` from the disk and store its content, regardless of ignore rules."""
    if (status := tree.read_status(path)) is None:
        return None
    if stat.S_ISDIR(status.st_mode):
        return Entry(status.st_mode)
    if (content := tree.read_content(path, status)) is None:
        return create_excluded_entry(status)
    return store.blobs.add_blob(status.st_mode, content, stored)


def merge_change(store: Store, change: Change, current: Entry | None) -> Entry | None:
    """Return `current` with `change` applied, or raise `ConflictError`."""
    base, target = change.before, change.after
    if current == base:
        return target
    if target in (current, base):
        return current
    if is_directory(base) and not change.has_content and (current is None or is_directory(current)):
        return base and current and target and Entry(_merge_modes(base, current, target))
    if is_directory(current) and is_directory(target):
        return current
    if not (base and current and target) or current.is_excluded or change.is_excluded:
        raise ConflictError
    if not all(map(is_regular_file, (base, current, target))):
        raise ConflictError
    content = _merge_contents(store, base, current, target)
    return store.blobs.add_blob(_merge_modes(base, current, target), content)


def _merge_modes(base: Entry, current: Entry, target: Entry) -> int:
    changed_bits = base.mode ^ target.mode
    return current.mode & ~changed_bits | target.mode & changed_bits


def _merge_contents(store: Store, base: Entry, current: Entry, target: Entry) -> bytes:
    if target.object_id in (base.object_id, current.object_id):
        return store.blobs.read_blob(current)
    if current.object_id == base.object_id:
        return store.blobs.read_blob(target)
    with store.write_temporary_files(*map(store.blobs.read_blob, (current, base, target))) as paths:
        try:
            return store.git.run_command("merge-file", "--stdout", *paths)
        except GitError:  # overlapping edits, or a binary file
            raise ConflictError from None


def compose_changes(store: Store, changes: Iterable[Change]) -> list[Change]:
    """Combine the successive `changes` of each path, sorted by path.

    An edit by someone else between two changes is moved to both sides of the result. If it
    overlaps the first change, the two stay separate.
    """
    sequences: dict[bytes, list[Change]] = {}
    for change in changes:
        sequence = sequences.setdefault(change.path, [])
        try:
            before = (
                merge_change(store, sequence[-1].swap_sides(), change.before) if sequence else None
            )
        except ConflictError:
            sequence.append(change)
        else:
            sequence[-1:] = [Change(change.path, before, change.after) if sequence else change]
    return [c for path in sorted(sequences) for c in sequences[path] if c.before != c.after]
