"""Rewind, redo, fork and merge."""

from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace

from mao_mock.simulation.account import RewindRecord, SessionRecord
from mao_mock.simulation.hub import Hub
from mao_protocol import branches, events
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import Message, MessagePage, RewindExport, Session, Todo
from mao_protocol.phases import BUSY_PHASES, Phase


def list_rounds(record: SessionRecord) -> branches.RoundList:
    rewinds = [
        branches.Rewind(
            rewind.id,
            _build_rounds(rewind.export.messages),
            rewind.export.previous_message_count,
            rewind.export.previous_message_time,
            _can_redo(record, rewind),
        )
        for rewind in record.rewinds
    ]
    return branches.RoundList(_build_rounds(record.messages), rewinds, record.last_message_id)


def read_undone_page(record: SessionRecord, rewind_id: str, offset: int) -> MessagePage:
    for rewind in record.rewinds:
        if str(rewind.id) == rewind_id and (messages := rewind.export.messages[offset:]):
            return MessagePage(messages)
    raise ApiError(ErrorReason.REWIND_NOT_FOUND, f"There is no rewind {rewind_id}.")


def rewind_session(hub: Hub, record: SessionRecord, request: branches.RewindRequest) -> Session:
    record.require_idle()
    if request.last_message_id not in (None, record.last_message_id):
        raise ApiError(ErrorReason.HISTORY_CHANGED, "lastMessageId is not the last message.")
    index = _get_round_bounds(record, request.round)[0]
    earlier_todos = _find_earlier_todos(record.messages, index)
    undone = [replace(message, id=0, inherited=False) for message in record.messages[index:]]
    record.messages = record.messages[:index]
    export = RewindExport(undone, index, _get_last_time(record))
    rewind = hub.account.add_rewind(record, export)
    rewind.phase, record.session.phase = record.session.phase, Phase.IDLE
    if earlier_todos is not None:
        rewind.todos = record.todos
        hub.account.set_todos(record, earlier_todos)
    return _publish_change(hub, record)


def redo_rewind(hub: Hub, record: SessionRecord, request: branches.RedoRequest) -> Session:
    record.require_idle()
    for rewind in reversed(record.rewinds):
        if request.rewind_id in (None, rewind.id) and _can_redo(record, rewind):
            record.rewinds.remove(rewind)
            hub.account.store_messages(record, rewind.export.messages)
            record.session.phase = rewind.phase
            if rewind.todos is not None:
                hub.account.set_todos(record, rewind.todos)
            return _publish_change(hub, record)
    raise ApiError(ErrorReason.NOTHING_TO_REDO, "No undone rounds follow the last message.")


def fork_session(hub: Hub, source: SessionRecord, request: branches.ForkRequest) -> Session:
    source.require_idle()
    end = _get_round_bounds(source, request.round)[1] if request.round else len(source.messages)
    fork = hub.account.copy_session(source, branches.derive_fork_title(source.session.title), end)
    if (earlier_todos := _find_earlier_todos(source.messages, end)) is not None:
        hub.account.set_todos(fork, earlier_todos)
    return fork.to_wire()


def preview_merge(side_task: SessionRecord) -> branches.MergePreview:
    parent, answer, _ = _prepare_merge(side_task)
    return branches.MergePreview(parent.id, answer.id, answer.content, is_merged(side_task))


def is_merged(side_task: SessionRecord) -> bool:
    if side_task.session.phase in BUSY_PHASES or not (answer := _find_answer(side_task)):
        return False
    assert side_task.parent
    return _find_marker(side_task.parent, _build_round(side_task, answer)) is not None


def merge_side_task(
    hub: Hub, side_task: SessionRecord, request: branches.MergeRequest
) -> branches.MergeResult:
    parent, answer, merged_round = _prepare_merge(side_task)
    if request.answer_message_id not in (None, answer.id):
        raise ApiError(ErrorReason.HISTORY_CHANGED, "answerMessageId is not the final answer.")
    if (marker := _find_marker(parent, merged_round)) is None:
        hub.account.store_messages(parent, merged_round)
        marker = parent.messages[-len(merged_round)]
        _publish_change(hub, parent)
    return branches.MergeResult(parent.id, _get_time(marker))


def _prepare_merge(side_task: SessionRecord) -> tuple[SessionRecord, Message, list[Message]]:
    """Return the parent, the final answer, and the messages that a merge appends."""
    if (parent := side_task.parent) is None:
        raise ApiError(ErrorReason.NOT_SIDE_TASK, f"Session #{side_task.id} is not a side task.")
    parent.require_idle()
    side_task.require_idle()
    if not (answer := _find_answer(side_task)):
        raise ApiError(ErrorReason.NOTHING_TO_MERGE, f"#{side_task.id} has no finished answer.")
    return parent, answer, _build_round(side_task, answer)


def _find_answer(side_task: SessionRecord) -> Message | None:
    for answer in reversed(side_task.messages):
        is_final = not (answer.inherited or answer.parsed_tool_calls or answer.is_interrupted)
        if answer.role == "ASSISTANT" and answer.content and is_final:
            return answer
    return None


def _build_round(side_task: SessionRecord, answer: Message) -> list[Message]:
    origin = side_task.id, side_task.session.title
    return branches.build_merged_round(*origin, answer.content, _get_time(answer))


def _find_marker(parent: SessionRecord, merged_round: list[Message]) -> Message | None:
    return next((m for m in parent.messages if m.metadata == merged_round[0].metadata), None)


def _publish_change(hub: Hub, record: SessionRecord) -> Session:
    record.update_timestamp()
    hub.publish_frame(events.Frame(record.id, events.HistoryChanged()))
    return record.to_wire()


def _build_rounds(messages: list[Message]) -> list[branches.Round]:
    return [
        branches.Round(_get_time(m), m.content[: branches.PREVIEW_CHARS], m.id or None)
        for m in messages
        if m.role == "USER"
    ]


def _get_time(message: Message) -> datetime:
    return message.created_at or datetime.now(UTC)


def _get_last_time(record: SessionRecord) -> datetime | None:
    return record.messages[-1].created_at if record.messages else None


def _can_redo(record: SessionRecord, rewind: RewindRecord) -> bool:
    previous = rewind.export.previous_message_count, rewind.export.previous_message_time
    return previous == (len(record.messages), _get_last_time(record))


def _get_round_bounds(record: SessionRecord, number: int) -> tuple[int, int]:
    """Return the index of the round's user message, and the index after its last message."""
    starts = [index for index, message in enumerate(record.messages) if message.role == "USER"]
    if number > len(starts):
        message = f"round: the session has {len(starts)} rounds, not {number}"
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    return starts[number - 1], [*starts, len(record.messages)][number]


def _find_earlier_todos(messages: list[Message], end: int) -> list[Todo] | None:
    """Return the todos as of `messages[:end]`, or None if no later message has any."""
    results = {
        index: message.content
        for index, message in enumerate(messages)
        if message.role == "TOOL" and message.content.startswith('{"todos":[')
    }
    if max(results, default=-1) < end:
        return None
    earlier = ['{"todos":[]}', *(result for index, result in results.items() if index < end)]
    return msgspec.json.decode(earlier[-1], type=dict[str, list[Todo]])["todos"]
