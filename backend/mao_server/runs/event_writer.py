"""Assigns log positions to a run's events, logs them, and delivers them to subscribers.

Only deltas are delivered before they are committed, so a crash loses at most the last deltas.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import AsyncExitStack

from mao_protocol import events
from mao_protocol.step import ModelStep
from mao_server.background import BackgroundTask, retry_during_outage, spawn_task
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement
from mao_server.runs.admission import AcceptedRun
from mao_server.runs.finalization import RunOutcome, end_run
from mao_server.stream import event_log
from mao_server.stream.bus import Bus, LogAppended
from mao_server.stream.event_log import Batch
from mao_server.stream.hub import Hub

type SessionChange = Callable[[Row], Awaitable[Sequence[events.Event]]]
# Logs the buffered frames. Returns the events that it has added, and their frames.
type _Commit = Callable[[], Awaitable[tuple[Sequence[events.Event], list[str]]]]

FLUSH_SECONDS = 0.05
_COALESCE_SECONDS = 0.005

# Lock order: session, then run. The reaper needs the session lock, so it cannot interleave.
_LOCK_RUN = Statement("""
    SELECT session.*, run.position, run.reaped
    FROM session, run WHERE session.id = $session AND run.id = $run
    FOR NO KEY UPDATE OF session, run
