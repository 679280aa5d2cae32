"""Rewind, redo and merge of files: plan, journal, call the server, then write.

The server's reply decides an operation. After a crash, the journaled request is repeated with the
same idempotency key, and the operation is completed or aborted according to the reply.
"""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from mao_agent.config.worktrees import find_worktree_root, get_origin
from mao_agent.errors import CliError
from mao_agent.local.checkpoints import journal
from mao_agent.local.checkpoints.apply import PlanWriter
from mao_agent.local.checkpoints.calls import record_changes
from mao_agent.local.checkpoints.entries import Change, format_path
from mao_agent.local.checkpoints.planning import Plan, Planner
from mao_agent.local.checkpoints.replaced_files import save_replaced_files
from mao_agent.local.checkpoints.scan import Scanner
from mao_agent.local.checkpoints.store import (
    Store,
    encode_changes,
    get_store_directory,
    open_store,
    translate_store_errors,
)
from mao_agent.local.checkpoints.worktrees import read_unmerged_changes
from mao_agent.local.workspace import resolve_workspace
from mao_agent.output.i18n import _

_MAX_LISTED_PATHS = 20


def plan_rewind(workspace: Path, round_ids: Sequence[str]) -> Plan:
    """`round_ids` are ordered oldest first. Those that are already rewound are skipped."""
    return _compute_plan(Plan("rewind", str(resolve_workspace(workspace)), list(round_ids)))


def plan_redo(workspace: Path, round_ids: Sequence[str]) -> Plan:
    return _compute_plan(Plan("redo", str(resolve_workspace(workspace)), list(round_ids)))


def plan_merge(workspace: Path, side_workspace: Path) -> Plan:
    """The plan is empty unless `side_workspace` is a separate worktree."""
    target, source = resolve_workspace(workspace), resolve_workspace(side_workspace)
    if source == target or not find_worktree_root(source):
        return Plan("merge", str(target))
    if get_origin(source) != get_origin(target):
        raise CliError(
            _("That worktree is a copy of another workspace: {path}", path=get_origin(source))
        )
    return _compute_plan(Plan("merge", str(target), source=str(source)))


def _has_records(plan: Plan) -> bool:
    return (
        bool(plan.round_ids or plan.source) and get_store_directory(Path(plan.workspace)).exists()
    )


def _compute_plan(request: Plan) -> Plan:
    if not _has_records(request):
        return request
    with open_store(Path(request.workspace)) as store:
        return _build_plan(store, request)


def _build_plan(store: Store, request: Plan) -> Plan:
    plan = Plan(request.action, request.workspace, request.round_ids, request.source)
    planner, undone_ids = Planner(store), store.list_undone_rounds()
    incomplete_ids = store.select_values(str, "SELECT round_id FROM call")
    if plan.action == "merge":
        changes = read_unmerged_changes(store, Path(plan.source))
        planner.apply_changes(changes)
        plan.merged_changes = [c for c in changes if c.path not in planner.excluded_labels]
    elif plan.action == "redo":
        query = "SELECT changes FROM undo WHERE workspace = ? AND round_id = ?"
        for round_id in filter(undone_ids.__contains__, plan.round_ids):
            planner.apply_changes(store.read_changes(query, store.key, round_id))
            plan.is_incomplete |= not store.read_round(round_id) and round_id in incomplete_ids
    else:
        round_ids = set(plan.round_ids) - undone_ids
        recorded_ids = round_ids.intersection(store.select_values(str, "SELECT round_id FROM step"))
        for round_id in filter(recorded_ids.__contains__, reversed(plan.round_ids)):
            plan.redo_changes[round_id] = planner.rewind_round(round_id)
        ambiguous_ids = store.select_values(str, "SELECT round_id FROM step WHERE is_ambiguous")
        plan.is_incomplete = not round_ids.isdisjoint(incomplete_ids)
        plan.is_ambiguous = not round_ids.isdisjoint(ambiguous_ids)
    return planner.complete_plan(plan)


def format_paths(labels: Sequence[str]) -> str:
    return ", ".join(_limit_lines(labels))


def _limit_lines(lines: Sequence[str]) -> list[str]:
    omitted_count = len(lines) - _MAX_LISTED_PATHS
    remainder = [_("… and {count} more", count=omitted_count)] * (omitted_count > 0)
    return [*lines[:_MAX_LISTED_PATHS], *remainder]


def describe_changes(changes: Sequence[Change]) -> list[str]:
    """Return a line for each change. A directory is omitted if a path inside it is listed."""
    parents = {change.path.rpartition(b"/")[0] for change in changes}
    listed = (change for change in changes if change.has_content or change.path not in parents)
    return _limit_lines(
        [f"{'D' if not c.after else 'M' if c.before else 'A'} {c.label}" for c in listed]
    )


