"""Computes what a rewind, redo or merge would write. The workspace is only read."""

import os
from collections.abc import Iterable
from typing import Literal

import msgspec

from mao_agent.local.checkpoints.entries import (
    Change,
    Entry,
    Tree,
    format_path,
    is_directory,
    is_regular_file,
    iterate_parents,
)
from mao_agent.local.checkpoints.merging import (
    ConflictError,
    compose_changes,
    merge_change,
    read_entry,
)
from mao_agent.local.checkpoints.store import Store


class Plan(msgspec.Struct):
    action: Literal["rewind", "redo", "merge"]
    workspace: str
    round_ids: list[str] = []  # the oldest first
    source: str = ""  # the worktree that is merged
    writes: list[Change] = []  # sorted by path
    conflicts: list[str] = []
    excluded_paths: list[str] = []  # changed, but their content is not stored
    redo_changes: dict[str, list[Change]] = {}  # by rewound round
    merged_changes: list[Change] = []  # as they are in `source`
    saved_writes: list[Change] = []  # the `writes` whose `before` is copied first
    is_incomplete: bool = False  # some changes were not recorded, or have expired
    is_ambiguous: bool = False  # commands of another session ran at the same time


class Planner:
    """Applies changes to an in-memory overlay of the workspace."""

    def __init__(self, store: Store) -> None:
        self._store, self._tree = store, Tree(store.workspace)
        self._initial: dict[bytes, Entry | None] = {}
        self._overlay: dict[bytes, Entry | None] = {}
        self._conflicts: set[bytes] = set()
        self._command_paths: set[bytes] = set()  # changed by commands of the rewound rounds
        self.excluded_labels: dict[bytes, str] = {}

    def apply_changes(self, changes: Iterable[Change]) -> list[Change]:
        """Return the effect of `changes` on the overlay."""
        effects = []
        for change in changes:
            path = change.path
            if change.is_excluded or path in self.excluded_labels:
                self.excluded_labels[path] = change.label
                continue
            try:
                current = self._get_entry(path, change.before)
                if current and current.is_excluded:
                    self.excluded_labels[path] = change.label
                elif (merged := merge_change(self._store, change, current)) != current:
                    self._overlay[path] = merged
                    effects.append(Change(path, current, merged))
            except ConflictError, PermissionError:
                self._conflicts.add(path)
        return effects

    def rewind_round(self, round_id: str) -> list[Change]:
        """Return the changes that redo the round."""
        recorded = self._store.read_round(round_id)
        self._command_paths.update(change.path for change in recorded if change.is_from_command)
        changes = compose_changes(self._store, recorded)
        effects = self.apply_changes(change.swap_sides() for change in reversed(changes))
        return [effect.swap_sides() for effect in reversed(effects)]

    def complete_plan(self, plan: Plan) -> Plan:
        for path in sorted(self._overlay, reverse=True):  # children before their parents
            if is_directory(self._initial[path]) and not is_directory(self._overlay[path]):
                self._check_removed_directory(path)
        changes = (Change(path, self._initial[path], self._overlay[path]) for path in self._overlay)
        plan.writes = sorted((c for c in changes if c.before != c.after), key=lambda c: c.path)
        self._conflicts.update(write.path for write in plan.writes if not self._can_write(write))
        plan.saved_writes = [
            write
            for write in plan.writes
            if write.path in self._command_paths and is_regular_file(write.before)
        ]
        plan.conflicts = [format_path(path) for path in sorted(self._conflicts)]
        plan.excluded_paths = sorted(self.excluded_labels.values())
        return plan

    def _get_entry(self, path: bytes, stored: Entry | None = None) -> Entry | None:
        if path not in self._initial:
            self._initial[path] = read_entry(self._store, self._tree, path, stored)
        return self._overlay.get(path, self._initial[path])

    def _check_removed_directory(self, path: bytes) -> None:
        """A directory that holds other paths stays. That conflicts with a file in its place."""
        try:
            children = [path + b"/" + name for name in os.listdir(self._tree.prefix + path)]
        except PermissionError:
            children = [path + b"/"]
        if any(self._overlay.get(child, True) for child in children):
            if self._overlay[path]:
                self._conflicts.add(path)
            self._overlay[path] = self._initial[path]

    def _can_write(self, write: Change) -> bool:
        parents = list(iterate_parents(write.path))
        entries = filter(None, map(self._get_entry, parents)) if write.after else ()
        if not all(map(is_directory, entries)):
            return False
        # A directory that is itself restored is made writable first.
        parent = next((path for path in parents if self._tree.read_status(path)), b"")
        is_restored = self._overlay.get(parent, self._initial.get(parent)) != self._initial.get(
            parent
        )
        return is_restored or os.access(self._tree.prefix + parent, os.W_OK)
