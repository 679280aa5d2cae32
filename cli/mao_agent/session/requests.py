"""Handles a run's requests to this process: tool calls, questions, and Mao's sync steps."""

import asyncio
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls, sanitize_line
from mao_agent.session.attachment import AttachedSession, is_on_other_device
from mao_agent.session.transport import Transport
from mao_agent.session.updates import Notice, SideTaskWaiting, StatusChanged, UserInterface
from mao_protocol import commands, events
lazy from mao_agent.local.approval import Approval, ApprovalAnswer, Decision, ResolvedCall
lazy from mao_agent.local.checkpoints.recording import CheckpointRecorder
lazy from mao_agent.local.checkpoints.store import get_owner
lazy from mao_agent.local.executor import ToolExecutor
lazy from mao_agent.local.policy import Policy, parse_rule

type _QuestionKey = tuple[int, str]  # session id and request id


@dataclass
class RequestHandler:
    _sessions: Mapping[int, AttachedSession]
    _transport: Transport
    _ui: UserInterface

    def __post_init__(self) -> None:
        self._socket, self._options = self._transport.socket, self._transport.options
        self._question_tasks: dict[_QuestionKey, asyncio.Task[None]] = {}
        self._answers: dict[_QuestionKey, tuple[int, commands.Command]] = {}
        self._foreground_changed = asyncio.Event()
        self._approval_prompts: dict[asyncio.Task[ApprovalAnswer], AttachedSession] = {}
        self.sessions_awaiting_approval: set[AttachedSession] = set()
        self.has_rejected_question = False

    def create_executor(self, workspace: Path) -> ToolExecutor:
        rules = tuple(map(parse_rule, self._options.approve_rule or ()))
        policy = Policy(self._options.permission_level, self._options.yolo, rules)
        self._socket.is_local = True
        return ToolExecutor(
            workspace,
            policy,
            self._request_approval,
            self._socket.send_command,
            self._socket.check_size,
            None if self._options.ephemeral else self._record_call,
        )

    @cached_property
    def _recorder(self) -> CheckpointRecorder:
        return CheckpointRecorder(
            lambda session_id, text, level: self._ui.show_update(session_id, Notice(text, level))
        )

    def _record_call(
        self, session_id: int, call: ResolvedCall
    ) -> AbstractAsyncContextManager[None]:
        """A subagent's changes are its parent's. A Mao server names no round, only the run."""
        if (
            attached := self._sessions.get(session_id)
        ) and attached.session.session_type == "SUBAGENT":
            session_id = attached.session.parent_session_id or session_id
        owner = get_owner(self._transport.rest.server.identity, session_id)
        round_id = call.request.round_id or call.request.execution_id or call.request.request_id
        file = call.target if call.command is None else None
        return self._recorder.record_call(session_id, owner, round_id, call.workspace, file)

    def can_execute_tools(self, attached: AttachedSession) -> bool:
        can_take_over = attached.executor is not None and self._socket.has_cursors
        return _is_responder(attached, can_take_over)

    def handle_event(self, attached: AttachedSession, event: events.Event) -> None:
        match event:
            case events.ToolExecute():
                self._execute_tool(attached, event)
            case events.SessionSnapshot() if attached.executor:
                attached.executor.resend_deferrals(attached.id)
            case events.ToolClaimResult() if attached.executor:
                if attached.executor.handle_claim_result(attached.id, event):
                    text = _("This call was taken over by another terminal, or has expired.")
                    attached.show_update(Notice(text, "warn"))
            case events.SkillSyncRequired() if attached.channel.is_busy:
                self._socket.send_command(commands.SkillSyncDone(attached.id, True, event.sync_id))
            case events.McpSyncRequired() if attached.channel.is_busy:
                self._socket.send_command(commands.McpToolsReport(attached.id, event.sync_id, []))

    def decline_tool(self, session_id: int, request: events.ToolExecute) -> None:
        """Mao broadcasts tool requests, so there only the run's owner replies."""
        attached = self._sessions.get(session_id)
        if self._socket.has_cursors or (attached and attached.channel.is_owned):
            reason = "This terminal does not run tools for this session."
            self._socket.send_command(commands.ToolError(session_id, request.request_id, reason))

    def sync_prompts(self) -> None:
        """After a switch, close the prompts of hidden sessions and open those of visible ones."""
        for prompt, attached in self._approval_prompts.items():
            if not attached.is_visible:
                prompt.cancel()
        self._foreground_changed.set()
        self._sync_questions()

    def handle_view_change(self, attached: AttachedSession) -> None:
        if attached.view.questions or self._question_tasks:  # this runs for every delta
            self._sync_questions()

    def _sync_questions(self) -> None:
        """Open the pending questions that this process may answer, and close all others."""
        can_ask = self._options.on_question == "ask"
        pending = {
            (attached.id, request.request_id): (attached, request)
            for attached in self._sessions.values()
            for request in attached.view.questions
            if _is_responder(attached, can_ask and attached.is_foreground)
        }
        hidden_keys = {key for key, (owner, _request) in pending.items() if not owner.is_visible}
        shown_keys = pending.keys() - hidden_keys if can_ask else pending.keys()
        for key in self._question_tasks.keys() - shown_keys:
            self._question_tasks.pop(key).cancel()
        for key, (attached, request) in pending.items():
            if key in self._answers:
                self._send_answer(key)
            elif key in shown_keys and key not in self._question_tasks:
                task = self._transport.spawn_task(self._ask_user(attached, request))
                self._question_tasks[key] = task

    def _execute_tool(self, attached: AttachedSession, request: events.ToolExecute) -> None:
        view, run_id = attached.view, request.execution_id
        has_ended = view.run and view.run.id == run_id and not view.run.is_live
        if has_ended or run_id in view.previous_run_ids or attached.channel.is_cancelling:
            return
        if attached.executor and self.can_execute_tools(attached):
            attached.is_running_tools = True
            attached.executor.submit_request(attached.id, request)
        else:
            self.decline_tool(attached.id, request)

    async def _request_approval(self, approval: Approval) -> ApprovalAnswer:
        attached = self._sessions.get(approval.session_id)
        if attached and self._options.on_approval == "ask":
            _notify_waiting(attached)
            self.sessions_awaiting_approval.add(attached)
            self._ui.show_update(attached.id, StatusChanged())
            try:
                return await self._prompt_while_visible(attached, approval)
            finally:
                self.sessions_awaiting_approval.discard(attached)
        tool, subject = sanitize_line(approval.tool), escape_controls(approval.subject)
        hint = _("Allow it with --approve-rule or --yolo, or pass --on-approval ask.")
        if approval.reason:
            hint = f"{sanitize_line(approval.reason)} " + _("Pass --on-approval ask in a terminal.")
        text = _("{tool} needs approval: {subject}", tool=tool, subject=subject)
        self._ui.show_update(approval.session_id, Notice(f"{text}\n{hint}", "error"))
        if attached:  # deferred until the executor has recorded and sent the denial
            asyncio.get_running_loop().call_soon(self._cancel_root_run, attached)
        return Decision.NO

    async def _prompt_while_visible(
        self, attached: AttachedSession, approval: Approval
    ) -> ApprovalAnswer:
        while True:
            while not attached.is_visible:
                self._foreground_changed.clear()
                await self._foreground_changed.wait()
            prompt = asyncio.create_task(self._ui.request_approval(approval))
            self._approval_prompts[prompt] = attached
            try:
                await asyncio.wait([prompt])
            finally:
                del self._approval_prompts[prompt]
                prompt.cancel()
            if not prompt.cancelled():
                return prompt.result()

    async def _ask_user(self, attached: AttachedSession, request: events.AskUserQuestions) -> None:
        if self._options.on_question == "fail":
            self.has_rejected_question = True
            questions = " ".join(sanitize_line(question.question) for question in request.questions)
            text = _("The agent asks, and --on-question is fail: {text}", text=questions)
            attached.show_update(Notice(text, "error"))
            self._cancel_root_run(attached)
            return
        _notify_waiting(attached)
        answers = await self._ui.ask_questions(attached.id, request.questions)
        if answers is not None or attached.channel.is_owned:
            payload = commands.QuestionAnswers(request.request_id, answers or [])
            key = attached.id, request.request_id
            self._answers[key] = 0, commands.AskUserQuestionsResult(attached.id, payload)
            self._send_answer(key)

    def _send_answer(self, key: _QuestionKey) -> None:
        """Send the answer once per connection, for as long as the question is pending."""
        sent_generation, command = self._answers[key]
        if self._socket.is_online and sent_generation != self._socket.generation:
            self._answers[key] = self._socket.generation, command
            self._socket.send_command(command)

    def _cancel_root_run(self, attached: AttachedSession) -> None:
        """Cancel the run of `attached`, or its parent's run if `attached` is a subagent."""
        if attached.session.session_type == "SUBAGENT":
            attached = self._sessions.get(attached.session.parent_session_id or 0, attached)
        attached.channel.cancel_run()


def _is_responder(attached: AttachedSession, can_take_over: bool) -> bool:
    """Return True for an owned run; if `can_take_over`, also for another run on this device."""
    return attached.channel.is_owned or (can_take_over and not is_on_other_device(attached.session))


def _notify_waiting(attached: AttachedSession | None) -> None:
    if attached and not attached.is_foreground and attached.session.session_type == "SIDE_TASK":
        attached.show_update(SideTaskWaiting(attached.view.title))
