"""Parsing and validation of export documents. Each error names the JSON path of its cause."""

import itertools
import re
from collections.abc import Iterable, Iterator
from copy import replace
from datetime import UTC, datetime
from typing import Annotated, Literal

import msgspec

from mao_protocol import limits, objects
from mao_protocol.bodies import NewSession, SessionPatch
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.import_chunks import ImportChunk
from mao_protocol.step import NO_OUTCOME_RESULT
from mao_protocol.wire import WireStruct, decode_json, encode_json

_STRING = rb'"(?:[^"\\]++|\\.)*+"?'
# Matches up to the next `[`, or `,` that precedes no key. It never fails, so the scan is linear.
_ELEMENT_START = re.compile(
    rb'(?:[^",\[]++|%b|,(?=\s*+%b\s*+:))*+(?:[,\[]|\Z)' % (_STRING, _STRING), re.DOTALL
)
_MIN_TIME, _MAX_TIME = datetime(1970, 1, 1, tzinfo=UTC), datetime(9999, 1, 1, tzinfo=UTC)
_TodoList = Annotated[list[objects.Todo], msgspec.Meta(max_length=limits.TODOS_PER_SESSION)]


class _RawRewind(WireStruct, forbid_unknown_fields=True):
    messages: Annotated[list[msgspec.Raw], msgspec.Meta(min_length=1)]
    previous_message_count: Annotated[int, msgspec.Meta(ge=0, le=2**31 - 1)]
    previous_message_time: datetime | None = None


class _RawDocument(WireStruct, forbid_unknown_fields=True):  # a misspelled field would be dropped
    """Its messages are undecoded: decoding them all in one call would hold the GIL."""

    format: Literal["mao-session/1"]
    session: objects.Session | None = None
    messages: list[msgspec.Raw] = msgspec.field(default_factory=list)


class _RawExport(_RawDocument):
    todos: _TodoList = msgspec.field(default_factory=list)
    side_tasks: list[_RawExport] = msgspec.field(default_factory=list)
    shared_message_count: Annotated[int, msgspec.Meta(ge=0)] = 0
    rewinds: list[_RawRewind] = msgspec.field(default_factory=list)


class _Outline(WireStruct, gc=False):
    """The tree of side tasks, which takes a fraction of the memory of a `_RawExport`."""

    side_tasks: tuple[_Outline, ...] = ()
    shared_message_count: Annotated[int, msgspec.Meta(ge=0)] = 0


class _RawChunk(ImportChunk):
    document: _RawDocument  # type: ignore[assignment]


class _ExportMessage(objects.Message):
    content: str  # required, so that a misspelled key does not drop the text


_decode_message = msgspec.json.Decoder(_ExportMessage).decode


def parse_export(raw: bytes) -> objects.SessionExport:
    """Raise `DecodeError` for malformed JSON and `ApiError` for an invalid document.

    In the result, a side task's `messages` include those that it shares with its parent.
    A large document takes seconds, so do not call this on an event loop.
    """
    # The counts come first: a decoded element takes up to 30 times its size in memory.
    _validate_element_count(raw, limits.IMPORT_ELEMENTS, "body")
    _validate_outline(_decode_body(raw, _Outline))
    return _validate_export(_decode_body(raw, _RawExport), [], "", itertools.count(1), depth=0)


def parse_import_chunk(raw: bytes) -> ImportChunk:
    """Like `parse_export`, for a chunk, whose document has only `session` and `messages`."""
    _validate_element_count(raw, limits.IMPORT_ELEMENTS, "body")
    chunk = _decode_body(raw, _RawChunk)
    if chunk.document.messages and chunk.digest == chunk.base_digest:
        raise _build_error("digest", "must differ from baseDigest if there are messages")
    if chunk.parent_origin == chunk.origin:
        raise _build_error("parentOrigin", "must differ from origin")
    fields = msgspec.structs.asdict(chunk)
    document = _RawExport(*msgspec.structs.astuple(chunk.document))
    fields["document"] = _validate_export(document, [], "document.", itertools.count(1), 0)
    return ImportChunk(**fields)


def _decode_body[T](raw: bytes, body_type: type[T]) -> T:
    try:
        return decode_json(raw, body_type)
    except msgspec.ValidationError as error:
        raise _convert_error("", error) from None