""")


class LeaseLostError(Exception):
    """The lease expired, and another node has finalized the run."""


class EventWriter:
    def __init__(self, accepted: AcceptedRun, hub: Hub, bus: Bus, flusher: BackgroundTask) -> None:
        self.run_id = accepted.run_id
        self.stream = accepted.stream
        self.step = ModelStep()
        self.log_lock = asyncio.Lock()
        self._hub = hub
        self._bus = bus
        self._flusher = flusher
        self._logged_position = self._sent_position = accepted.initial_batch.last_position
        self._backlog: list[events.Event] = []
        self._unlogged: list[tuple[str, bool]] = []  # (frame, is_delta)
        self._is_committing = False
        self._has_stored_step = False

    def emit_event(self, event: events.Event) -> None:
        if not self._backlog:
            # Deferred, so that deltas from the same socket read are merged.
            asyncio.get_running_loop().call_soon(self._dispatch_backlog)
        self._backlog.append(event)

    @property
    def has_unlogged_frames(self) -> bool:
        return bool(self._unlogged)

    @property
    def _last_position(self) -> int:
        return self._logged_position + len(self._unlogged)

    def get_unlogged_batch(self) -> Batch:
        return Batch(self._logged_position + 1, [frame for frame, _ in self._unlogged])

    def get_sent_unlogged_batch(self) -> Batch:
        sent_frames = self._unlogged[: self._sent_position - self._logged_position]
        return Batch(self._logged_position + 1, [frame for frame, _ in sent_frames])

    def mark_logged(self, position: int) -> None:
        logged_count = position - self._logged_position
        self._deliver_frames(min_count=logged_count)
        del self._unlogged[:logged_count]
        self._logged_position = position

    def _dispatch_backlog(self) -> None:
        if self._is_committing:
            return
        self._number_backlog()
        if self._unlogged:
            self._deliver_frames()
            if self._sent_position >= self._last_position:  # no frame is waiting for a commit
                self._flusher.schedule_run(FLUSH_SECONDS)
            elif self._has_stored_step and not self._unlogged[-1][1]:
                self._flusher.schedule_run(_COALESCE_SECONDS)  # the next commit may log them
            else:
                self._flusher.schedule_run()

    def _number_backlog(self) -> None:
        backlog, self._backlog = self._backlog, []
        merged = [event for _, event in event_log.merge_deltas(backlog)]
        batch = self.stream.encode_batch(merged, after_position=self._last_position)
        for event, frame in zip(merged, batch.frames, strict=True):
            self.step = self.step.apply_event(event)
            self._unlogged.append((frame, isinstance(event, event_log.DELTA_TYPES)))

    def _deliver_frames(self, min_count: int = 0) -> None:
        start = self._sent_position - self._logged_position
        end = max(start, min_count)
        while end < len(self._unlogged) and self._unlogged[end][1]:
            end += 1
        if end > start:
            frames = [frame for frame, _ in self._unlogged[start:end]]
            batch = Batch(self._sent_position + 1, frames)
            self._sent_position = batch.last_position
            self._hub.deliver_batch(self.stream.session_id, batch)

    async def commit_change(self, change: SessionChange, outcome: RunOutcome | None = None) -> None:
        """Apply `change` to the locked session and log its events, in one transaction.

        Retries while the database is unavailable, and continues if the caller is cancelled.
        """
        new_events: Sequence[events.Event] = ()
        frames: list[str] = []

        async def run_transaction() -> tuple[Sequence[events.Event], list[str]]:
            nonlocal new_events, frames
            session_id, buffered = self.stream.session_id, self.get_unlogged_batch()
            async with DB.transaction():
                session = await _LOCK_RUN.fetch_row(session=session_id, run=self.run_id)
                if session is None or session["reaped"]:
                    raise LeaseLostError
                if frames and session["position"] > buffered.last_position:
                    return new_events, frames  # the previous COMMIT succeeded
                new_events = await change(session)
                frames = self.stream.encode_batch(new_events, buffered.last_position).frames
                if (batch := Batch(buffered.first_position, buffered.frames + frames)).frames:
                    checkpoint = batch.last_position if _has_stored_messages(new_events) else None
                    await event_log.append_batches({self.run_id: batch}, checkpoint)
                if outcome:
                    await end_run(self.run_id, outcome)
            return new_events, frames

        await self._shield_commit(run_transaction)

    async def commit_statement(self, statement: Statement, **values: object) -> None:
        """As `commit_change`, in one round trip, for a write that leaves the session unchanged.

        `statement` is an idempotent result of `event_log.combine_with_append`.
        """

        async def execute_statement() -> tuple[Sequence[events.Event], list[str]]:
            batches = {self.run_id: self.get_unlogged_batch()}
            if not await event_log.append_batches(batches, None, statement, **values):
                raise LeaseLostError
            return (), []

        await self._shield_commit(execute_statement)

    async def _shield_commit(self, commit: _Commit) -> None:
        commit_task = spawn_task(self._commit_and_deliver(commit))
        # If the caller is cancelled, the run's final commit gets the same error and reports it.
        commit_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        await asyncio.shield(commit_task)

    async def _commit_and_deliver(self, commit: _Commit) -> None:
        async with self.log_lock:
            self._number_backlog()
            self._is_committing = True  # later events must be numbered after those of `commit`
            try:
                new_events, frames = await retry_during_outage(commit)
                if _has_stored_messages(new_events):
                    self.step, self._has_stored_step = ModelStep(), True
                self._unlogged += [(frame, False) for frame in frames]
                self.mark_logged(self._last_position)
                self._bus.publish_notice(LogAppended([self.stream.session_id]))
            finally:
                self._is_committing = False
                self._dispatch_backlog()


def _has_stored_messages(new_events: Sequence[events.Event]) -> bool:
    return any(isinstance(event, events.MessagesStored) for event in new_events)


async def flush_writers(writers: Iterable[EventWriter], bus: Bus) -> list[EventWriter]:
    """Log the buffered frames of `writers` in one statement. Return those that were reaped."""
    async with AsyncExitStack() as held_locks:
        batches = {}
        for writer in writers:
            # A locked writer is committing, and logs its own frames.
            if not writer.log_lock.locked() and writer.has_unlogged_frames:
                await held_locks.enter_async_context(writer.log_lock)
                if writer.has_unlogged_frames:  # a commit may have acquired the lock first
                    batches[writer] = writer.get_unlogged_batch()
        batches_by_run = {writer.run_id: batch for writer, batch in batches.items()}
        active_ids = await event_log.append_batches(batches_by_run) if batches else set()
        logged_writers = [writer for writer in batches if writer.run_id in active_ids]
        for writer in logged_writers:
            writer.mark_logged(batches[writer].last_position)
    if logged_writers:
        bus.publish_notice(LogAppended([writer.stream.session_id for writer in logged_writers]))
    return [writer for writer in batches if writer.run_id not in active_ids]
