"""One scripted turn, executed as a run with numbered frames."""

import asyncio
import re
from uuid import uuid4

from msgspec.structs import replace

from mao_mock import scenario as script
from mao_mock.backend import GateRegistry
from mao_mock.simulation.account import SessionRecord
from mao_mock.simulation.hub import Hub, SocketClient
from mao_protocol import events
from mao_protocol.objects import Todo
from mao_protocol.permissions import is_approval_required
from mao_protocol.phases import BUSY_PHASES, Phase
from mao_protocol.step import ModelStep
from mao_protocol.wire import encode_json

_DELTA_PATTERN = re.compile(r"\s*\S{1,8}|\s+")


class ScriptedRun:
    def __init__(
        self, hub: Hub, record: SessionRecord, event_id: str | None, sender: SocketClient | None
    ) -> None:
        self.hub, self.record, self.sender = hub, record, sender
        self.id = event_id or str(uuid4())
        self.phase = Phase.RUNNING
        self.frames: list[events.Frame] = []
        self.stored_seq = 0  # frames up to this seq are stored as messages
        self.user_message = next(m for m in reversed(record.messages) if m.role == "USER")
        self.pending_request: events.ToolExecute | events.AskUserQuestions | None = None
        self.is_deferred = False  # `pending_request` waits for the user, and has not started
        self.results: asyncio.Queue[str] = asyncio.Queue()
        self.task: asyncio.Task[None] | None = None
        self._step: ModelStep | None = None
        self._is_thinking = False
        if sender:
            sender.sending_ids.add(record.id)

    @property
    def is_active(self) -> bool:
        return self.phase in BUSY_PHASES

    def emit_event(self, event: events.Event) -> None:
        if self._step is not None:
            self._step = self._step.apply_event(event)
        event = replace(event, execution_id=self.id)
        self.frames.append(events.Frame(self.record.id, event, len(self.frames) + 1))
        self.hub.publish_frame(self.frames[-1])

    def set_phase(self, phase: Phase) -> None:
        session = self.record.session
        self.phase = session.phase = phase
        session.pending_approval_count = int(phase is Phase.WAITING_APPROVAL)
        if not self.is_active:
            session.unread, session.pending_question_count = True, 0
        if phase is Phase.RUNNING:
            session.status = "ACTIVE"
        self.record.update_timestamp()
        self.emit_event(events.SessionStatus(phase, unread=None if self.is_active else True))
        update = events.SessionListUpdate(phase, session.parent_session_id)
        self.hub.broadcast_event(self.record.id, update)
        self.hub.broadcast_tree_status(self.record)

    def start_turn(self, gates: GateRegistry) -> None:
        self.stored_seq = len(self.frames)
        self.record.session.runtime_status = None
        self.set_phase(Phase.RUNNING)
        self.task = asyncio.create_task(self._play_turn(gates))

    def cancel_turn(self) -> None:
        if self.is_active and self.task:
            self.task.cancel()
            self._store_step(is_interrupted=True)
            self._finish_run(Phase.CANCELLED)

    def _finish_run(self, phase: Phase) -> None:
        self.pending_request = None
        self.set_phase(phase)
        for client in self.hub.clients:
            client.sending_ids.discard(self.record.id)

    async def _play_turn(self, gates: GateRegistry) -> None:
        turn = self.hub.account.scenario.find_turn(self.user_message.content)
        for step in turn.steps:
            self._begin_step()
            if step.fail is not None:
                self._store_step(is_interrupted=True)
                reason = "model_error"
                self.record.session.runtime_status = {"executionError": step.fail, "reason": reason}
                self.emit_event(events.Error(step.fail, reason=reason))
                self._finish_run(Phase.FAILED)
                return
            if step.gate is not None:
                await gates.wait_for_release(step.gate)
            await asyncio.sleep(step.pause or 0)
            await self._stream_text(step, turn.pace)
            await self._run_tool_step(step)
        self._begin_step()
        token_count = self._finish_generation()
        self._store_step(is_interrupted=False)
        self.emit_event(events.MessageEnd(prompt_tokens=token_count, total_tokens=token_count))
        self._finish_run(Phase.COMPLETED)

    async def _stream_text(self, step: script.Step, pace: float) -> None:
        for delta in _DELTA_PATTERN.findall(step.think or ""):
            self.emit_event(events.ThinkingDelta(delta))
            await asyncio.sleep(pace)
        for delta in _DELTA_PATTERN.findall(step.say or ""):
            self._stop_thinking()
            self.emit_event(events.ContentDelta(delta))
            await asyncio.sleep(pace)

    async def _run_tool_step(self, step: script.Step) -> None:
        if step.todos is not None:
            call = self._emit_tool_call("task_create", {"items": step.todos})
            todos = [Todo(todo.content, todo.status) for todo in step.todos]
            self.hub.account.set_todos(self.record, todos)
            result = encode_json({"todos": self.record.todos}).decode()
        elif step.tool:
            call = self._emit_tool_call(step.tool.name, step.tool.arguments)
            result = step.tool.result or await self._request_execution(step.tool)
        elif step.ask:
            options = [events.QuestionOption(label) for label in step.ask.options]
            questions = [events.Question(step.ask.question, options)]
            call = self._emit_tool_call("ask_user_questions", {"questions": questions})
            result = await self._ask_questions(questions)
        else:
            return
        status = "error" if re.match(r'\s*{\s*"error"', result) else "success"
        self.emit_event(events.ToolCallResult(call.tool_call_id, result, status, call.tool_name))
        if step.todos is not None:
            self.emit_event(events.TodoUpdated(self.record.todos))
        self._store_step(is_interrupted=False)

    async def _request_execution(self, tool: script.Tool) -> str:
        session = self.record.session
        request = events.ToolExecute(str(uuid4()), tool.name, tool.arguments, session.workspace)
        request.need_approval = is_approval_required(session.permission_level, tool.name)
        request.execution_id, self.pending_request = self.id, request
        request.can_defer, self.is_deferred = (
            self.hub.has_cursors,
            self.sender not in self.hub.clients,
        )
        if self.sender:
            self.sender.send_event(self.record.id, request)
        if request.need_approval:
            self.set_phase(Phase.WAITING_APPROVAL)
        self.transfer_request()
        return await self.results.get()

    def transfer_request(self) -> None:
        """Give an unstarted call whose process is gone to a subscriber on the session's device."""
        request, device_id = self.pending_request, self.record.session.target_device_id
        is_unstarted = isinstance(request, events.ToolExecute) and self.is_deferred
        if not (request and is_unstarted and device_id) or self.sender in self.hub.clients:
            return
        for client in self.hub.clients if self.hub.has_cursors else ():
            if client.device_id == device_id and self.record.id in client.subscribed_ids:
                self.sender, self.is_deferred = client, False
                client.send_event(self.record.id, request)
                return

    async def _ask_questions(self, questions: list[events.Question]) -> str:
        self.pending_request = request = events.AskUserQuestions(str(uuid4()), questions)
        self.record.session.pending_question_count = 1
        self.emit_event(request)
        self.hub.broadcast_tree_status(self.record)
        answer = await self.results.get()
        self.record.session.pending_question_count = 0
        self.emit_event(events.AskUserQuestionsCancelled(request.request_id))
        return answer

    def resolve_request(self, request_id: str, result: str | None) -> None:
        """Handle a client's reply to `pending_request`. `result` is None for an approval."""
        if not self.pending_request or self.pending_request.request_id != request_id:
            return
        self.is_deferred = False
        if self.phase is Phase.WAITING_APPROVAL:
            self.set_phase(Phase.RUNNING)
        if result is not None:
            self.pending_request = None
            self.results.put_nowait(result)

    def _emit_tool_call(self, name: str, arguments: object) -> events.ToolCallStart:
        text = arguments if isinstance(arguments, str) else encode_json(arguments).decode()
        call = events.ToolCallStart(f"call_{uuid4().hex[:12]}", name, "")
        self._stop_thinking()
        self.emit_event(call)
        self.emit_event(events.ToolCallArgsDelta(call.tool_call_id, text))
        self._finish_generation()
        return call

    def _estimate_tokens(self) -> int:
        return sum(len(message.content) for message in self.record.messages) // 4 + 1

    def _begin_step(self) -> None:
        if self._step is None:
            self._step, self._is_thinking = ModelStep(), True
            self.emit_event(events.ContextWindow(self._estimate_tokens(), 0))
            self.emit_event(events.ThinkingStart())

    def _stop_thinking(self) -> None:
        if self._is_thinking:
            self._is_thinking = False
            self.emit_event(events.ThinkingEnd())

    def _finish_generation(self) -> int:
        self._stop_thinking()
        token_count = self.record.session.context_tokens = self._estimate_tokens()
        self.emit_event(events.ContextWindow(token_count, token_count))
        return token_count

    def _store_step(self, *, is_interrupted: bool) -> None:
        step, self._step = self._step, None
        # Without cursors, drop a partial answer as Mao does.
        if step is None or (is_interrupted and not self.hub.has_cursors):
            return
        messages = step.build_messages(is_interrupted=is_interrupted)
        self.hub.account.store_messages(self.record, messages)
        if messages and self.hub.has_cursors:
            self.emit_event(events.MessagesStored(self.record.last_message_id))
        self.stored_seq = len(self.frames)
