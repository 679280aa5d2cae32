"""Attributes each change to the tool call that was running when a scan found it.

A change that is found while no call runs is the user's, and belongs to no round.
"""

import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import NamedTuple

from msgspec.structs import replace

from mao_agent.local.checkpoints.entries import Change
from mao_agent.local.checkpoints.moves import exclude_moved_files
from mao_agent.local.checkpoints.scan import Scanner
from mao_agent.local.checkpoints.store import Store
from mao_protocol.discovery import hold_file_lock, is_locked


class Call(NamedTuple):
    round_id: str
    path: bytes | None  # None for a command, which can change any path
    started_at_ns: int = 0  # when its lock file was created, by the file system's clock


def list_running_calls(store: Store, workspace: str | None) -> list[Call]:
    """Return the calls in `workspace`, or in any if it is None, the newest first."""
    query = """SELECT name, round_id, path FROM call
        WHERE name IS NOT NULL AND workspace = coalesce(?, workspace) ORDER BY rowid DESC"""
    rows = store.database.execute(query, (workspace,))
    calls = []
    for name, round_id, path in rows:
        with suppress(FileNotFoundError):
            if is_locked(lock_file := store.directory / name):
                calls.append(Call(round_id, path, lock_file.stat().st_mtime_ns))
    return calls


def record_changes(store: Store, paths: Iterable[bytes] | None) -> None:
    """Scan `paths`, or the whole workspace if it is None."""
    scanner = Scanner(store)
    changes = scanner.scan_workspace() if paths is None else scanner.scan_paths(paths)
    _attribute_changes(store, changes)


def _attribute_changes(store: Store, changes: Sequence[Change]) -> None:
    """If commands of several rounds overlap, the newest gets the changes, marked as ambiguous."""
    if not (changes and (calls := list_running_calls(store, store.key))):
        return
    # Only a command starts with a full scan, which records the files that older calls created.
    reference_call = next((call for call in calls if call.path is None), calls[-1])
    changes = exclude_moved_files(store.workspace, changes, reference_call.started_at_ns)
    command_rounds = list(dict.fromkeys(call.round_id for call in calls if call.path is None))
    steps: defaultdict[tuple[str, bool], list[Change]] = defaultdict(list)
    for change in changes:
        prefix = change.path + b"/"
        writers = (call for call in calls if call.path and (call.path + b"/").startswith(prefix))
        if writer := next(writers, None):
            steps[writer.round_id, False].append(change)
        elif command_rounds:
            step = steps[command_rounds[0], len(command_rounds) > 1]
            step.append(replace(change, is_from_command=True))
            for round_id in command_rounds[1:]:
                steps.setdefault((round_id, True), [])
    for (round_id, is_ambiguous), step_changes in steps.items():
        store.add_step(round_id, step_changes, is_ambiguous)


def mark_incomplete(store: Store, owner: str, round_id: str) -> None:
    with store.hold_lock():
        store.add_owner(owner, round_id)
        store.database.execute("INSERT INTO call (round_id) VALUES (?)", (round_id,))


@contextmanager
def record_call(
    store: Store, owner: str, call: Call, on_result_read: Callable[[], object] = lambda: None
) -> Iterator[None]:
    """Record the changes during the block as part of `call.round_id`.

    After `on_result_read`, later writes are no longer attributed to the call. `store` remains
    locked until the changes are stored, so the caller need not wait for that.
    """
    name = f"call-{os.urandom(8).hex()}"
    with ExitStack() as stack:
        with store.hold_lock():
            record_changes(store, None if call.path is None else [call.path])
            stack.callback((store.directory / name).unlink, missing_ok=True)
            stack.enter_context(hold_file_lock(store.directory / name))
            with store.skip_disk_flush():
                store.add_owner(owner, call.round_id)
                row = name, store.key, call.round_id, call.path
                store.database.execute("INSERT INTO call VALUES (?, ?, ?, ?)", row)
                store.database.execute("UPDATE state SET used_at = ?", (time.time(),))
        yield
        with store.hold_lock():
            scanner = Scanner(store)
            if call.path is None:
                _attribute_changes(store, scanner.scan_workspace())
                on_result_read()
            else:
                scanner.preload_file(call.path)
                on_result_read()
                _attribute_changes(store, scanner.scan_paths([call.path]))
            store.database.execute("DELETE FROM call WHERE name = ?", (name,))
            if call.path is None:
                scanner.update_index()
