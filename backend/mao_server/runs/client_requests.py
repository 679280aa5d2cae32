"""A run's requests to its client: tool execution, tool approval and questions."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from mao_protocol import events
from mao_protocol.commands import Answer
from mao_protocol.permissions import READ_TOOLS, is_approval_required
from mao_protocol.phases import Phase
from mao_protocol.wire import decode_json
from mao_server.background import retry_during_outage
from mao_server.db.engine import Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.errors import TurnError
from mao_server.runs.event_writer import EventWriter, SessionChange
from mao_server.runs.request_broker import PendingRequest, RequestBroker
from mao_server.runs.tables import Request
from mao_server.sessions.notifier import SessionNotifier
from mao_server.sessions.round_ids import fetch_round_id
from mao_server.stream.event_log import combine_with_append

ANSWER_TIMEOUT_SECONDS = 900
UNKNOWN_OUTCOME_RESULT = (
    '{"error":"The client went away before it reported. '
    'The outcome is unknown: check before you repeat this call."}'
)

_INSERT_SQL = """
    INSERT INTO request (request_id, run, session, owner, frame, tool_call_id, process, delivered)
    SELECT $request, id, session, owner, $frame, $call, $process, $delivered FROM {runs}
    ON CONFLICT (request_id) DO NOTHING
"""
_INSERT_REQUEST = Statement(_INSERT_SQL.format(runs="run WHERE id = $run"))
_LOG_AND_INSERT_REQUEST = combine_with_append(_INSERT_SQL.format(runs="active"))
_DELETE_REQUEST = Statement(Request.delete().where(Request.request_id == bind_parameter("request")))
_ABANDON_REQUEST = Statement(
    "UPDATE request SET answer = $answer WHERE request_id = $request AND answer IS NULL"
)
_UPDATE_COUNTS = Statement("""
    UPDATE session SET pending_approvals = $approvals, pending_questions = $questions,
        phase = CASE WHEN phase = 'CANCELLING' THEN phase ELSE $phase END
    WHERE id = $session