def describe_plan(plan: Plan) -> list[str]:
    lines = describe_changes(plan.writes)
    if plan.excluded_paths:
        paths = format_paths(plan.excluded_paths)
        lines.append(_("Left as they are (ignored, too large or moved in): {paths}", paths=paths))
    if plan.is_incomplete:
        lines.append(_("Some file changes have no checkpoint, and stay."))
    if plan.is_ambiguous:
        lines.append(_("Another session ran commands here at the same time, so check this list."))
    return lines


def check_conflicts(plan: Plan) -> None:
    if plan.conflicts:
        paths = format_paths(plan.conflicts)
        raise CliError(_("Nothing was changed, because these files conflict: {paths}", paths=paths))


class Operation:
    """Call exactly one of `apply_plan`, `discard_plan` and `release_lock`."""

    def __init__(self, entry: journal.JournalEntry, lock_file: BinaryIO | None) -> None:
        """`lock_file` is None if no file is affected, and nothing was journaled."""
        self._entry, self._lock_file = entry, lock_file
        self.request, self.plan = entry.request, entry.plan

    def apply_plan(self, round_id: str | None = None) -> list[str]:
        """Write the files, and return warnings. `round_id` is the round that a merge added."""
        if not self._lock_file:
            return []
        try:
            # A deleted workspace is not created again.
            warnings = self._write_files(round_id) if os.path.isdir(self.plan.workspace) else []
            self.discard_plan()
        finally:
            self.release_lock()
        return warnings

    def discard_plan(self) -> None:
        if self._lock_file:
            with translate_store_errors():
                self._entry.path.unlink()
        self.release_lock()

    def release_lock(self) -> None:
        """Leave the operation in the journal, for `claim_pending_operations`."""
        if self._lock_file:
            self._lock_file.close()

    def _write_files(self, round_id: str | None) -> list[str]:
        plan, operation_id = self.plan, self._entry.id
        with open_store(Path(plan.workspace)) as store:
            query = "INSERT OR IGNORE INTO completed_operation VALUES (?)"
            if not store.database.execute(query, (operation_id,)).rowcount:
                return []
            warnings = []
            if plan.saved_writes:
                directory = save_replaced_files(store, plan.saved_writes, operation_id)
                text = _(
                    "Copies of the replaced files are kept for 30 days in {path}", path=directory
                )
                warnings.append(text)
            # The two scans keep these writes out of any command that another session is running.
            paths = [write.path for write in plan.writes]
            record_changes(store, paths)
            conflicts = PlanWriter(store, operation_id).write_changes(plan.writes)
            Scanner(store).scan_paths([*paths, *filter(None, conflicts.values())])
            self._save_records(store, round_id or operation_id)
        return warnings + [_describe_late_conflict(*paths) for paths in conflicts.items()]

    def _save_records(self, store: Store, round_id: str) -> None:
        plan, database = self.plan, store.database
        if plan.action == "merge":
            store.add_step(round_id, plan.writes, is_ambiguous=False)
            store.add_owner(self._entry.owner, round_id)
            row = plan.source, store.key, round_id, encode_changes(plan.merged_changes)
            database.execute("INSERT INTO merge VALUES (?, ?, ?, ?)", row)
        elif plan.action == "redo":
            keys = ((store.key, redone_id) for redone_id in plan.round_ids)
            database.executemany("DELETE FROM undo WHERE workspace = ? AND round_id = ?", keys)
        else:
            rows = ((store.key, key, encode_changes(c)) for key, c in plan.redo_changes.items())
            database.executemany("REPLACE INTO undo VALUES (?, ?, ?)", rows)


def _describe_late_conflict(path: bytes, saved_path: bytes) -> str:
    text = _("{path} changed in the meantime, and was left as it is.", path=format_path(path))
    if saved_path:
        text += " " + _("The other version is in {path}.", path=format_path(saved_path))
    return text


def begin_operation(plan: Plan, owner: str, request: str) -> Operation:
    """Plan again and write the journal. `request` is what recovery needs to repeat the call."""
    entry = journal.JournalEntry(os.urandom(6).hex(), owner, request, plan)
    if not _has_records(plan):
        return Operation(entry, None)
    with open_store(Path(plan.workspace)) as store:
        for other in journal.read_journal():
            is_same_server = other.server_identity == entry.server_identity
            if is_same_server and other.plan.workspace == plan.workspace:
                raise CliError(_("Another rewind or merge in this workspace has not finished."))
        entry.plan = _build_plan(store, plan)
        check_conflicts(entry.plan)
        store.commit()
        return Operation(entry, journal.write_journal_entry(entry))


def claim_pending_operations(server_identity: str) -> list[Operation]:
    """Lock and return the operations that a process left unfinished."""
    with translate_store_errors():
        entries = [e for e in journal.read_journal() if e.server_identity == server_identity]
        return [Operation(e, file) for e in entries if (file := journal.lock_journal_entry(e))]
