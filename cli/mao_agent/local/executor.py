"""Executes the server's tool requests, each at most once."""

import asyncio
import json
from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from mao_agent.errors import CliError
from mao_agent.local.approval import (
    ApprovalCallback,
    ApprovalChecker,
    CallDeniedError,
    ResolvedCall,
)
from mao_agent.local.policy import Policy
from mao_protocol.commands import Command, ToolApproval, ToolDeferred, ToolError, ToolResult
from mao_protocol.events import ToolClaimResult, ToolExecute
from mao_protocol.permissions import is_order_required
from mao_protocol.wire import sanitize_text
lazy from mao_agent.local.shell import RunningCommand
lazy from mao_agent.local.toolbox import CallRecorder, Toolbox

type _Tasks = set[asyncio.Task[None]]

_EXPIRED_MESSAGE = "This call was started earlier, and its run has ended. It is not run again."


class _DeferredCall(NamedTuple):
    """A call that the server may transfer to another terminal, until it grants the claim."""

    task: asyncio.Task[None]
    claim_granted: asyncio.Event


class _RunCalls:
    """The tool calls of one session since its last run ended."""

    def __init__(self) -> None:
        self.tasks: dict[asyncio.Task[None], str] = {}  # the unfinished ones, with their tools
        self.last_replies: dict[str, Command | None] = {}
        self.deferred_calls: dict[str, _DeferredCall] = {}
        self.in_doubt_ids: set[str] = set()  # the last reply or its claim result may have been lost


class ToolExecutor:
    def __init__(
        self,
        root: Path,
        policy: Policy,
        approve: ApprovalCallback,
        send: Callable[[Command], None],
        check_size: Callable[[Command], None],
        record_call: CallRecorder | None = None,
    ) -> None:
        self._root, self._record_call = root, record_call
        self._approval_checker = ApprovalChecker(root, policy, approve)
        self._send_command, self._check_size = send, check_size
        self._request_ids: set[str] = set()
        self._runs: defaultdict[int, _RunCalls] = defaultdict(_RunCalls)
        self._tasks: _Tasks = set()

    @property
    def has_denied_call(self) -> bool:
        return self._approval_checker.has_denied_call

    @cached_property
    def toolbox(self) -> Toolbox:
        return Toolbox(self._root, self._record_call)

    def list_running_commands(self, session_id: int) -> list[RunningCommand]:
        if "toolbox" not in vars(self):
            return []
        return self.toolbox.commands.list_running_commands(session_id)

    def move_read_records(self, old_session_id: int, new_session_id: int) -> None:
        if "toolbox" in vars(self):
            records = self.toolbox.read_records
            records[new_session_id] |= records.pop(old_session_id, {})

    def submit_request(self, session_id: int, request: ToolExecute) -> None:
        run, request_id = self._runs[session_id], request.request_id
        if request_id in self._request_ids:
            expired_reply = ToolError(session_id, request_id, _EXPIRED_MESSAGE)
            if reply := run.last_replies.get(request_id, expired_reply):
                self._send_reply(run, request_id, reply)
            return
        self._request_ids.add(request_id)
        run.last_replies[request_id] = None
        tool = request.tool_name
        predecessors = {task for task, name in run.tasks.items() if is_order_required(name, tool)}
        task = asyncio.create_task(self._execute_request(run, session_id, request, predecessors))
        run.tasks[task] = tool
        task.add_done_callback(run.tasks.pop)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def handle_claim_result(self, session_id: int, result: ToolClaimResult) -> bool:
        """Start or discard a deferred call. Return True if it was discarded."""
        run = self._runs[session_id]
        if not (call := run.deferred_calls.pop(result.request_id, None)):
            return False
        if result.granted:
            call.claim_granted.set()
            return False
        call.task.cancel()
        self._request_ids.remove(result.request_id)  # the server may transfer it back
        return True

    def mark_deferrals_in_doubt(self, session_id: int) -> None:
        run = self._runs[session_id]
        run.in_doubt_ids = set(run.deferred_calls)

    def resend_deferrals(self, session_id: int) -> None:
        """Ask whether the deferred calls that are in doubt still belong to this process."""
        run = self._runs[session_id]
        for request_id in run.deferred_calls:
            if request_id in run.in_doubt_ids and (reply := run.last_replies[request_id]):
                self._send_reply(run, request_id, reply)

    def cancel_calls(self, session_id: int) -> None:
        """Cancel the calls and approval prompts of `session_id`, and discard its results."""
        for task in self._runs.pop(session_id, _RunCalls()).tasks:
            task.cancel()

    async def close(self) -> None:
        for session_id in list(self._runs):
            self.cancel_calls(session_id)
        await asyncio.gather(*self._tasks, return_exceptions=True)
        if "toolbox" in vars(self):
            await self.toolbox.close()

    async def _execute_request(
        self, run: _RunCalls, session_id: int, request: ToolExecute, predecessors: _Tasks
    ) -> None:
        request_id = request.request_id

        def defer_call() -> None:
            if request.can_defer and not run.last_replies[request_id]:
                task = asyncio.current_task()
                assert task
                run.deferred_calls[request_id] = _DeferredCall(task, asyncio.Event())
                self._send_reply(run, request_id, ToolDeferred(session_id, request_id))

        async def require_approval(call: ResolvedCall, diff: str | None) -> None:
            denial = await self._approval_checker.check_approval(session_id, call, diff, defer_call)
            last_reply = run.last_replies[request_id]
            if not denial and (deferred_call := run.deferred_calls.get(request_id)):
                self._send_reply(run, request_id, ToolApproval(session_id, request_id, claim=True))
                await deferred_call.claim_granted.wait()
            elif isinstance(last_reply, ToolDeferred) or (request.need_approval and not last_reply):
                self._send_reply(run, request_id, ToolApproval(session_id, request_id))
            if denial:
                raise denial

        if predecessors:
            await asyncio.wait(predecessors)
        reply: Command
        try:
            result = await self.toolbox.run_call(session_id, request, require_approval)
            text = json.dumps(result, ensure_ascii=False, separators=(",", ":"))
            reply = ToolResult(session_id, request_id, sanitize_text(text))
            if "data_uri" in result:  # any other result fits in a frame of every server
                self._check_size(reply)
        except CallDeniedError as error:
            reply = ToolError(session_id, request_id, sanitize_text(str(error)))
        except CliError as error:
            reply = ToolError(session_id, request_id, f"The tool failed: {error}")
        except Exception as error:  # the server must always get a reply
            reply = ToolError(session_id, request_id, f"The tool failed: {error!r}"[:2000])
        run.deferred_calls.pop(request_id, None)
        self._send_reply(run, request_id, reply)

    def _send_reply(self, run: _RunCalls, request_id: str, reply: Command) -> None:
        run.last_replies[request_id] = reply
        run.in_doubt_ids.discard(request_id)
        self._send_command(reply)  # if lost, the server repeats the request after reconnection