""")


@dataclass(eq=False)
class ClientRequester:
    _session: Row
    _writer: EventWriter
    process_id: str | None  # runs the tools: the sender, or its fallback
    _broker: RequestBroker
    _notifier: SessionNotifier
    _approval_ids: set[str] = field(default_factory=set)
    _question_ids: set[str] = field(default_factory=set)
    _round_id: str | None = None

    async def ask_questions(self, questions: list[events.Question]) -> list[Answer] | None:
        request_id = str(uuid.uuid4())

        async def open_request(session: Row) -> list[events.Event]:
            await _INSERT_REQUEST.fetch_rows(**self._build_row(request_id))
            status_events = await self._update_counts(session)
            return [events.AskUserQuestions(request_id, questions), *status_events]

        async def close_request(session: Row) -> list[events.Event]:
            await _DELETE_REQUEST.fetch_rows(request=request_id)
            status_events = await self._update_counts(session)
            return [events.AskUserQuestionsCancelled(request_id), *status_events]

        with self._broker.track_request(request_id) as pending:
            self._question_ids.add(request_id)
            await self._commit_and_notify(open_request)
            with suppress(TurnError):
                await _wait_for_answer(pending)
        self._question_ids.remove(request_id)
        await self._commit_and_notify(close_request)
        return decode_json(pending.answer, list[Answer]) if pending.answer else None

    async def run_local_tool(self, tool_name: str, arguments: str, tool_call_id: str) -> str:
        request_id = str(uuid.uuid4())

        async def abandon_request(session: Row) -> list[events.Event]:
            await _ABANDON_REQUEST.fetch_rows(request=request_id, answer=UNKNOWN_OUTCOME_RESULT)
            return []

        with self._broker.track_request(request_id) as pending:
            await self._send_tool_request(request_id, tool_name, arguments, tool_call_id)
            if request_id not in self._approval_ids:
                await _wait_for_answer(pending, lambda: pending.is_deferred)
                if pending.is_deferred and not pending.is_decided:  # by the client's own policy
                    self._approval_ids.add(request_id)
                    await self._commit_and_notify(self._update_counts)
            if request_id in self._approval_ids:
                await _wait_for_answer(pending, lambda: pending.is_decided)
                self._approval_ids.remove(request_id)
                await self._commit_and_notify(self._update_counts)
            await _wait_for_answer(pending)
        self.process_id = pending.process_id or self.process_id
        if pending.answer is not None:
            return pending.answer
        await self._writer.commit_change(abandon_request)
        return UNKNOWN_OUTCOME_RESULT

    async def _send_tool_request(
        self, request_id: str, tool_name: str, arguments: str, tool_call_id: str
    ) -> None:
        if tool_name not in READ_TOOLS and not self._round_id:
            self._round_id = await retry_during_outage(lambda: fetch_round_id(self._session))
        client = self._broker.find_connection(self._session["owner"], self.process_id)
        event = events.ToolExecute(
            request_id,
            tool_name,
            arguments,
            self._session["workspace"],
            is_approval_required(self._session["permission_level"], tool_name),
            can_defer=True,
            round_id=self._round_id,
            execution_id=self._writer.stream.execution_id,
        )
        frame = events.Frame(self._session["id"], event).encode()
        row = self._build_row(request_id, frame, tool_call_id, is_delivered=client is not None)

        async def open_approval(session: Row) -> list[events.Event]:
            await _INSERT_REQUEST.fetch_rows(**row)
            return await self._update_counts(session)

        if client:
            client.sent_request_ids.add(request_id)
        if event.need_approval:
            self._approval_ids.add(request_id)
            await self._commit_and_notify(open_approval)
        else:
            await self._writer.commit_statement(_LOG_AND_INSERT_REQUEST, **row)
        if client:
            client.send_frame(frame)
        else:
            self._broker.wake_dispatchers()

    def _build_row(
        self,
        request_id: str,
        frame: str | None = None,
        tool_call_id: str | None = None,
        is_delivered: bool = False,
    ) -> dict[str, object]:
        return {
            "request": request_id,
            "run": self._writer.run_id,
            "frame": frame,
            "call": tool_call_id,
            "process": self.process_id,
            "delivered": is_delivered,
        }

    @property
    def _phase(self) -> Phase:
        return Phase.WAITING_APPROVAL if self._approval_ids else Phase.RUNNING

    async def _update_counts(self, session: Row) -> list[events.Event]:
        phase = self._phase
        await _UPDATE_COUNTS.fetch_rows(
            session=session["id"],
            approvals=len(self._approval_ids),
            questions=len(self._question_ids),
            phase=phase,
        )
        is_unchanged = session["phase"] in (phase, Phase.CANCELLING)
        return [] if is_unchanged else [events.SessionStatus(phase)]

    async def _commit_and_notify(self, change: SessionChange) -> None:
        await self._writer.commit_change(change)
        self._notifier.notify_phase_change(self._session, self._phase)


async def _wait_for_answer(
    pending: PendingRequest, should_stop: Callable[[], bool] = lambda: False
) -> None:
    """Time out only once no client has been connected for `ANSWER_TIMEOUT_SECONDS`."""
    loop, seen_at = asyncio.get_running_loop(), pending.seen_at
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT_SECONDS) as timeout:
            while pending.answer is None and not should_stop():
                if pending.is_disconnected:
                    return
                if pending.seen_at != seen_at:
                    seen_at = pending.seen_at
                    timeout.reschedule(loop.time() + ANSWER_TIMEOUT_SECONDS)
                pending.change_event.clear()
                await pending.change_event.wait()
    except TimeoutError:
        raise TurnError(
            f"A tool call had no connected client for {ANSWER_TIMEOUT_SECONDS // 60} minutes. "
            "Open the session on its device; /retry resumes the run.",
            "tool_unanswered",
        ) from None
