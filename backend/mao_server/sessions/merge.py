"""Merging a side task's final answer into its parent's history, as one round without a run."""

from mao_protocol.branches import (
    MergePreview,
    MergeRequest,
    MergeResult,
    build_merged_round,
    compute_answer_digest,
)
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import ChildSession
from mao_protocol.phases import BUSY_PHASES
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement
from mao_server.sessions import history
from mao_server.sessions.idempotency import deduplicate_request
from mao_server.sessions.locking import fetch_owned_row, lock_idle_session

_SELECT_PARENT = Statement("""
    SELECT parent, kind FROM session WHERE id = $session AND owner = $owner AND deleted_at IS NULL
""")
_SELECT_ANSWERS = Statement("""
    SELECT task.id AS task, answer.* FROM session task, LATERAL (
        SELECT message.id, message.created_at, content
        FROM message, LATERAL (SELECT * FROM body WHERE id = message.body OFFSET 0) body
        WHERE session = task.id AND position > task.inherited_through AND role = 'ASSISTANT'
            AND coalesce(tool_calls, '[]') = '[]' AND content <> ''
            AND coalesce(metadata, '') NOT LIKE '%"interrupted":true%'
        ORDER BY position DESC LIMIT 1
    ) answer WHERE task.id = ANY($tasks)
""")
_SELECT_MARKERS = Statement("""
    SELECT session, string_agg(metadata, '') FROM message,
        LATERAL (SELECT metadata FROM body WHERE id = message.body OFFSET 0) body
    WHERE session = ANY($parents) AND role = 'USER'
        AND created_at >= (SELECT min(created_at) FROM session WHERE id = ANY($tasks))
        AND strpos(metadata, '"mergedFrom"') > 0
    GROUP BY session
""")
_FIND_MERGED_ROUND = Statement("""
    SELECT id FROM message WHERE session = $session AND role = 'USER'
        AND (SELECT strpos(metadata, $digest) > 0 FROM body WHERE id = message.body)
    ORDER BY position DESC LIMIT 1
""")
_SELECT_RESULT = Statement("SELECT session, created_at FROM message WHERE id = $message")


async def preview_merge(owner_id: int, side_task_id: int) -> MergePreview:
    """Raise the `ApiError` that `merge_side_task` would raise now."""
    async with DB.transaction():
        parent, _, answer = await _lock_and_read_answer(owner_id, side_task_id)
        is_merged = await _find_merged_round(parent, answer) is not None
    return MergePreview(parent["id"], answer["id"], answer["content"], is_merged)


async def mark_merged_tasks(tasks: list[ChildSession]) -> None:
    """Set `is_merged` of each idle task whose final answer is in its parent's history."""
    if not (idle_tasks := {task.id: task for task in tasks if task.phase not in BUSY_PHASES}):
        return
    parent_ids = list({task.parent_session_id for task in tasks})
    rows = await _SELECT_MARKERS.fetch_rows(parents=parent_ids, tasks=list(idle_tasks))
    markers = {row[0]: row[1] for row in rows}
    task_ids = [task.id for task in idle_tasks.values() if task.parent_session_id in markers]
    for answer in await _SELECT_ANSWERS.fetch_rows(tasks=task_ids) if task_ids else ():
        task = idle_tasks[answer["task"]]
        digest = compute_answer_digest(answer["content"], answer["created_at"])
        task.is_merged = digest in markers[task.parent_session_id]


async def merge_side_task(
    owner_id: int, side_task_id: int, request: MergeRequest, key: str | None
) -> MergeResult:
    """Append the answer, unless the parent's history contains it."""

    async def append_round() -> int:
        parent, side_task, answer = await _lock_and_read_answer(owner_id, side_task_id)
        if request.answer_message_id not in (None, answer["id"]):
            message = f"answerMessageId: the final answer is now message {answer['id']}"
            raise ApiError(ErrorReason.HISTORY_CHANGED, message)
        if message_id := await _find_merged_round(parent, answer):
            return message_id
        messages = build_merged_round(
            side_task_id, side_task["title"], answer["content"], answer["created_at"]
        )
        return (await history.append_messages(parent, messages))[0]

    fingerprint = ("merge", side_task_id, request)
    async with DB.transaction():
        message_id = await deduplicate_request(owner_id, key, fingerprint, append_round)
        if (row := await _SELECT_RESULT.fetch_row(message=message_id)) is None:
            message = f"The merge of side task #{side_task_id} has been undone since."
            raise ApiError(ErrorReason.HISTORY_CHANGED, message)
        return MergeResult(*row)


async def _lock_and_read_answer(owner_id: int, side_task_id: int) -> tuple[Row, Row, Row]:
    """Return the parent, the side task and its final answer. The parent is locked first."""
    link = await fetch_owned_row(_SELECT_PARENT, owner_id, side_task_id)
    if link["kind"] != "SIDE_TASK":
        raise ApiError(ErrorReason.NOT_SIDE_TASK, f"Session #{side_task_id} is not a side task.")
    parent = await lock_idle_session(owner_id, link["parent"])
    side_task = await lock_idle_session(owner_id, side_task_id)
    if (answer := await _SELECT_ANSWERS.fetch_row(tasks=[side_task_id])) is None:
        message = f"Side task #{side_task_id} has no finished answer."
        raise ApiError(ErrorReason.NOTHING_TO_MERGE, message)
    return parent, side_task, answer


async def _find_merged_round(parent: Row, answer: Row) -> int | None:
    digest = compute_answer_digest(answer["content"], answer["created_at"])
    message_id: int | None = await _FIND_MERGED_ROUND.fetch_value(
        session=parent["id"], digest=digest
    )
    return message_id
