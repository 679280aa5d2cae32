"""Constructs the session logic's components, and shuts them down. None of them imports this."""

import asyncio
from contextlib import suppress
from functools import cached_property

from mao_agent.client.rest import RestClient
from mao_agent.client.websocket import WebSocketClient
from mao_agent.config.options import Options
from mao_agent.output.sanitize import strip_controls
from mao_agent.session.attachment import AttachedSession
from mao_agent.session.branches import BranchClient
from mao_agent.session.operation_queue import OperationQueue
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.search import SessionFinder
from mao_agent.session.sender import MessageSender
from mao_agent.session.side_tasks import SideTaskClient, get_worktree_source
from mao_agent.session.startup import Connector
from mao_agent.session.switching import SessionSwitcher
from mao_agent.session.transport import Transport
from mao_agent.session.updates import Notice, UserInterface
from mao_protocol.events import Frame, SessionPromoted


class ChatClient:
    def __init__(self, options: Options, ui: UserInterface) -> None:
        self._loop = asyncio.get_running_loop()
        rest = RestClient(options, self._report_progress)
        socket = WebSocketClient(
            rest,
            options,
            lambda frame: self.registry.route_frame(frame),
            lambda: self.connector.handle_socket_change(),
            lambda message: self.foreground.show_update(Notice(strip_controls(message), "error")),
        )
        self.transport = transport = Transport(rest, socket, options)
        self.operations = queue = OperationQueue()
        self.registry: SessionRegistry = SessionRegistry(transport, ui)
        registry, connect = self.registry, lambda: self.connector.ensure_connected()
        self.switcher = switcher = SessionSwitcher(registry, transport, connect)
        self.connector: Connector = Connector(registry, switcher, transport, options)
        self.sender = MessageSender(registry, queue, transport, connect, switcher.save_last_session)
        registry.frame_listeners.add(self._handle_frame)
        transport.spawn_task(registry.poll_timeouts())

    # Created on first use, so that print mode does not import their modules.
    @cached_property
    def finder(self) -> SessionFinder:
        rest, connect = self.transport.rest, self.connector.ensure_connected
        switch_session = self.switcher.switch_session
        return SessionFinder(self.registry, self.operations, rest, connect, switch_session)

    @cached_property
    def side_tasks(self) -> SideTaskClient:
        connect, switcher = self.connector.ensure_connected, self.switcher
        return SideTaskClient(self.registry, self.operations, self.transport, connect, switcher)

    @cached_property
    def branches(self) -> BranchClient:
        connect = self.connector.ensure_connected
        return BranchClient(self.registry, self.operations, self.transport, connect)

    @property
    def foreground(self) -> AttachedSession:
        return self.registry.foreground

    async def start_session(self) -> None:
        async with self.operations.reserve_slot():
            await self.connector.ensure_connected()
            if self.foreground.mode == "LOCAL":  # otherwise `branches` need not be imported
                await self.branches.recover_operations()

    async def open_new_session(self, is_worktree: bool = False) -> None:
        async with self.operations.reserve_slot():
            if is_worktree:
                await self.connector.ensure_connected()
                get_worktree_source(self.foreground)
            await self.switcher.open_unstored()
            self.foreground.is_worktree_requested = is_worktree

    async def close(self) -> list[str]:
        """Return the text of each message that was never sent."""
        sessions = list(self.registry.sessions.values())
        unsent = [message for attached in sessions for message in attached.channel.unsent_messages]
        unsent += self.sender.pending_messages.values()
        executors = {attached.executor for attached in (self.foreground, *sessions)}
        self.transport.cancel_tasks()
        self.registry.detach_sessions()
        closing = [executor.close() for executor in executors if executor]
        await asyncio.gather(*closing, self.switcher.mark_read(self.foreground))
        await self.transport.socket.close()
        self.transport.rest.close()
        drafts = (attached.draft for attached in (self.registry.unstored, *sessions))
        suspended_texts = [text for draft in drafts for text in draft.suspended_texts]
        return [*(message.text for message in unsent), *suspended_texts]

    def _handle_frame(self, frame: Frame) -> None:
        if isinstance(frame.event, SessionPromoted):
            self.side_tasks.report_promotion(frame.session_id, frame.event)

    def _report_progress(self, line: str) -> None:
        """Called from worker threads."""
        notice = Notice(strip_controls(line))
        with suppress(RuntimeError):  # the event loop is closed
            self._loop.call_soon_threadsafe(lambda: self.foreground.show_update(notice))
