"""Routing of frames to the authenticated sockets."""

import asyncio
from dataclasses import dataclass, field

from mao_mock.backend import SocketConnection
from mao_mock.simulation.account import Account, SessionRecord
from mao_protocol import events, limits
from mao_protocol.events import Event, Frame
from mao_protocol.inbox import build_inbox
from mao_protocol.objects import Inbox
from mao_protocol.phases import BUSY_PHASES


@dataclass(eq=False)
class SocketClient:
    connection: SocketConnection
    process_id: str | None = None
    device_id: str | None = None  # set if the process runs tools
    inbox_frame: str | None = None  # the last one sent; None unless it is subscribed to
    subscribed_ids: set[int] = field(default_factory=set)
    sending_ids: set[int] = field(default_factory=set)  # sessions whose active run it started

    def send_event(self, session_id: int | None, event: Event, seq: int | None = None) -> None:
        self.connection.send_text(Frame(session_id, event, seq).encode())


class Hub:
    def __init__(self, account: Account, has_cursors: bool) -> None:
        self.account = account
        self.has_cursors = has_cursors
        self.clients: list[SocketClient] = []

    def publish_frame(self, frame: Frame) -> None:
        for client in self.clients:
            if not self.has_cursors:  # Mao sends everything to every socket
                client.send_event(frame.session_id, frame.event)
            elif frame.session_id in client.subscribed_ids | client.sending_ids:
                client.connection.send_text(frame.encode())

    def remove_session(self, record: SessionRecord) -> None:
        for descendant in record.iter_subtree():
            del self.account.records[descendant.id]
        if record.parent:
            record.parent.children.remove(record)
            self.broadcast_tree_status(record.parent)
        self.schedule_inbox()

    def read_inbox(self, unread_limit: int | None) -> Inbox:
        sessions = (
            record.to_wire()
            for record in self.account.records.values()
            if record.session.phase in BUSY_PHASES
            or (record.session.unread and record.session.status == "ACTIVE")
        )
        return build_inbox(sessions, unread_limit)

    def schedule_inbox(self) -> None:
        """Send the inbox to its subscribers once the current change is complete."""
        if any(client.inbox_frame is not None for client in self.clients):
            asyncio.get_running_loop().call_soon(self._send_inbox)

    def _send_inbox(self) -> None:
        frame = Frame(None, events.InboxSnapshot(self.read_inbox(limits.INBOX_UNREAD))).encode()
        for client in self.clients:
            if client.inbox_frame not in (None, frame):
                client.inbox_frame = frame
                client.connection.send_text(frame)

    def broadcast_event(self, session_id: int, event: Event) -> None:
        self.schedule_inbox()
        for client in self.clients:
            client.send_event(session_id, event)

    def broadcast_tree_status(self, record: SessionRecord) -> None:
        session = record.to_wire()
        names = [name for name in session.__struct_fields__ if name.startswith("tree_")]
        fields = {name: getattr(session, name) for name in names}
        self.broadcast_event(record.id, events.SessionTreeStatus(**fields))
        if record.parent:
            self.broadcast_tree_status(record.parent)
