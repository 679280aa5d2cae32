"""Each run is leased to its node. Any node finalizes a run whose lease has expired."""

import logging
import time
from collections.abc import AsyncIterator, Collection

import asyncpg

from mao_protocol import events
from mao_protocol.phases import Phase
from mao_protocol.step import ModelStep
from mao_server.db.engine import DB, LEASE_DB, Row
from mao_server.db.statement import Statement
from mao_server.runs.finalization import RunOutcome, end_run, finalize_step
from mao_server.runs.metering import report_outcome
from mao_server.stream import event_log

HEARTBEAT_SECONDS = 1
LEASE_SECONDS = 5
_logger = logging.getLogger(__name__)
_REAPED_OUTCOME = RunOutcome(
    Phase.FAILED,
    "The server stopped during this run. The partial answer is kept; /retry runs it again.",
    "server_lost",
    is_reaped=True,
)

# A locked row is being written by its owner, which renews the lease too.
_RENEW_LEASES = """
    WITH renewed AS (
        UPDATE run SET heartbeat_at = clock_timestamp() WHERE id = ANY(ARRAY(
            SELECT id FROM run WHERE id = ANY($1) AND ended_at IS NULL
            FOR NO KEY UPDATE SKIP LOCKED
        ))
    )
    SELECT id FROM run WHERE id = ANY($1) AND (cancel_requested OR reaped)
"""
_EXPIRED = f"ended_at IS NULL AND heartbeat_at < clock_timestamp() - interval '{LEASE_SECONDS} s'"
_FIND_EXPIRED = Statement(f"SELECT id, session FROM run WHERE {_EXPIRED}")
_LOCK_SESSION = Statement("SELECT * FROM session WHERE id = $session FOR NO KEY UPDATE SKIP LOCKED")
_LOCK_EXPIRED = Statement(f"SELECT * FROM run WHERE id = $run AND {_EXPIRED} FOR NO KEY UPDATE")


class DatabaseUptime:
    """Continuous database connectivity. After an outage or a suspend, all leases look expired."""

    def __init__(self) -> None:
        self._start_time = self._last_success = time.time()  # `monotonic` pauses on suspend

    def record_success(self) -> None:
        now = time.time()
        if not 0 <= now - self._last_success <= 2 * HEARTBEAT_SECONDS:
            self._start_time = now
        self._last_success = now

    def record_failure(self) -> None:
        self._last_success = 0

    @property
    def seconds(self) -> float:
        is_connected = time.time() - self._last_success <= 2 * HEARTBEAT_SECONDS
        return self._last_success - self._start_time if is_connected else 0


async def renew_leases(run_ids: Collection[int]) -> list[int]:
    """Return the subset of `run_ids` that another node has cancelled or reaped."""
    return [row[0] for row in await LEASE_DB.fetch_rows(_RENEW_LEASES, [list(run_ids)])]


async def reap_expired_runs(own_run_ids: Collection[int]) -> AsyncIterator[Row]:
    """Finalize the expired runs of other nodes, and yield their sessions."""
    for run_id, session_id in await _FIND_EXPIRED.fetch_rows():
        if run_id in own_run_ids:
            continue
        try:
            session = await _reap_run(session_id, run_id, keep_answer=True)
        except asyncpg.PostgresError:
            # Otherwise this run, and each one after it in the result, would never be reaped.
            _logger.exception("Failed to store the partial answer of run %d", run_id)
            session = await _reap_run(session_id, run_id, keep_answer=False)
        if session:
            report_outcome(session, run_id, _REAPED_OUTCOME)
            yield session


async def _reap_run(session_id: int, run_id: int, keep_answer: bool) -> Row | None:
    async with DB.transaction():
        session = await _LOCK_SESSION.fetch_row(session=session_id)
        run = await _LOCK_EXPIRED.fetch_row(run=run_id) if session else None
        if not (session and run):
            return None
        step = await _replay_unstored_step(run) if keep_answer else ModelStep()
        final_events = await finalize_step(session, run_id, step, _REAPED_OUTCOME)
        stream = event_log.RunStream(session_id, run["execution_id"], run["base"])
        batch = stream.encode_batch(final_events, after_position=run["position"])
        await event_log.append_batches({run_id: batch})
        await end_run(run_id, _REAPED_OUTCOME)
    return session


async def _replay_unstored_step(run: Row) -> ModelStep:
    step = ModelStep()
    batches = (await event_log.read_batches({run["session"]: run["checkpoint"]}))[run["session"]]
    for frame in map(events.decode_frame, event_log.iter_frames_after(run["checkpoint"], batches)):
        step = step.apply_event(frame.event) if frame else step
    return step