def validate_workspace(workspace: str | None, json_path: str) -> None:
    if len((workspace or "").encode()) > limits.WORKSPACE_BYTES:
        raise _build_error(json_path, f"longer than {limits.WORKSPACE_BYTES} bytes")


def _validate_element_count(raw: bytes, limit: int, json_path: str) -> None:
    if len(raw) > limit and raw.count(b",") + raw.count(b"[") > limit:  # fast upper bounds
        excess_matches = itertools.islice(_ELEMENT_START.finditer(raw), limit, None)
        if (match := next(excess_matches, None)) and match.end() < len(raw):
            raise _build_error(json_path, f"has more than {limit:,} array elements")


def _validate_outline(root: _Outline) -> None:
    outlines = [root]
    for outline in outlines:  # grows during the iteration
        outlines += outline.side_tasks
        if len(outlines) - 1 > limits.IMPORT_SIDE_TASKS:
            raise _build_error("sideTasks", f"more than {limits.IMPORT_SIDE_TASKS:,} in total")
    if sum(outline.shared_message_count for outline in outlines) > limits.SHARED_MESSAGES:
        raise _build_error("sideTasks", f"share more than {limits.SHARED_MESSAGES:,} messages")


def _validate_export(
    export: _RawExport,
    inheritable: list[objects.Message],
    path_prefix: str,
    counter: Iterator[int],
    depth: int,
) -> objects.SessionExport:
    """`inheritable` is the parent's history, marked as inherited. `counter` counts all messages."""
    if depth > limits.NESTING_DEPTH:
        message = f"{path_prefix[:-1]}: side tasks nest at most {limits.NESTING_DEPTH} deep"
        raise ApiError(ErrorReason.NESTED_TOO_DEEP, message)
    session = export.session and _validate_session(export.session, f"{path_prefix}session")
    count, count_path = export.shared_message_count, f"{path_prefix}sharedMessageCount"
    if count > len(inheritable):
        raise _build_error(count_path, f"the parent has only {len(inheritable)} messages")
    if 0 < count < len(inheritable) and inheritable[count].role == "TOOL":
        raise _build_error(count_path, "separates a tool call from its result")
    new_messages = _parse_history(export.messages, f"{path_prefix}messages", counter)
    messages = inheritable[:count] + new_messages
    if export.side_tasks:
        inheritable = inheritable[:count] + [replace(m, inherited=True) for m in new_messages]
    side_tasks = [
        _validate_export(
            side_task, inheritable, f"{path_prefix}sideTasks[{index}].", counter, depth + 1
        )
        for index, side_task in enumerate(export.side_tasks)
    ]
    rewinds = [
        _validate_rewind(rewind, f"{path_prefix}rewinds[{index}]", counter)
        for index, rewind in enumerate(export.rewinds)
    ]
    return objects.SessionExport(
        export.format, session, messages, export.todos, side_tasks, count, rewinds
    )


def _validate_rewind(
    rewind: _RawRewind, json_path: str, counter: Iterator[int]
) -> objects.RewindExport:
    _validate_timestamp(rewind.previous_message_time, f"{json_path}.previousMessageTime")
    messages = _parse_history(rewind.messages, f"{json_path}.messages", counter)
    if messages[0].role != "USER":
        raise _build_error(f"{json_path}.messages[0].role", "must be USER")
    count, time = rewind.previous_message_count, rewind.previous_message_time
    return objects.RewindExport(messages, count, time)


def _validate_session(session: objects.Session, json_path: str) -> objects.Session:
    """Apply the constraints of the create and patch routes, and clear ids and device."""
    _validate_timestamp(session.created_at, f"{json_path}.createdAt")
    _validate_timestamp(session.updated_at, f"{json_path}.updatedAt")
    validate_workspace(session.workspace, f"{json_path}.workspace")
    session.agent_id = session.model_id = None
    session.target_device_id = session.target_device_name = None
    try:
        for body_type in NewSession, SessionPatch:
            msgspec.convert(msgspec.to_builtins(session), body_type)
    except msgspec.ValidationError as error:
        raise _convert_error(json_path, error) from None
    return session


