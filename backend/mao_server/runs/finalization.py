"""Run finalization, shared by the owning node and the reaper."""

from dataclasses import dataclass

from mao_protocol import events
from mao_protocol.objects import Usage
from mao_protocol.permissions import LOCAL_TOOLS
from mao_protocol.phases import Phase
from mao_protocol.step import NOT_STARTED_RESULT, ModelStep, is_json_object
from mao_protocol.wire import sanitize_text
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.runs.tables import IS_UNSTARTED
from mao_server.sessions import history


@dataclass(frozen=True)
class RunOutcome:
    phase: Phase
    error: str | None = None
    reason: str | None = None
    is_reaped: bool = False
    exception: BaseException | None = None  # the cause of an internal error


_DELETE_REQUESTS = Statement(f"""
    DELETE FROM request WHERE run = $run
    RETURNING request_id, frame IS NULL AS is_question, tool_call_id, delivered,
        {IS_UNSTARTED} AS is_unstarted
""")
_END_RUN = Statement("""
    WITH ended AS (
        UPDATE run SET outcome = $phase, reaped = $reaped, ended_at = clock_timestamp()
        WHERE id = $run RETURNING session, position
    )
    UPDATE session SET phase = $phase, unread = true, last_error = $error,
        log_position = ended.position, pending_approvals = 0, pending_questions = 0,
        elapsed_ms = elapsed_ms + 1000 * extract(epoch FROM clock_timestamp() - started_at),
        started_at = NULL, updated_at = clock_timestamp()
    FROM ended WHERE session.id = ended.session
""")
_STORE_REASON = Statement("""
    INSERT INTO session_error (session, error, reason)
    SELECT session, $error, $reason FROM run WHERE id = $run
    ON CONFLICT (session) DO UPDATE SET error = excluded.error, reason = excluded.reason
""")


async def finalize_step(
    session: Row, run_id: int, step: ModelStep, outcome: RunOutcome, usage: Usage | None = None
) -> list[events.Event]:
    """Store the partial `step` and delete pending requests. Return the run's final events."""
    requests = await _DELETE_REQUESTS.fetch_rows(run=run_id)
    final_events: list[events.Event] = [
        events.AskUserQuestionsCancelled(row["request_id"])
        for row in requests
        if row["is_question"]
    ]
    step = _close_unstarted_calls(step, requests, outcome)
    if messages := step.build_messages(is_interrupted=True):
        message_ids = await history.append_messages(session, messages)
        final_events.append(events.MessagesStored(message_ids[-1]))
    if outcome.error:
        final_events.append(events.Error(sanitize_text(outcome.error), reason=outcome.reason))
    return [*final_events, events.SessionStatus(outcome.phase, unread=True, usage=usage)]


def _close_unstarted_calls(step: ModelStep, requests: list[Row], outcome: RunOutcome) -> ModelStep:
    """Give a result to each local call that no client can have started."""
    # If the owner died, the user may have approved a deferred call while the client was offline.
    started_ids = {
        row["tool_call_id"]
        for row in requests
        if row["delivered"] and (outcome.is_reaped or not row["is_unstarted"])
    }
    if None in started_ids:  # the request is from a node that does not record call ids
        return step
    for call in step.calls:
        is_open = not call.result and call.name in LOCAL_TOOLS and is_json_object(call.arguments)
        if is_open and call.id not in started_ids:
            result = events.ToolCallResult(call.id, NOT_STARTED_RESULT, "error", call.name)
            step = step.apply_event(result)
    return step


async def end_run(run_id: int, outcome: RunOutcome) -> None:
    """Call after the final events are logged, in the same transaction."""
    phase, error = outcome.phase, outcome.error and sanitize_text(outcome.error)
    await _END_RUN.fetch_rows(run=run_id, phase=phase, reaped=outcome.is_reaped, error=error)
    if error and outcome.reason:
        await _STORE_REASON.fetch_rows(run=run_id, error=error, reason=outcome.reason)
