"""Passes the user's messages to the session that is in the foreground when their slot starts."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import cast

from msgspec.structs import replace

from mao_agent.client.threads import run_in_thread
from mao_agent.client.websocket import get_local_device
from mao_agent.errors import CliError, create_server_error, create_timeout_error
from mao_agent.local.workspace import describe_workspace
from mao_agent.session.attachment import check_device
from mao_agent.session.operation_queue import OperationQueue, Slot
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.transport import Transport
from mao_agent.session.updates import MessagesReturned, Notice, PendingMessage
from mao_protocol.bodies import NewSession, SessionPatch
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Model, PermissionLevel, Session
from mao_protocol.wire import sanitize_text
lazy from mao_agent.local.checkpoints.worktrees import create_worktree, remove_worktree
lazy from mao_agent.session.workspace_data import describe_worktree


@dataclass
class MessageSender:
    _registry: SessionRegistry
    _operations: OperationQueue
    _transport: Transport
    _ensure_connected: Callable[[], Awaitable[None]]
    _save_last_session: Callable[[Session], Awaitable[None]]
    pending_messages: dict[object, PendingMessage] = field(default_factory=dict)  # awaiting a slot

    def send_message(self, text: str, images: Sequence[str] = ()) -> None:
        self.pending_messages[key := object()] = PendingMessage(sanitize_text(text), tuple(images))
        self._transport.spawn_task(self._deliver_message(key, self._operations.reserve_slot()))

    def retry_run(self) -> None:
        attached = self._registry.foreground
        channel = attached.channel
        if not attached.is_stored:
            raise create_server_error(ErrorReason.NOTHING_TO_RETRY)
        if channel.is_busy or channel.is_watching:
            raise create_server_error(ErrorReason.SESSION_RUNNING)
        if not channel.is_synchronized:
            raise self._transport.socket.last_error or channel.sync_error or create_timeout_error()
        check_device(attached.session)
        channel.retry_run()

    def cancel_run(self, include_watched: bool = False) -> bool:
        """Cancel the run and return unsent messages to the user. False if there are neither."""
        attached = self._registry.foreground
        channel = attached.channel
        has_run = channel.is_busy or (include_watched and channel.is_watching)
        if messages := self.clear_queue() if has_run or self.pending_messages else []:
            attached.show_update(MessagesReturned(messages))
        if has_run:
            channel.cancel_run()
        return has_run or bool(messages)

    def clear_queue(self) -> list[PendingMessage]:
        queue = self._registry.foreground.channel.queue
        messages = [*queue, *self.pending_messages.values()]
        queue.clear()
        self.pending_messages.clear()
        return messages

    async def select_model(self, name: str) -> Model:
        async with self._operations.reserve_slot():
            await self._ensure_connected()
            await self._transport.catalog.load_models()
            model, attached = self._transport.catalog.find_model(name), self._registry.foreground
            if attached.is_stored:
                patch = SessionPatch(model_id=model.id)
                await run_in_thread(self._transport.rest.update_session, attached.id, patch)
            attached.channel.model_id = model.id
            return model

    async def _deliver_message(self, key: object, slot: Slot) -> None:
        async with slot as operation:
            send_error, operation.has_failed = None, operation.has_previous_failed
            try:
                if not operation.has_failed:
                    await self._submit_message(key)
            except CliError as error:
                send_error, operation.has_failed = error, True
            if (message := self.pending_messages.pop(key, None)) and operation.has_failed:
                self._registry.foreground.show_update(MessagesReturned([message], send_error))

    async def _submit_message(self, key: object) -> None:
        """A cancel can remove `key` from `pending_messages` during either await."""
        await self._ensure_connected()
        if message := self.pending_messages.get(key):
            self._registry.foreground.channel.check_size(message)
            if not self._registry.foreground.is_stored:
                await self._store_session()
        check_device(self._registry.foreground.session)
        if message := self.pending_messages.get(key):
            self._registry.foreground.channel.submit_message(message)

    async def _store_session(self) -> None:
        """Create the unstored foreground session on the server."""
        catalog = self._transport.catalog
        if not catalog.models and not await catalog.load_models():
            raise catalog.create_no_model_error()
        unstored = self._registry.foreground
        workspace, worktree = unstored.workspace, None
        if workspace and unstored.is_worktree_requested:
            workspace = worktree = await run_in_thread(create_worktree, workspace)
        model_id = unstored.channel.model_id or catalog.get_new_session_model_id()
        body = replace(
            describe_workspace(workspace) if workspace else NewSession(execution_mode="CLOUD"),
            agent_id=unstored.session.agent_id,
            model_id=model_id,
            permission_level=cast(PermissionLevel, unstored.session.permission_level),
            source="cli",
        )
        try:
            session = await run_in_thread(self._create_session, body)
        except CliError:
            if worktree:
                await run_in_thread(remove_worktree, worktree)
            raise
        if worktree:
            unstored.show_update(Notice(describe_worktree(worktree)))
        attached = self._registry.attach_session(session, unstored)
        attached.channel.model_id = model_id or session.model_id
        self._registry.replace_unstored(attached)
        attached.channel.subscribe()
        await self._save_last_session(session)

    def _create_session(self, body: NewSession) -> Session:
        if body.execution_mode == "LOCAL":
            device = get_local_device()
            body = replace(body, target_device_id=device.id, target_device_name=device.name)
        try:
            return self._transport.rest.create_session(body)
        except CliError as error:
            if error.reason != ErrorReason.INVALID_PARAMETER or self._transport.socket.has_cursors:
                raise
        return self._transport.rest.create_session(replace(body, source=None))  # older Mao servers
