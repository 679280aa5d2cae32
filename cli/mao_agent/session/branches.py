"""Plans and applies rewinds, redos, forks and merges for the foreground session."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError, create_server_error
from mao_agent.output.i18n import _
from mao_agent.session.attachment import check_device
from mao_agent.session.operation_queue import OperationQueue
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.side_tasks import get_busy_reason
from mao_agent.session.transport import Transport
from mao_agent.session.updates import MessagesReturned, Notice, PendingMessage
from mao_protocol import branches
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Session
lazy from mao_agent.config.worktrees import is_workspace_within
lazy from mao_agent.local.checkpoints import restore
lazy from mao_agent.local.checkpoints.planning import Plan
lazy from mao_agent.session import branch_operations, forking

_RECOVERY_DELAY = 2.0


@dataclass
class BranchChange:
    """A change that is planned, but not applied."""

    request: branch_operations.BranchRequest
    file_plan: Plan | None  # None in a CLOUD session
    rounds: list[branches.Round] = field(default_factory=list)

    def describe_files(self) -> list[str]:
        return restore.describe_plan(self.file_plan) if self.file_plan else []


@dataclass
class BranchClient:
    _registry: SessionRegistry
    _operations: OperationQueue
    _transport: Transport
    _ensure_connected: Callable[[], Awaitable[None]]
    _is_recovery_scheduled: bool = False

    async def recover_operations(self) -> None:
        """Finish the journaled operations, and retry in the background those that are left."""
        if self._registry.foreground.mode != "LOCAL":
            return
        rest = self._transport.rest
        warnings, has_pending = await run_in_thread(branch_operations.recover_operations, rest)
        for text in warnings:
            self._registry.foreground.show_update(Notice(text, "warn"))
        if has_pending:
            self._schedule_recovery()

    def _schedule_recovery(self) -> None:
        async def recover_after_delay() -> None:
            await asyncio.sleep(_RECOVERY_DELAY)
            self._is_recovery_scheduled = False
            with suppress(CliError):  # the next command reports an unreadable journal
                await self.recover_operations()

        if not self._is_recovery_scheduled:
            self._is_recovery_scheduled = True
            self._transport.spawn_task(recover_after_delay())

    async def list_rounds(self) -> branches.RoundList:
        """Raise `CliError` unless the foreground session can be rewound now."""
        await self.prepare_change()
        attached = self._registry.foreground
        if not attached.is_stored:
            return branches.RoundList([], [], 0)
        if busy_reason := get_busy_reason(attached.view.phase):
            raise CliError(busy_reason)
        if attached.channel.is_busy:
            raise create_server_error(ErrorReason.SESSION_RUNNING)
        return await run_in_thread(self._transport.rest.list_rounds, attached.id)

    async def plan_rewind(self, round_list: branches.RoundList, number: int) -> BranchChange:
        forking.check_round_number(number, round_list.rounds)
        session, rounds = self._registry.foreground.session, round_list.rounds[number - 1 :]
        body = branches.RewindRequest(number, round_list.last_message_id)
        request = branch_operations.Rewind(body, rounds[0].created_at, session_id=session.id)
        round_ids = forking.list_round_ids(rounds)
        plan = await _plan_files(session, lambda path: restore.plan_rewind(path, round_ids))
        return BranchChange(request, plan, rounds)

    async def plan_redo(self, round_list: branches.RoundList) -> BranchChange:
        if (rewind := round_list.next_redo) is None:
            raise create_server_error(ErrorReason.NOTHING_TO_REDO)
        session, body = self._registry.foreground.session, branches.RedoRequest(rewind.id)
        request = branch_operations.Redo(body, rewind.rounds[0].created_at, session_id=session.id)
        round_ids = forking.list_round_ids(rewind.rounds)
        plan = await _plan_files(session, lambda path: restore.plan_redo(path, round_ids))
        return BranchChange(request, plan, rewind.rounds)

    async def plan_merge(self, task_id: int) -> tuple[BranchChange, branches.MergePreview]:
        await self.prepare_change()
        rest = self._transport.rest
        task = await run_in_thread(rest.get_session, task_id)
        if task.session_type != "SIDE_TASK" or task.parent_session_id is None:
            raise CliError(_("Only a side task can be merged."))
        parent = await run_in_thread(rest.get_session, task.parent_session_id)
        for session in task, parent:
            if busy_reason := get_busy_reason(session.phase):
                raise CliError(f"#{session.id}: {busy_reason}")
        preview = await run_in_thread(rest.preview_merge, task_id)
        body = branches.MergeRequest(preview.answer_message_id)
        request = branch_operations.Merge(body, task_id, session_id=parent.id)
        if task.workspace == parent.workspace:
            return BranchChange(request, None), preview
        root, worktree = self._registry.foreground.workspace, Path(task.workspace or "")
        if not (root and is_workspace_within(parent.workspace or "", root)):
            text = _(
                "Its files are outside this workspace. Run mao-agent resume {id}.", id=parent.id
            )
            raise CliError(text)
        plan = await _plan_files(parent, lambda path: restore.plan_merge(path, worktree))
        return BranchChange(request, plan), preview

    async def apply_change(self, change: BranchChange) -> None:
        """Return once the foreground session shows the new history."""
        async with self._operations.reserve_slot():
            attached, rest = self._registry.foreground, self._transport.rest
            try:
                warnings = await run_in_thread(
                    branch_operations.apply_request, rest, change.request, change.file_plan
                )
            except branch_operations.PendingOperationError:
                self._schedule_recovery()
                raise
            if isinstance(change.request, branch_operations.Merge):
                with suppress(CliError):  # the merge has succeeded even if this fails
                    await run_in_thread(rest.mark_session_read, change.request.side_task_id)
            if change.request.session_id == attached.id:
                await attached.channel.refresh_view()
            for text in warnings:
                attached.show_update(Notice(text, "warn"))

    async def apply_rewind(self, change: BranchChange) -> None:
        """Also return the first undone message to the input box."""
        attached, message_id = self._registry.foreground, change.rounds[0].message_id
        page = await run_in_thread(
            self._transport.rest.get_message_page,
            attached.id,
            fromMessageId=message_id,
            messageLimit=1,
        )
        await self.apply_change(change)
        for prompt in page.messages:
            if not branches.is_merge_marker(prompt):
                message = PendingMessage(prompt.content, tuple(prompt.images or ()))
                attached.show_update(MessagesReturned([message]))

    async def fork_session(self, round_number: int | None) -> Session:
        await self.prepare_change()
        if not (attached := self._registry.foreground).is_stored:
            raise CliError(_("This session has no rounds."))
        async with self._operations.reserve_slot():
            rest = self._transport.rest
            return await run_in_thread(forking.fork_session, rest, attached.id, round_number)

    async def prepare_change(self) -> None:
        await self._ensure_connected()
        if not self._transport.socket.has_cursors:
            raise create_server_error(ErrorReason.NO_SUCH_ROUTE)
        await self.recover_operations()


async def _plan_files(session: Session, build_plan: Callable[[Path], Plan]) -> Plan | None:
    """Raise `CliError` on a conflict, or if the files are on another device."""
    if session.execution_mode != "LOCAL" or not session.workspace:
        return None
    check_device(session)
    plan = await run_in_thread(build_plan, Path(session.workspace))
    restore.check_conflicts(plan)
    return plan
