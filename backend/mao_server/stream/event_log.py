"""The event log: numbered frames, for reconnects, late subscribers, other nodes and recovery."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from mao_protocol.events import ContentDelta, Event, Frame, ThinkingDelta
from mao_server.db.statement import Statement

RETENTION_MINUTES = 10
DELTA_TYPES = ContentDelta, ThinkingDelta


class Batch(NamedTuple):
    first_position: int  # the position of the first frame
    frames: list[str]

    @property
    def last_position(self) -> int:
        return self.first_position + len(self.frames) - 1

    def get_frames_after(self, position: int) -> list[str]:
        return self.frames[max(position + 1 - self.first_position, 0) :]


class RunStream(NamedTuple):
    """Encodes a run's events as frames. A frame's `seq` is its log position minus the base."""

    session_id: int
    execution_id: str
    base_position: int

    def encode_batch(self, events: Iterable[Event], after_position: int) -> Batch:
        frames = []
        for seq, event in enumerate(events, after_position + 1 - self.base_position):
            event.execution_id = self.execution_id
            frames.append(Frame(self.session_id, event, seq).encode())
        return Batch(after_position + 1, frames)


# Updating the run's row first fences a stale owner: nothing is appended after the run ends.
_APPEND_QUERIES = """
    WITH batch AS (
        SELECT * FROM unnest($runs::bigint[], $firsts::bigint[], $lasts::bigint[], $frames::text[])
            AS batch (run, first, last, frames)
    ), active AS (
        UPDATE run SET position = greatest(position, last), heartbeat_at = clock_timestamp(),
            checkpoint = coalesce($checkpoint, checkpoint)
        FROM batch WHERE run.id = ANY($runs) AND run.id = batch.run AND ended_at IS NULL
        RETURNING run.id, session, owner, first, last, frames
    ), stored AS (
        INSERT INTO log_batch (session, first, last, frames)
        SELECT session, first, last, frames FROM active WHERE first <= last
    )
"""
_APPEND_BATCHES = Statement(f"{_APPEND_QUERIES} SELECT id FROM active")
_READ_BATCHES = Statement("""
    SELECT batch.* FROM unnest($sessions::bigint[], $positions::bigint[]) AS start (id, position),
    LATERAL (
        SELECT session, first, frames FROM log_batch
        WHERE session = start.id AND last > start.position ORDER BY last
    ) batch
""")
PRUNE_BATCHES = Statement(f"""
    WITH old AS (
        UPDATE run SET pruned = true WHERE id IN (
            SELECT id FROM run
            WHERE NOT pruned AND ended_at < now() - interval '{RETENTION_MINUTES} minutes'
            FOR NO KEY UPDATE SKIP LOCKED
        ) RETURNING session, position
    )
    DELETE FROM log_batch USING old WHERE log_batch.session = old.session AND last <= old.position
""")


def combine_with_append(sql: str) -> Statement:
    """Return an append that also executes `sql`, which selects the run's row from `active`."""
    return Statement(f"{_APPEND_QUERIES}, combined AS ({sql}) SELECT id FROM active")


async def append_batches(
    batches: Mapping[int, Batch],
    checkpoint: int | None = None,
    statement: Statement = _APPEND_BATCHES,
    **values: object,
) -> set[int]:
    """Append `batches`, keyed by run id, in one statement. Return the ids of the active runs.

    Another `statement` is a result of `combine_with_append`, and has the parameters `values`.
    """
    rows = await statement.fetch_rows(
        runs=list(batches),
        firsts=[batch.first_position for batch in batches.values()],
        lasts=[batch.last_position for batch in batches.values()],
        frames=["\n".join(batch.frames) for batch in batches.values()],
        checkpoint=checkpoint,
        **values,
    )
    return {row[0] for row in rows}


async def read_batches(positions: Mapping[int, int]) -> dict[int, list[Batch]]:
    """For each session id in `positions`, return the batches that end after its position."""
    session_ids, start_positions = list(positions), list(positions.values())
    rows = await _READ_BATCHES.fetch_rows(sessions=session_ids, positions=start_positions)
    batches_by_session = defaultdict(list)
    for session_id, first_position, frames in rows:
        batches_by_session[session_id].append(Batch(first_position, frames.split("\n")))
    return batches_by_session


def iter_frames_after(position: int, batches: Iterable[Batch]) -> Iterator[str]:
    for batch in batches:
        yield from batch.get_frames_after(position)
        position = max(position, batch.last_position)


def merge_deltas(events: Iterable[Event]) -> Iterator[tuple[int, Event]]:
    """Merge consecutive deltas. Yield each event with the index of its last input event."""
    last_index = -1
    for _, group in groupby(events, type):
        siblings = list(group)
        if isinstance(merged := siblings[0], DELTA_TYPES):
            merged.delta = "".join([event.delta for event in siblings])  # type: ignore[attr-defined]
            yield last_index + len(siblings), merged
        else:
            yield from enumerate(siblings, last_index + 1)
        last_index += len(siblings)
