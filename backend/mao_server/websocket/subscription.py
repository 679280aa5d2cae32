"""Subscribing: send a snapshot and the current model step, or the frames after a cursor."""

import asyncio

import msgspec

from mao_protocol import events, limits, objects
from mao_protocol.commands import Cursor
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.events import Frame
from mao_protocol.phases import Phase
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.sessions.locking import fetch_owned_row
from mao_server.stream import event_log
from mao_server.stream.connection import ClientConnection
from mao_server.stream.hub import Hub

# One statement, so that history, todos and log are read from one database snapshot.
_SELECT_STATE = Statement("""
    SELECT session.phase, session.context_tokens,
        coalesce(active.position, session.log_position) AS position,
        coalesce((
            SELECT id FROM message WHERE session = session.id AND position = message_count
        ), 0) AS last_message,
        (SELECT json_agg(todo ORDER BY position) FROM todo WHERE session = session.id) AS todos,
        active.execution_id, active.base, active.checkpoint,
        target.base AS target_base, target.position AS target_position, target.outcome,
        target.reaped OR target.pruned AS is_log_incomplete,
        ARRAY(
            SELECT (first, frames) FROM log_batch
            WHERE session = session.id AND last > CASE
                WHEN $execution::text IS NULL THEN active.checkpoint ELSE target.base + $seq END
            ORDER BY last
        ) AS batches
    FROM session
    LEFT JOIN run active ON active.session = session.id AND active.ended_at IS NULL
    LEFT JOIN run target ON target.session = session.id AND target.execution_id = $execution
    WHERE session.id = $session AND session.owner = $owner AND session.deleted_at IS NULL
""")
_REMOTE_FLUSH_SECONDS = 0.15


async def subscribe_client(
    hub: Hub, client: ClientConnection, session_id: int, cursor: Cursor | None
) -> None:
    if len(client.session_ids - {session_id}) >= limits.SUBSCRIPTIONS_PER_SOCKET:
        message = f"A socket can subscribe to at most {limits.SUBSCRIPTIONS_PER_SOCKET} sessions."
        raise ApiError(ErrorReason.TOO_LARGE, message)
    await client.wait_until_drained()
    hub.remove_follower(client, session_id)
    if cursor is None or not await _resume_subscription(hub, client, session_id, cursor):
        state = await _read_state(client, session_id, None)
        for frame in _build_initial_frames(session_id, state):
            client.send_frame(frame.encode(), is_replay=True)
        hub.add_follower(client, session_id, state["position"], is_subscriber=True)


async def _read_state(client: ClientConnection, session_id: int, cursor: Cursor | None) -> Row:
    execution_id, seq = (cursor.execution_id, cursor.seq) if cursor else (None, 0)
    return await fetch_owned_row(
        _SELECT_STATE, client.user_id, session_id, execution=execution_id, seq=seq
    )


async def _resume_subscription(
    hub: Hub, client: ClientConnection, session_id: int, cursor: Cursor
) -> bool:
    def is_past_end(state: Row) -> bool:
        return bool(state["target_base"] + cursor.seq > state["target_position"])

    state = await _read_state(client, session_id, cursor)
    run_exists = state["target_base"] is not None
    if run_exists and not state["outcome"] and is_past_end(state):
        # Deltas are sent to sockets before they are flushed to the log.
        await asyncio.sleep(_REMOTE_FLUSH_SECONDS)
        state = await _read_state(client, session_id, cursor)
    if not run_exists or state["is_log_incomplete"] or is_past_end(state):
        phase = (state["outcome"] or state["phase"]) if run_exists else None
        client.send_event(session_id, events.HistoryReload(phase, execution_id=cursor.execution_id))
        if outcome := state["outcome"]:
            status = events.SessionStatus(outcome, execution_id=cursor.execution_id)
            client.send_event(session_id, status)
        return False
    for text in _extract_frames(state, after_position=state["target_base"] + cursor.seq):
        client.send_frame(text, is_replay=True)
    client.send_event(session_id, _build_snapshot(state, is_resumed=True))
    hub.add_follower(client, session_id, state["position"], is_subscriber=True)
    return True


def _extract_frames(state: Row, after_position: int) -> list[str]:
    batches = (event_log.Batch(first, frames.split("\n")) for first, frames in state["batches"])
    return list(event_log.iter_frames_after(after_position, batches))


def _build_snapshot(state: Row, is_resumed: bool) -> events.SessionSnapshot:
    return events.SessionSnapshot(
        Phase.RUNNING if state["phase"] == Phase.RESUMING else state["phase"],
        msgspec.json.decode(state["todos"] or "[]", type=list[objects.Todo]),
        state["context_tokens"],
        state["last_message"],
        is_resumed,
        execution_id=state["execution_id"],
    )


def _build_initial_frames(session_id: int, state: Row) -> list[Frame]:
    snapshot = Frame(session_id, _build_snapshot(state, is_resumed=False))
    if state["execution_id"] is None:
        return [snapshot]
    snapshot.seq = state["checkpoint"] - state["base"]
    reset = Frame(session_id, events.LlmStreamReset(execution_id=state["execution_id"]))
    step = [f for f in map(events.decode_frame, _extract_frames(state, state["checkpoint"])) if f]
    return [snapshot, reset, *_compact_frames(step)]


def _compact_frames(frames: list[Frame]) -> list[Frame]:
    """Merge consecutive deltas, and drop the questions that are no longer pending."""
    closed_ids = {
        frame.event.request_id
        for frame in frames
        if isinstance(frame.event, events.AskUserQuestionsCancelled)
    }
    return [
        Frame(frames[index].session_id, event, frames[index].seq)
        for index, event in event_log.merge_deltas(frame.event for frame in frames)
        if not (isinstance(event, events.AskUserQuestions) and event.request_id in closed_ids)
    ]
