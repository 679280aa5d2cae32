"""One run on this node. Implements `AgentRuntime` for the agent loop."""

import asyncio
import logging
from collections.abc import Callable
from datetime import datetime
from typing import Protocol

from mao_protocol import events, objects
from mao_protocol.errors import ApiError, build_internal_error
from mao_protocol.phases import Phase
from mao_protocol.wire import encode_json
from mao_server.agent.loop import run_turn
from mao_server.agent.runtime import TurnInput
from mao_server.background import retry_during_outage, spawn_task
from mao_server.catalog.queries import resolve_agent
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.errors import TurnError
from mao_server.providers.base import Provider
from mao_server.runs.admission import AcceptedRun, admit_subagent
from mao_server.runs.client_requests import ClientRequester
from mao_server.runs.event_writer import EventWriter, LeaseLostError
from mao_server.runs.finalization import RunOutcome, finalize_step
from mao_server.runs.metering import UsageMeter
from mao_server.sessions import history, todos
from mao_server.sessions.queries import get_session

CANCELLED = RunOutcome(Phase.CANCELLED)

_logger = logging.getLogger(__name__)
_SAVE_SUMMARY = Statement("""
    UPDATE session SET compaction_summary = $summary, compacted_through = $through,
        context_tokens = NULL
    WHERE id = $session
""")
_MARK_RUNNING = Statement(
    "UPDATE session SET phase = 'RUNNING' WHERE id = $session AND phase = 'RESUMING'"
)


class RunOwner(Protocol):
    def start_run(self, accepted: AcceptedRun, process_id: str | None) -> ActiveRun: ...

    def release_run(self, run: ActiveRun, stored_outcome: RunOutcome | None) -> None:
        """Unregister `run`. `stored_outcome` is None if its final commit failed."""


