"""Starts, lists, cancels, discards and promotes the foreground session's side tasks."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError, create_server_error, create_timeout_error
from mao_agent.output.i18n import _
from mao_agent.session.attachment import AttachedSession, check_device, find_last_reply
from mao_agent.session.operation_queue import OperationQueue
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.switching import SessionSwitcher
from mao_agent.session.transport import Transport
from mao_agent.session.updates import Notice, SideTaskPromoted
from mao_protocol import events
from mao_protocol.commands import CancelSideTask, CreateSideSession, SidePrompt
from mao_protocol.objects import ChildSession
from mao_protocol.phases import BUSY_PHASES, Phase
from mao_protocol.wire import sanitize_text
lazy from mao_agent.local.checkpoints.worktrees import create_worktree, remove_worktree
lazy from mao_agent.session import workspace_data


@dataclass
class SideTaskClient:
    _registry: SessionRegistry
    _operations: OperationQueue
    _transport: Transport
    _ensure_connected: Callable[[], Awaitable[None]]
    _switcher: SessionSwitcher
    _promoting_ids: set[int] = field(default_factory=set)

    async def start_task(self, text: str, is_fresh: bool = False, is_worktree: bool = False) -> int:
        async with self._operations.reserve_slot():
            parent, request_id = self._registry.foreground, str(uuid.uuid4())
            if not parent.is_stored:
                reason = _("Send a message first: a side task needs a session to start from.")
                raise CliError(reason)
            await self._ensure_connected()
            check_device(parent.session)
            prompt = SidePrompt(
                sanitize_text(text),
                event_id=request_id,
                client_request_id=request_id,
                model_id=parent.channel.model_id,
                agents_md_content=parent.read_instructions(),
                context_mode="none" if is_fresh else "fork",
                inherit_context=not is_fresh,
            )
            create_task = self._create_worktree_task if is_worktree else self._create_task
            return await create_task(parent, CreateSideSession(parent.id, prompt))

    async def list_tasks(self) -> list[ChildSession]:
        """List the foreground session's side tasks recursively, or else its parent's."""
        attached, rest = self._registry.foreground, self._transport.rest
        list_side_tasks = partial(rest.list_side_tasks, recursive=True, mark_merged=True)
        if not attached.is_stored:
            return []
        tasks = await run_in_thread(list_side_tasks, attached.id)
        attached.side_tasks = {task.id: task for task in tasks}
        if not tasks and (parent_id := attached.session.parent_session_id):
            return await run_in_thread(list_side_tasks, parent_id)
        return tasks

    async def find_default_task(self) -> int | None:
        """Return the id that `/promote` without an argument refers to, if it is unambiguous."""
        if self._registry.foreground.session.session_type == "SIDE_TASK":
            return self._registry.foreground.id
        tasks = await self.list_tasks()
        return tasks[0].id if len(tasks) == 1 else None

    async def read_answer(self, task_id: int) -> str:
        """Return the last reply of the task's last round, and mark the task as read."""
        rest = self._transport.rest
        messages = await run_in_thread(rest.get_history, task_id, 1, brief=True)
        await run_in_thread(rest.mark_session_read, task_id)
        return find_last_reply(messages)

    async def open_session(self, session_id: int) -> None:
        async with self._operations.reserve_slot():
            await self._switcher.switch_session(session_id, require_idle=False)

    async def open_parent(self) -> None:
        if (parent_id := self._registry.foreground.session.parent_session_id) is None:
            raise CliError(_("This is not a side task, so there is nothing to go back to."))
        await self.open_session(parent_id)

    async def promote_task(self, task_id: int) -> int:
        """Return the new session's id, and switch to it if possible."""
        if task_id in self._promoting_ids:
            raise CliError(_("Side task #{id} is being promoted already.", id=task_id))
        self._promoting_ids.add(task_id)
        try:
            async with self._operations.reserve_slot() as operation:
                await self._ensure_connected()
                new_id = (await run_in_thread(self._transport.rest.promote_side_task, task_id)).id
                await run_in_thread(
                    workspace_data.transfer_checkpoints, self._transport.rest, task_id, new_id
                )
                origin = self._registry.foreground
                origin.side_tasks.pop(task_id, None)
                origin.show_update(SideTaskPromoted(task_id, new_id))
                try:
                    await self._switcher.switch_session(new_id)
                except CliError as error:
                    operation.has_failed = True
                    cause = "" if origin.channel.is_busy else f"{error} "
                    hint = _("Open it with /resume {id}.", id=new_id)
                    origin.show_update(Notice(cause + hint, "warn" if cause else "info"))
                return new_id
        finally:
            self._promoting_ids.discard(task_id)

    def cancel_task(self, task_id: int) -> None:
        socket = self._transport.socket
        if attached := self._registry.sessions.get(task_id):
            attached.channel.cancel_run()
        elif socket.is_online:
            socket.send_command(CancelSideTask(task_id))
        else:
            raise socket.last_error or create_timeout_error()

    async def plan_discard(self, task_id: int) -> workspace_data.DeletionPlan:
        rest, children = self._transport.rest, list[ChildSession]()
        if workspace_data.has_checkpoints():
            children = await run_in_thread(
                rest.list_side_tasks, task_id, recursive=True, include_archived=True
            )
        session_ids = [task_id, *(child.id for child in children)]
        return await run_in_thread(workspace_data.plan_deletion, rest, session_ids)

    async def discard_task(
        self, task_id: int, plan: workspace_data.DeletionPlan | None = None
    ) -> None:
        await run_in_thread(self._transport.rest.delete_session, task_id)
        if plan:
            await run_in_thread(workspace_data.apply_deletion, self._transport.rest, plan)
        self._registry.foreground.side_tasks.pop(task_id, None)
        if task_id == self._registry.foreground.id:
            await self.open_parent()

    async def _create_worktree_task(
        self, parent: AttachedSession, command: CreateSideSession
    ) -> int:
        source = get_worktree_source(parent)
        if not self._transport.socket.has_worktrees:
            raise CliError(_("This server does not support worktrees."))
        self._transport.socket.check_size(command)
        worktree = await run_in_thread(create_worktree, source)
        command.data.workspace = str(worktree)
        try:
            task_id = await self._create_task(parent, command)
        except CliError as error:
            if error.reason:  # without one, the side task may have started
                await run_in_thread(remove_worktree, worktree)
            raise
        workspace_data.save_worktree_creator(worktree, task_id)
        parent.show_update(Notice(workspace_data.describe_worktree(worktree)))
        return task_id

    async def _create_task(self, parent: AttachedSession, command: CreateSideSession) -> int:
        task_id: asyncio.Future[int] = asyncio.get_running_loop().create_future()
        socket = self._transport.socket

        def handle_frame(frame: events.Frame) -> None:
            event = frame.event
            if isinstance(event, events.Connected) and socket.has_cursors:
                socket.send_command(command)  # idempotent: the reply names the same side task
            if task_id.done() or not isinstance(event, events.SideSessionCreated | events.Error):
                return
            # Older Mao servers do not echo the request id.
            is_anonymous = not (socket.has_cursors or event.client_request_id or event.execution_id)
            is_reply = is_anonymous or event.client_request_id == command.data.client_request_id
            if frame.session_id != parent.id or not is_reply:
                return
            if isinstance(event, events.Error):
                task_id.set_exception(create_server_error(event.reason, event.message))
            else:
                self._registry.attach_child(parent, event.side_session_id, event.title, "SIDE_TASK")
                if workspace := command.data.workspace:
                    self._registry.sessions[event.side_session_id].session.workspace = workspace
                task_id.set_result(event.side_session_id)

        socket.check_size(command)
        self._registry.frame_listeners.add(handle_frame)
        try:
            socket.send_command(command)
            async with asyncio.timeout(self._transport.options.timeout):
                return await task_id
        except TimeoutError:
            raise CliError(_("The side task may not have started; look in /side.")) from None
        finally:
            self._registry.frame_listeners.discard(handle_frame)

    def report_promotion(self, task_id: int | None, event: events.SessionPromoted) -> None:
        """Show a notice if another client promoted the foreground session."""
        attached = self._registry.foreground
        if task_id == attached.id and task_id not in self._promoting_ids:
            text = _(
                "This side task has been promoted to session #{id}. Go there with /resume {id}.",
                id=event.new_session_id,
            )
            attached.show_update(Notice(text, "warn"))


def get_worktree_source(attached: AttachedSession) -> Path:
    if not (directory := attached.find_tool_directory()):
        raise CliError(_("A worktree needs a LOCAL session: start mao-agent with --local."))
    return directory


def get_busy_reason(phase: Phase) -> str | None:
    return str(create_server_error(f"session_{phase.lower()}")) if phase in BUSY_PHASES else None
