"""Tracks one run from the sender's side, across reconnections."""

import uuid
from dataclasses import dataclass, field

from tests.support.api import TERMINAL_PHASES

RETRYABLE_REASONS = ("shutting_down", "database_unavailable")
_REJECTION_REASONS = ("session_not_found", "nothing_to_retry", "nested_too_deep")
_FAILURE_REASONS = ("server_lost", "server_stopped")


class RetryableError(Exception):
    """The node is temporarily unavailable; retry on any node."""


@dataclass
class RunTracker:
    command_type: str  # the frame that starts the run
    target_id: int
    content: str | None
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    session_id: int | None = None  # known once the run is acknowledged
    send_count: int = 0
    seq: int = 0
    has_reloaded: bool = False  # after a reload, merged deltas make `seq` jump
    text: str = ""
    answer: str | None = None
    outcome: str | None = None

    async def start_or_resume(self, socket):
        """Send the command until it is acknowledged; afterwards, subscribe from `seq`."""
        if self.session_id:
            after = {"executionId": self.id, "seq": self.seq}
            await socket.send_frame("subscribe", sessionId=self.session_id, after=after)
            return
        self.send_count += 1
        data = {"eventId": self.id, "content": self.content}
        if self.command_type == "create_side_session":
            data |= {"clientRequestId": self.id, "contextMode": "fork"}
        await socket.send_frame(self.command_type, sessionId=self.target_id, data=data)

    def handle_frame(self, frame):
        """Update the state from `frame`. Raise AssertionError on a protocol violation."""
        frame_type, data = frame["type"], frame["data"]
        if frame_type == "session_already_running":
            self.outcome = "refused"
        elif frame_type == "error" and "seq" not in frame:
            if data.get("reason") in RETRYABLE_REASONS:
                raise RetryableError
            assert data.get("reason") in _REJECTION_REASONS, frame
            self.outcome = "gone" if self.session_id else "refused"
        elif data.get("executionId") == self.id:
            self.session_id = frame["sessionId"]
            self._handle_run_frame(frame_type, data, frame.get("seq"))

    def _handle_run_frame(self, frame_type, data, seq):
        if frame_type == "history_reload":
            assert "phase" in data, "an acknowledged run is unknown"
            self.has_reloaded, self.answer = True, None
        elif frame_type == "session_snapshot":
            self.seq = seq or self.seq
        elif seq:
            is_in_order = seq > self.seq if self.has_reloaded else seq == self.seq + 1
            assert is_in_order, f"frame {seq} came after {self.seq}"
            self.seq = seq
        match frame_type:
            case "content_delta":
                self.text += data["delta"]
            case "llm_stream_reset":
                self.text = ""
            case "messages_stored":
                self.answer, self.text = self.text, ""
            case "error":
                assert data.get("reason") in _FAILURE_REASONS, data
            case "session_status" if data["phase"] in TERMINAL_PHASES:
                self.outcome = data["phase"]
                if not seq:  # a status without the preceding deltas
                    self.answer = None
