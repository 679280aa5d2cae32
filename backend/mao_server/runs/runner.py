"""Starts and cancels the runs of this node, renews their leases, and drains them at shutdown."""

import asyncio

import aiohttp

from mao_protocol import events
from mao_protocol.phases import Phase
from mao_server.background import BackgroundTask
from mao_server.db.engine import DB, DatabaseUnavailableError
from mao_server.db.statement import Statement
from mao_server.providers.factory import create_provider
from mao_server.runs import leases
from mao_server.runs.active_run import CANCELLED, ActiveRun
from mao_server.runs.admission import AcceptedRun
from mao_server.runs.client_requests import ClientRequester
from mao_server.runs.event_writer import EventWriter, flush_writers
from mao_server.runs.finalization import RunOutcome
from mao_server.runs.metering import report_outcome
from mao_server.runs.request_broker import RequestBroker
from mao_server.sessions.locking import lock_session
from mao_server.sessions.notifier import SessionNotifier
from mao_server.stream.bus import Bus, LogAppended, RowsChanged
from mao_server.stream.connection import ClientConnection
from mao_server.stream.hub import Hub

_SHUTDOWN_OUTCOME = RunOutcome(
    Phase.FAILED,
    "The server shut down during this run. The partial answer is kept; /retry runs it again.",
    "server_stopped",
)
_FINALIZE_TIMEOUT_SECONDS = 5
_REQUEST_CANCEL = Statement("""
    WITH flagged AS (
        UPDATE run SET cancel_requested = true
        WHERE session = $session AND ended_at IS NULL
            AND execution_id = coalesce($execution, execution_id)
        RETURNING session
    )
    UPDATE session SET phase = 'CANCELLING' FROM flagged WHERE session.id = flagged.session
    RETURNING session.id
""")


class Runner:
    def __init__(
        self, hub: Hub, bus: Bus, notifier: SessionNotifier, http: aiohttp.ClientSession
    ) -> None:
        self.hub = hub
        self.bus = bus
        self.notifier = notifier
        self.http = http
        self.active_runs: dict[int, ActiveRun] = {}
        self._uptime = leases.DatabaseUptime()
        self.broker = RequestBroker(hub, bus, self._uptime)
        self.flusher = BackgroundTask(self._flush_events)
        self.heartbeat = BackgroundTask(self._renew_leases, leases.HEARTBEAT_SECONDS)
        self.reaper = BackgroundTask(self._reap_expired_runs, leases.HEARTBEAT_SECONDS / 2)

    def launch_run(self, accepted: AcceptedRun, sender: ClientConnection) -> None:
        session, position = accepted.session, accepted.stream.base_position
        self.hub.add_follower(sender, session["id"], position, is_subscriber=False)
        self.start_run(accepted, sender.process_id)
        self.notifier.notify_phase_change(session, session["phase"])
        if accepted.is_title_changed:
            event = events.SessionTitleUpdated(session["title"], session["parent"], session["kind"])
            self.notifier.notify_user(session["owner"], session["id"], event)

    def start_run(self, accepted: AcceptedRun, process_id: str | None) -> ActiveRun:
        session, session_id = accepted.session, accepted.stream.session_id
        provider = create_provider(self.http, accepted.endpoint)
        writer = EventWriter(accepted, self.hub, self.bus, self.flusher)
        requester = ClientRequester(session, writer, process_id, self.broker, self.notifier)
        run = ActiveRun(self, accepted, provider, writer, requester)
        self.active_runs[accepted.run_id] = run
        self.hub.unlogged_batch_getters[session_id] = writer.get_sent_unlogged_batch
        self.hub.deliver_batch(session_id, accepted.initial_batch)
        self.bus.publish_notice(LogAppended([session_id]))
        return run

    def release_run(self, run: ActiveRun, stored_outcome: RunOutcome | None) -> None:
        session_id = run.session["id"]
        if stored_outcome:
            report_outcome(run.session, run.writer.run_id, stored_outcome)
            self.notifier.notify_phase_change(run.session, stored_outcome.phase)
        else:
            self.hub.resync_followers(session_id)
        del self.active_runs[run.writer.run_id]
        # The session's next run may have started here already.
        if self.hub.unlogged_batch_getters.get(session_id) == run.writer.get_sent_unlogged_batch:
            del self.hub.unlogged_batch_getters[session_id]
            self.hub.remove_senders(session_id, run.writer.get_unlogged_batch().last_position)
            self.hub.schedule_log_read([session_id])

    async def cancel_run(self, owner_id: int, session_id: int, execution_id: str | None) -> None:
        for run in self.active_runs.values():
            stream = run.writer.stream
            is_same_session = (run.session["owner"], stream.session_id) == (owner_id, session_id)
            if is_same_session and execution_id in (None, stream.execution_id):
                run.stop_turn(CANCELLED)
                return
        async with DB.transaction():
            session = await lock_session(owner_id, session_id)
            rows = await _REQUEST_CANCEL.fetch_rows(session=session_id, execution=execution_id)
        if rows:
            self.notifier.notify_phase_change(session, Phase.CANCELLING)
            self.bus.publish_notice(RowsChanged())
            self.heartbeat.schedule_run()

    async def _flush_events(self) -> None:
        writers = [run.writer for run in self.active_runs.values()]
        for writer in await flush_writers(writers, self.bus):
            self._stop_run(writer.run_id)

    async def _renew_leases(self) -> None:
        try:
            ids_to_stop = await leases.renew_leases(self.active_runs)
        except DatabaseUnavailableError:
            self._uptime.record_failure()
            raise
        self._uptime.record_success()
        for run_id in ids_to_stop:
            self._stop_run(run_id)

    def _stop_run(self, run_id: int) -> None:
        if run := self.active_runs.get(run_id):
            run.stop_turn(CANCELLED)

    async def _reap_expired_runs(self) -> None:
        if self._uptime.seconds >= leases.LEASE_SECONDS:
            async for session in leases.reap_expired_runs(self.active_runs):
                self.hub.schedule_log_read([session["id"]])
                self.bus.publish_notice(LogAppended([session["id"]]))
                self.notifier.notify_phase_change(session, Phase.FAILED)

    async def drain_runs(self, timeout: float) -> None:
        await self._wait_for_runs(timeout)
        for run in self.active_runs.values():
            run.stop_turn(_SHUTDOWN_OUTCOME)
        await self._wait_for_runs(_FINALIZE_TIMEOUT_SECONDS)

    async def _wait_for_runs(self, timeout: float) -> None:
        if self.active_runs:
            tasks = [run.finalizer_task for run in self.active_runs.values()]
            await asyncio.wait(tasks, timeout=timeout)
