"""Holds the live sessions, and dispatches each frame from the socket to its session."""

import asyncio
from collections.abc import Callable

from msgspec.structs import replace

from mao_agent.session.attachment import AttachedSession, Draft
from mao_agent.session.requests import RequestHandler
from mao_agent.session.transport import Transport
from mao_agent.session.updates import Reconnected, UserInterface
from mao_protocol import events
from mao_protocol.objects import Session, SessionType


class SessionRegistry:
    def __init__(self, transport: Transport, ui: UserInterface) -> None:
        self._transport, self.ui, options = transport, ui, transport.options
        self.frame_listeners: set[Callable[[events.Frame], None]] = set()
        self.sessions: dict[int, AttachedSession] = {}  # the subscribed sessions, by id
        self.joining_id: int | None = None  # the target of the switch in progress
        self.requests = RequestHandler(self.sessions, transport, ui)
        mode = "LOCAL" if options.local else "CLOUD"
        unstored = Session(execution_mode=mode, permission_level=options.permission_level)
        self.unstored = self.foreground = AttachedSession(unstored, transport, self)

    def attach_session(self, session: Session, origin: AttachedSession) -> AttachedSession:
        """Return the live session for `session.id`. A new one runs its tools as `origin` does."""
        if not (attached := self.sessions.get(session.id)):
            attached = AttachedSession(session, self._transport, self)
            _copy_environment(origin, attached)
            if parent := self.sessions.get(session.parent_session_id or 0):
                attached.root_id = parent.root_id
            if origin.executor and not origin.is_stored:  # files attached to the first message
                origin.executor.move_read_records(origin.id, session.id)
            self.sessions[session.id] = attached
        return attached

    def prepare_unstored(self) -> AttachedSession:
        """Give the unstored session the agent, model, mode and workspace of the foreground one."""
        origin, unstored = self.foreground, self.unstored
        _copy_environment(origin, unstored)
        unstored.channel.model_id = origin.channel.model_id
        unstored.session = replace(
            unstored.session,
            agent_id=origin.session.agent_id,
            agent_name=origin.session.agent_name,
            execution_mode=origin.mode,
            workspace=origin.workspace and str(origin.workspace),
        )
        return unstored

    def attach_child(
        self, parent: AttachedSession, child_id: int, title: str, session_type: SessionType
    ) -> None:
        """Subscribe to a side task or subagent, and own it until its run ends."""
        if child_id not in self.sessions:
            session = replace(parent.session, id=child_id, title=title, session_type=session_type)
            session.parent_session_id = parent.id
            channel = self.attach_session(session, parent).channel
            channel.is_owned = True
            channel.subscribe()

    def set_foreground(self, attached: AttachedSession) -> None:
        """Each session keeps its draft. Only text typed during the switch moves to `attached`."""
        attached.draft.text = self.foreground.draft.take_typeahead()
        self.foreground = attached
        self.requests.sync_prompts()

    def replace_unstored(self, attached: AttachedSession) -> None:
        """Put `attached`, just created on the server, in the foreground with the whole draft."""
        self.unstored.draft, attached.draft = Draft(), self.unstored.draft
        self.foreground = attached

    def release_session(self, attached: AttachedSession) -> None:
        """Unsubscribe, unless the session is in the foreground or has work or a draft here."""
        channel = attached.channel
        has_work = attached.is_running_tools or channel.is_busy or channel.queue
        is_open = attached.is_foreground or attached.id == self.joining_id
        is_needed = is_open or has_work or attached.draft != Draft()
        if not is_needed and self.sessions.get(attached.id) is attached:
            del self.sessions[attached.id]
            channel.unsubscribe()

    def list_subagents(self, parent_id: int) -> list[AttachedSession]:
        children = (a for a in self.sessions.values() if a.session.parent_session_id == parent_id)
        return [child for child in children if child.session.session_type == "SUBAGENT"]

    def list_running_sessions(self) -> list[AttachedSession]:
        """Return the sessions and side tasks whose run this process started and did not cancel."""
        return [
            attached
            for attached in self.sessions.values()
            if attached.channel.is_busy and not attached.channel.is_cancelling
            if attached.session.session_type != "SUBAGENT"
        ]

    def route_frame(self, frame: events.Frame | None) -> None:
        if frame is None or isinstance(frame.event, events.Connected | events.Error):
            for attached in self.sessions.values():
                if attached.executor:
                    attached.executor.mark_deferrals_in_doubt(attached.id)
        if frame is None:  # a malformed frame may have belonged to any session
            for attached in list(self.sessions.values()):
                attached.channel.subscribe()
            return
        event, session_id = frame.event, frame.session_id or 0
        if isinstance(event, events.Connected) and self._transport.socket.generation > 1:
            for attached in list(self.sessions.values()):
                attached.channel.resubscribe()
            self.foreground.show_update(Reconnected())
        for listener in list(self.frame_listeners):
            listener(frame)
        self.foreground.update_side_tasks(frame)
        if session_id in self.sessions and not isinstance(event, events.SessionPromoted):
            self.sessions[session_id].channel.receive_frame(frame)
        elif isinstance(event, events.ToolExecute):
            self.requests.decline_tool(session_id, event)

    def handle_event(self, attached: AttachedSession, event: events.Event) -> None:
        if not isinstance(event, events.SubagentSessionCreated):
            self.requests.handle_event(attached, event)
        elif self.requests.can_execute_tools(attached):
            self.attach_child(attached, event.child_session_id, event.title, "SUBAGENT")

    def handle_view_change(self, attached: AttachedSession) -> None:
        self.requests.handle_view_change(attached)
        self.release_session(attached)

    async def poll_timeouts(self) -> None:
        while True:
            await asyncio.sleep(min(1, self._transport.options.timeout / 4))
            for attached in list(self.sessions.values()):
                attached.channel.check_timeouts()

    def detach_sessions(self) -> None:
        """Cancel the foreground session's owned run and all LOCAL ones. Other runs continue."""
        sessions = list(self.sessions.values())
        self.sessions.clear()
        for attached in sessions:
            channel = attached.channel
            must_cancel = channel.is_busy and is_cancelled_at_exit(attached)
            if must_cancel and self._transport.socket.is_online:
                channel.queue.clear()
                channel.cancel_run()
            channel.unsubscribe()


def is_cancelled_at_exit(attached: AttachedSession) -> bool:
    is_main = attached.is_foreground and attached.session.session_type == "NORMAL"
    return is_main or attached.mode == "LOCAL"


def _copy_environment(source: AttachedSession, target: AttachedSession) -> None:
    target.mode, target.workspace = source.mode, source.workspace
    target.executor = source.executor  # it holds the workspace's "always" approvals
