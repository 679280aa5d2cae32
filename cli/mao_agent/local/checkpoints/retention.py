"""Which sessions own a round's checkpoints, and when these are deleted."""

import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from mao_agent.config.worktrees import get_origin
from mao_agent.errors import CliError
from mao_agent.local.checkpoints.calls import list_running_calls
from mao_agent.local.checkpoints.journal import read_journal
from mao_agent.local.checkpoints.replaced_files import remove_expired_copies
from mao_agent.local.checkpoints.store import Store, decode_changes, list_origins, open_store
from mao_protocol.limits import MIB

MAX_AGE_SECONDS = 30 * 86400
MAX_HISTORY_BYTES = 1024 * MIB  # per workspace, besides the current version of each file
MAX_REPLACED_BYTES = 128 * MIB  # between two prunings
_PRUNE_INTERVAL_SECONDS = 86400


def share_rounds(source: str, target: str, round_ids: Collection[str] | None = None) -> None:
    """Make `target` an owner of the rounds of `source`, or of those among `round_ids`."""
    for origin in list_origins():
        with open_store(origin) as store:
            query = "SELECT round_id FROM owner WHERE owner = ?"
            for round_id in store.select_values(str, query, source):
                if round_ids is None or round_id in round_ids:
                    store.add_owner(target, round_id)


def transfer_rounds(source: str, target: str) -> None:
    for origin in list_origins():
        with open_store(origin) as store:
            query = "UPDATE OR REPLACE owner SET owner = ? WHERE owner = ?"
            store.database.execute(query, (target, source))


def purge_checkpoints(owners: Iterable[str]) -> None:
    """Erase the rounds that only `owners` own, with the file contents that only they refer to."""
    rows = [(owner,) for owner in owners]
    for origin in list_origins():
        with open_store(origin) as store:
            if store.database.executemany("DELETE FROM owner WHERE owner = ?", rows).rowcount:
                store.database.execute("PRAGMA secure_delete = ON")
                query = "SELECT round_id FROM step EXCEPT SELECT round_id FROM owner"
                _delete_rounds(store, store.select_values(str, query))
                _collect_garbage(store)


def prune_if_due(own_store: Store) -> None:
    """Enforce the limits on `own_store`, and daily on the stores no longer in use."""
    now = time.time()
    with own_store.hold_lock():
        query = "SELECT pruned_at, replaced_bytes FROM state"
        pruned_at, replaced_bytes = own_store.database.execute(query).fetchone()
        is_time_due = now - pruned_at > _PRUNE_INTERVAL_SECONDS
        if is_time_due or replaced_bytes > MAX_REPLACED_BYTES:
            _prune_store(own_store, now)
    if is_time_due:
        remove_expired_copies(now - MAX_AGE_SECONDS)
    for origin in list_origins() if is_time_due else ():
        with suppress(CliError), open_store(origin) as store:
            used_at, pruned_at = store.database.execute(
                "SELECT used_at, pruned_at FROM state"
            ).fetchone()
            if pruned_at <= used_at + MAX_AGE_SECONDS < now:
                _prune_store(store, now)


def _delete_rounds(store: Store, round_ids: Iterable[str]) -> None:
    """Each keeps a marker, so that its rewind in any session reports the missing checkpoint."""
    rows = [(round_id,) for round_id in round_ids]
    store.database.executemany("DELETE FROM step WHERE round_id = ?", rows)
    store.database.executemany("DELETE FROM call WHERE round_id = ?", rows)
    store.database.executemany("INSERT INTO call (round_id) VALUES (?)", rows)
    store.database.executemany("UPDATE undo SET changes = x'90' WHERE round_id = ?", rows)  # []


def _prune_store(store: Store, now: float) -> None:
    sizes: dict[str, int] = {}
    total_bytes, expired_ids = 0, set()
    query = "SELECT round_id, created_at, changes FROM step ORDER BY rowid DESC"
    for round_id, created_at, data in store.database.execute(query).fetchall():
        for entry in (e for c in decode_changes(data) for e in (c.before, c.after) if e):
            total_bytes += 0 if entry.object_id in sizes else entry.size
            sizes[entry.object_id] = entry.size
        if total_bytes > MAX_HISTORY_BYTES or now - created_at > MAX_AGE_SECONDS:
            expired_ids.add(round_id)
    _delete_rounds(store, expired_ids)
    used_at, replaced_bytes = store.database.execute(
        "SELECT used_at, replaced_bytes FROM state"
    ).fetchone()
    store.database.execute("UPDATE state SET pruned_at = ?", (now,))
    if expired_ids or replaced_bytes > MAX_REPLACED_BYTES or now - used_at > MAX_AGE_SECONDS:
        _collect_garbage(store)


def _collect_garbage(store: Store) -> None:
    if any(get_origin(Path(entry.plan.workspace)) == store.origin for entry in read_journal()):
        return  # the journal refers to blobs that no record does
    if not (
        store.select_values(int, "SELECT 1 FROM step LIMIT 1") or list_running_calls(store, None)
    ):
        store.database.execute("DELETE FROM file WHERE workspace NOT LIKE 'base:%'")
        for index in store.directory.glob("index-*"):
            index.unlink()
    store.database.execute("UPDATE state SET replaced_bytes = 0")
    store.commit()
    object_ids = set(store.select_values(str, "SELECT object_id FROM file"))
    for table in "step", "undo", "merge":
        changes = store.read_changes(f"SELECT changes FROM {table}")
        object_ids.update(e.object_id for c in changes for e in (c.before, c.after) if e)
    store.blobs.retain_blobs(object_ids)
    store.database.execute("VACUUM")
    store.database.execute("PRAGMA wal_checkpoint(TRUNCATE)")  # the log has the erased records