class ActiveRun:
    def __init__(
        self,
        owner: RunOwner,
        accepted: AcceptedRun,
        provider: Provider,
        writer: EventWriter,
        requester: ClientRequester,
    ) -> None:
        self.session = accepted.session
        self.writer = writer
        self._meter = UsageMeter(accepted.session, accepted.endpoint)
        self._owner = owner
        self._accepted = accepted
        self._requester = requester
        self._stop_outcome: RunOutcome | None = None
        self._last_answer = ""
        self.record_usage = self._meter.record_usage
        self.emit_event = writer.emit_event
        self.ask_questions = requester.ask_questions
        self.run_local_tool = requester.run_local_tool
        self._turn_task = spawn_task(self._execute_turn(provider))
        self.finalizer_task = spawn_task(self._finalize_run())

    def stop_turn(self, outcome: RunOutcome) -> None:
        if not self._stop_outcome:
            self._stop_outcome = outcome
            self._turn_task.cancel()

    async def _execute_turn(self, provider: Provider) -> None:
        async def mark_running(session: Row) -> list[events.Event]:
            await _MARK_RUNNING.fetch_rows(session=session["id"])
            return [events.SessionStatus(Phase.RUNNING)]

        if self.session["phase"] == Phase.RESUMING:
            await self.writer.commit_change(mark_running)
        await run_turn(provider, await retry_during_outage(self._load_turn_input), self)

    async def _load_turn_input(self) -> TurnInput:
        session, accepted = self.session, self._accepted
        return TurnInput(
            await get_session(session["owner"], session["id"]),
            (await resolve_agent(session["agent"])).system_prompt + accepted.role_prompt,
            accepted.agents_md,
            session["compaction_summary"],
            await history.read_messages_after(session, session["compacted_through"]),
            datetime.now(accepted.time_zone).date(),
            accepted.is_read_only,
        )

    async def _finalize_run(self) -> RunOutcome:
        outcome, stored_outcome, writer = await self._wait_for_outcome(), None, self.writer
        try:
            usage = await self._meter.fetch_total()
            await writer.commit_change(
                lambda session: finalize_step(session, writer.run_id, writer.step, outcome, usage),
                outcome,
            )
            stored_outcome = outcome
        except Exception as error:
            # The lease is no longer renewed, so the reaper finalizes the run.
            if not isinstance(error, LeaseLostError):
                _logger.exception("Failed to finalize run %d", writer.run_id)
        finally:
            self._owner.release_run(self, stored_outcome)
        return outcome

    async def _wait_for_outcome(self) -> RunOutcome:
        await asyncio.wait([self._turn_task])
        if self._turn_task.cancelled():
            return self._stop_outcome or CANCELLED
        match error := self._turn_task.exception():
            case None:
                return RunOutcome(Phase.COMPLETED)
            case TurnError() | ApiError():
                return RunOutcome(Phase.FAILED, str(error), error.reason)
            case LeaseLostError():
                return CANCELLED
        internal_error = build_internal_error()
        return RunOutcome(
            Phase.FAILED, internal_error.message, internal_error.reason, exception=error
        )

    async def store_step(self, token_count: int, context_tokens: int) -> list[objects.Message]:
        messages: list[objects.Message] = []

        async def store_messages(session: Row) -> list[events.Event]:
            step = self.writer.step
            messages[:] = step.build_messages(is_interrupted=False, token_count=token_count)
            ids = await history.append_messages(session, messages, context_tokens=context_tokens)
            for message, message_id in zip(messages, ids, strict=True):
                message.id = message_id
            return [events.MessagesStored(ids[-1])]

        await self.writer.commit_change(store_messages)
        self._last_answer = messages[0].content
        return messages

    async def save_summary(self, summary: str, last_message_id: int) -> None:
        async def store_summary(session: Row) -> list[events.Event]:
            position = await history.get_message_position(session["id"], last_message_id, "summary")
            await _SAVE_SUMMARY.fetch_rows(session=session["id"], summary=summary, through=position)
            return []

        await self.writer.commit_change(store_summary)

    async def update_todos(self, transform: Callable[[todos.Todos], todos.Todos]) -> todos.Todos:
        updated_todos: todos.Todos = []

        async def store_todos(session: Row) -> list[events.Event]:
            updated_todos[:] = await todos.update_todos(session["id"], transform)
            return [events.TodoUpdated(updated_todos)]

        await self.writer.commit_change(store_todos)
        return updated_todos

    async def run_subagent(self, agent_type: str, task: str, tool_call_id: str) -> str:
        # A separate task, so that cancellation cannot leave a stored child without an owner.
        start_task = spawn_task(self._start_subagent(agent_type, task, tool_call_id))
        try:
            child = await asyncio.shield(start_task)
            outcome = await asyncio.shield(child.finalizer_task)
        except ApiError as error:
            return encode_json({"error": error.message}).decode()
        except asyncio.CancelledError:
            await asyncio.wait([start_task])
            if not start_task.exception():
                start_task.result().stop_turn(self._stop_outcome or CANCELLED)
                await asyncio.wait([start_task.result().finalizer_task])
            raise
        result = (
            {"success": True, "result": child._last_answer}
            if outcome.phase is Phase.COMPLETED
            else {"error": outcome.error or "The subagent was cancelled."}
        )
        return encode_json({"child_session_id": child.session["id"], **result}).decode()

    async def _start_subagent(self, agent_type: str, task: str, tool_call_id: str) -> ActiveRun:
        child_run: AcceptedRun

        async def create_child(session: Row) -> list[events.Event]:
            nonlocal child_run
            child_run = await admit_subagent(session, self._accepted, agent_type, task)
            child_id, title = child_run.session["id"], child_run.session["title"]
            return [events.SubagentSessionCreated(child_id, title, agent_type, task, tool_call_id)]

        await self.writer.commit_change(create_child)
        child = self._owner.start_run(child_run, self._requester.process_id)
        self._meter.add_subagent(child._meter)
        return child
