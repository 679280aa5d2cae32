"""Appending and reading messages."""

from collections.abc import Sequence
from datetime import timedelta
from itertools import batched
from typing import Any

import msgspec

from mao_protocol import objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.wire import encode_json
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.sessions.tables import Message

_INT32_MAX = 2**31 - 1
_BATCH_SIZE = 5000  # messages per query, so that coding them does not block the event loop
_IMAGES_DECODER = msgspec.json.Decoder(list[str])
_CHANGES_DECODER = msgspec.json.Decoder(list[objects.FileChange])

# In the order of `_build_body_values`, with their SQL types.
_BODY_COLUMNS = dict.fromkeys(
    ("content", "thinking", "images", "tool_calls", "file_changes", "tool_call_id", "metadata"),
    "text",
) | {"token_count": "int"}
_BODY_NAMES = ", ".join(_BODY_COLUMNS)
_BODY_ARRAYS = ", ".join(f"${name}::{sql_type}[]" for name, sql_type in _BODY_COLUMNS.items())

_APPEND_MESSAGES = Statement(f"""
    WITH input_row AS (
        SELECT nextval('body_id_seq') AS body, *
        FROM unnest($roles::text[], $times::timestamptz[], {_BODY_ARRAYS})
            WITH ORDINALITY AS input_row (role, created_at, {_BODY_NAMES}, ordinal)
    ), bodies AS (
        INSERT INTO body (id, owner, {_BODY_NAMES})
        SELECT body, $owner, {_BODY_NAMES} FROM input_row
    ), updated_session AS (
        UPDATE session SET message_count = message_count + cardinality($roles),
            context_tokens = coalesce($context_tokens, context_tokens),
            updated_at = clock_timestamp()
        WHERE id = $session RETURNING message_count - cardinality($roles) AS before
    )
    INSERT INTO message (session, position, role, body, created_at)
    SELECT $session, before + ordinal, role, body, coalesce(created_at, clock_timestamp())
    FROM input_row, updated_session ORDER BY ordinal
    RETURNING id
""")
_RESERVE_ROWS = Statement("""
    UPDATE session SET message_count = message_count + $count WHERE id = $session
    RETURNING message_count - $count, clock_timestamp(),
        ARRAY(SELECT nextval('body_id_seq') FROM generate_series(1, $count))
""")


async def append_messages(
    session: Row, messages: Sequence[objects.Message], *, context_tokens: int | None = None
) -> list[int]:
    """Append `messages` to the locked `session` in one statement. Return their ids."""
    body_rows = [_build_body_values(message) for message in messages]
    rows = await _APPEND_MESSAGES.fetch_rows(
        session=session["id"],
        owner=session["owner"],
        context_tokens=context_tokens and _clamp_token_count(context_tokens),
        roles=[message.role for message in messages],
        times=[message.created_at for message in messages],
        **{name: [row[index] for row in body_rows] for index, name in enumerate(_BODY_COLUMNS)},
    )
    return [row[0] for row in rows]


async def load_messages(session: Row, messages: Sequence[objects.Message]) -> None:
    """Append `messages` to the locked `session` with COPY, and leave its `updated_at` unchanged."""
    session_id, owner_id = session["id"], session["owner"]
    for batch in batched(messages, _BATCH_SIZE, strict=False):
        [(position, now, ids)] = await _RESERVE_ROWS.fetch_rows(
            session=session_id, count=len(batch)
        )
        items = list(zip(ids, batch, strict=True))
        times = [  # distinct, because a round is identified by its time
            message.created_at or now + timedelta(microseconds=index)
            for index, message in enumerate(batch)
        ]
        await DB.copy_rows(
            "body",
            ["id", "owner", *_BODY_COLUMNS],
            ((body_id, owner_id, *_build_body_values(message)) for body_id, message in items),
        )
        await DB.copy_rows(
            "message",
            ["session", "position", "role", "body", "created_at"],
            (
                (session_id, position + number, message.role, body_id, times[number - 1])
                for number, (body_id, message) in enumerate(items, 1)
            ),
        )


def _build_body_values(message: objects.Message) -> tuple[Any, ...]:
    return (
        message.content,
        message.thinking_content,
        _encode_list(message.images),
        message.tool_calls,
        _encode_list(message.file_changes),
        message.tool_call_id,
        message.metadata,
        _clamp_token_count(message.token_count),
    )


def _clamp_token_count(token_count: int) -> int:
    """Fit a provider's token count into an `integer` column."""
    return max(0, min(token_count, _INT32_MAX))


def _encode_list(items: list[Any] | None) -> str | None:
    return encode_json(items).decode() if items else None


FULL_COLUMNS = {
    name: f"body.{name}" for name in ("content", "thinking", "images", "tool_calls", "file_changes")
}
_PROMPT_COLUMNS = FULL_COLUMNS | {"file_changes": "NULL"}


def build_select(columns: dict[str, str], first_position: str) -> str:
    # OFFSET 0 forces one index lookup per message, regardless of the planner's row estimate.
    return """
        SELECT message.role, {content} AS content, message.id, message.created_at,
            {thinking} AS thinking, {images} AS images, {tool_calls} AS tool_calls,
            body.tool_call_id, {file_changes} AS file_changes, body.metadata, body.token_count,
            message.position <= session.inherited_through, message.position,
            session.compacted_through
        FROM session JOIN message ON message.session = session.id,
        LATERAL (SELECT * FROM body WHERE id = message.body OFFSET 0) body
        WHERE session.id = $session AND session.owner = $owner AND session.deleted_at IS NULL
            AND message.position < $before AND message.position >= {first}
    """.format(first=first_position, **columns)


_SELECT_RANGE = Statement(build_select(_PROMPT_COLUMNS, "$first") + "ORDER BY message.position")
_SELECT_POSITION = Statement(
    Message.select(Message.position).where(
        Message.id == bind_parameter("message"), Message.session == bind_parameter("session")
    )
)


def build_message(row: Row) -> objects.Message:
    message = objects.Message(*row[:12])
    if images := row[5]:
        message.images = _IMAGES_DECODER.decode(images)
    if changes := row[8]:
        message.file_changes = _CHANGES_DECODER.decode(changes)
    return message


async def read_messages_after(session: Row, position: int) -> list[objects.Message]:
    """Return the messages after `position`, without file changes, which no model receives."""
    scope = {"owner": session["owner"], "session": session["id"]}
    messages: list[objects.Message] = []
    while True:
        start = position + len(messages) + 1
        rows = await _SELECT_RANGE.fetch_rows(**scope, first=start, before=start + _BATCH_SIZE)
        messages += map(build_message, rows)
        if len(rows) < _BATCH_SIZE:
            return messages


async def get_message_position(session_id: int, message_id: int, parameter_name: str) -> int:
    position = await _SELECT_POSITION.fetch_value(session=session_id, message=message_id)
    if position is None:
        message = f"{parameter_name}: message {message_id} is not in session #{session_id}"
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    return int(position)