def _validate_timestamp(value: datetime | None, json_path: str) -> None:
    if value and value.tzinfo is None:
        detail = f"{value.isoformat()} has no time zone; add Z or an offset like +08:00"
        raise _build_error(json_path, detail)
    if value and not _MIN_TIME <= value < _MAX_TIME:
        raise _build_error(json_path, f"{value.isoformat()} is out of range")


def _parse_history(
    raw_messages: list[msgspec.Raw], json_path: str, counter: Iterator[int]
) -> list[objects.Message]:
    messages = []
    for message in _iter_history(raw_messages, json_path):
        if next(counter) > limits.IMPORT_ELEMENTS:
            detail = f"more than {limits.IMPORT_ELEMENTS:,} messages and tool results in total"
            raise _build_error(json_path, detail)
        messages.append(message)
    return messages


def _iter_history(raw_messages: list[msgspec.Raw], json_path: str) -> Iterator[objects.Message]:
    """Yield the messages, and an error result for each tool call that has no result."""
    caller, pending_ids = objects.Message("USER"), dict[str, bool]()
    for index, raw_message in enumerate(raw_messages):
        message, call_ids = _parse_message(raw_message, f"{json_path}[{index}]")
        if message.role != "TOOL":
            if pending_ids:
                yield from _iter_missing_results(caller, pending_ids)
            caller, pending_ids = message, dict.fromkeys(call_ids, True)
        elif not pending_ids.pop(message.tool_call_id or "", False):
            detail = "matches no pending tool call of the preceding assistant message"
            raise _build_error(f"{json_path}[{index}].toolCallId", detail)
        yield message
    yield from _iter_missing_results(caller, pending_ids)


def _iter_missing_results(
    caller: objects.Message, call_ids: Iterable[str]
) -> Iterator[objects.Message]:
    result = objects.Message("TOOL", NO_OUTCOME_RESULT)
    result.created_at, result.inherited = caller.created_at, caller.inherited
    return (replace(result, tool_call_id=call_id) for call_id in call_ids)


def _parse_message(raw_message: msgspec.Raw, json_path: str) -> tuple[objects.Message, list[str]]:
    """Return the message and the ids of its tool calls."""
    try:
        message = _decode_message(raw_message)
    except msgspec.ValidationError as error:
        raise _convert_error(json_path, error) from None
    if message.role not in ("USER", "ASSISTANT", "TOOL"):
        detail = f"{encode_json(message.role[:40]).decode()} is not USER, ASSISTANT or TOOL"
        raise _build_error(f"{json_path}.role", detail)
    _validate_timestamp(message.created_at, f"{json_path}.createdAt")
    if message.role != "TOOL":
        message.tool_call_id = None
        if len(message.content) > limits.FRAME_BYTES:  # this content goes into the search index
            detail = f"longer than {limits.FRAME_BYTES:,} characters"
            raise _build_error(f"{json_path}.content", detail)
    if message.token_count < 0:
        raise _build_error(f"{json_path}.tokenCount", "must not be negative")
    if len(message.images or ()) > limits.IMAGES_PER_MESSAGE:
        raise _build_error(f"{json_path}.images", f"more than {limits.IMAGES_PER_MESSAGE}")
    if message.tool_calls:
        raw_calls = message.tool_calls.encode()
        _validate_element_count(raw_calls, limits.TOOL_CALL_ELEMENTS, f"{json_path}.toolCalls")
    try:
        call_ids = [call.id for call in message.parsed_tool_calls]
    except msgspec.DecodeError as error:
        raise _build_error(f"{json_path}.toolCalls", error) from None
    if call_ids and (message.role != "ASSISTANT" or len(set(call_ids)) < len(call_ids)):
        raise _build_error(f"{json_path}.toolCalls", "requires role ASSISTANT and unique ids")
    return message, call_ids


def _build_error(json_path: str, detail: object) -> ApiError:
    return ApiError(ErrorReason.INVALID_PARAMETER, f"{json_path}: {detail}")


def _convert_error(json_path: str, error: msgspec.ValidationError) -> ApiError:
    detail, _, relative_path = str(error).partition(" - at `$")
    json_path += relative_path.rstrip("`")
    if missing_field := re.fullmatch("Object missing required field `(.*)`", detail):
        json_path, detail = f"{json_path}.{missing_field[1]}", "is missing"
    return _build_error(json_path.lstrip(".") or "body", detail)
