"""Rejecting a command with the frames that its sender waits for."""

from typing import Any

from mao_protocol import events, limits
from mao_protocol.errors import ApiError
from mao_protocol.phases import Phase
from mao_server.stream.connection import ClientConnection


def reject_command(client: ClientConnection, frame: dict[str, Any], error: ApiError) -> None:
    """`frame` is an untyped dict, because an invalid field may be the cause of `error`."""
    raw_id = frame.get("sessionId", frame.get("sideSessionId"))
    session_id = raw_id if type(raw_id) is int and 0 < raw_id <= limits.ID_MAX else None
    event = events.Error(error.message, reason=error.reason)
    if frame.get("type") == "create_side_session":
        event.code = "side_session_rejected"
        event.client_request_id = _get_data_string(frame, "clientRequestId")
    if is_run_command := frame.get("type") in ("send_message", "retry_execution"):
        event.execution_id = _get_data_string(frame, "eventId")
    client.send_event(session_id, event)
    if is_run_command:  # Mao's client waits for a status. The stored phase does not change.
        status = events.SessionStatus(Phase.FAILED, execution_id=event.execution_id)
        client.send_event(session_id, status)


def _get_data_string(frame: dict[str, Any], field_name: str) -> str | None:
    data = frame.get("data")
    value = data.get(field_name) if isinstance(data, dict) else None
    return value if isinstance(value, str) else None
