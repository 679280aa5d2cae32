"""opencode 1 and 2: the SQLite database, and the JSON that its export commands print."""

import hashlib
import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any
lazy import sqlite3

import msgspec

from mao_agent.importers.jsonl import format_version
from mao_agent.importers.transcript import (
    Answer,
    Boundary,
    Entry,
    Prompt,
    Source,
    Summary,
    ToolResult,
    Transcript,
    build_call,
    build_shell_entries,
    get_field,
    get_list,
    get_text,
    join_paragraphs,
    parse_content,
    parse_time,
)
from mao_protocol.wire import decode_json, parse_json_object

type _Message = dict[str, Any]  # with its parts in "parts"

_SHELL_NOTICE = "The following tool was executed by the user"
# Both are keyed by the message table: `message` in version 1, `session_message` in version 2.
_SELECT_MESSAGES = {
    "message": "SELECT id, NULL, data FROM message WHERE session_id = ? ORDER BY time_created, id",
    "session_message": (
        "SELECT id, type, data FROM session_message WHERE session_id = ? ORDER BY seq"
    ),
}
_SELECT_PARTS = {
    "message": ("part", "SELECT id, data FROM part WHERE message_id = ? ORDER BY id"),
    "session_message": (
        "session_part",
        "SELECT ordinal, data FROM session_part WHERE message_id = ? ORDER BY ordinal",
    ),
}


class _Export(msgspec.Struct):
    """Messages are decoded one at a time, since together they take several times their size."""

    info: Any = None
    messages: list[msgspec.Raw] = []


def identify_export(path: Path) -> Source:
    """Raise `ValueError` if `path` is not an export."""
    status, info = path.stat(), _read_export(path).info
    if not get_text(info, "id"):
        raise ValueError("info.id is missing")

    def iter_messages() -> Iterator[_Message]:
        for raw_item in _read_export(path).messages:
            item = decode_json(bytes(raw_item), object)
            if isinstance(fields := get_field(item, "info") or item, dict):
                yield fields | {"parts": get_list(item, "parts")}

    return _build_source(path, info, format_version(status), status.st_size, iter_messages)


def _read_export(path: Path) -> _Export:
    content = path.read_bytes()
    if (encoding := json.detect_encoding(content)) != "utf-8":  # PowerShell's `>` writes UTF-16
        content = content.decode(encoding, "replace").encode()
    return decode_json(content, _Export)


def list_database_sources(path: Path) -> list[Source]:
    """Return no sources if the database in `path` is not opencode's."""
    sources = []
    with closing(_open_database(path)) as database:
        tables = _list_tables(database)
        # A migrated session is in both tables. The later source wins a tie.
        for session_table, message_table in (
            ("session", "session_message"),
            ("session", "message"),
            ("session_v2", "session_message"),
        ):
            if not tables >= {session_table, message_table}:
                continue
            for row in database.execute(f"""
                SELECT session.*, count(*) AS message_count, max(item.time_updated) AS message_time
                FROM {session_table} session JOIN {message_table} item ON session_id = session.id
                GROUP BY session.id
            """):
                sources.append(_build_database_source(path, dict(row), message_table))
    byte_count = path.stat().st_size // max(len(sources), 1)
    for source in sources:
        source.byte_count = byte_count
    return sources


def _build_database_source(path: Path, row: dict[str, Any], message_table: str) -> Source:
    info = row | {
        "parentID": row.get("parent_id"),
        "revert": parse_json_object(get_text(row, "revert")),
        "time": {"updated": row.get("time_updated"), "archived": row.get("time_archived")},
    }
    version = hashlib.sha256(repr(row).encode()).hexdigest()[:32]
    iter_messages = partial(_iter_database_messages, path, row["id"], message_table)
    return _build_source(path, info, version, 0, iter_messages)


def _open_database(path: Path) -> sqlite3.Connection:
    # Without `immutable`, even a reader creates -wal and -shm files beside a closed database.
    path = path.resolve()
    is_in_use = any(Path(f"{path}{suffix}").exists() for suffix in ("-wal", "-journal"))
    uri = f"{path.as_uri()}?mode=ro{'' if is_in_use else '&immutable=1'}"
    database = sqlite3.connect(uri, uri=True, check_same_thread=False)
    database.row_factory = sqlite3.Row
    database.text_factory = lambda data: data.decode(errors="replace")
    return database


def _list_tables(database: sqlite3.Connection) -> set[str]:
    return {row[0] for row in database.execute("SELECT name FROM sqlite_master")}


def _iter_database_messages(path: Path, session_id: str, table: str) -> Iterator[_Message]:
    part_table, select_parts = _SELECT_PARTS[table]
    with closing(_open_database(path)) as database:
        has_parts = part_table in _list_tables(database)
        for message_id, role, data in database.execute(_SELECT_MESSAGES[table], [session_id]):
            rows = database.execute(select_parts, [message_id]) if has_parts else ()
            parts = [{"id": part_id} | _parse_data(part, message_id) for part_id, part in rows]
            fields = _parse_data(data, message_id)
            yield {"type": role} | fields | {"id": message_id, "parts": parts}


def _parse_data(data: object, message_id: str) -> dict[str, Any]:
    if (fields := parse_json_object(get_text(data))) is None:
        raise ValueError(f"`data` of message {message_id} is not a JSON object")
    return fields


def _build_source(
    path: Path,
    info: dict[str, Any],
    version: str,
    byte_count: int,
    iter_messages: Callable[[], Iterable[_Message]],
) -> Source:
    title, parent_id = get_text(info, "title"), get_text(info, "parentID")
    update_time = parse_time(get_field(info, "time", "updated"))
    read = partial(
        Transcript,
        lambda: _iter_entries(iter_messages(), info.get("revert")),
        "" if title.startswith(("New session - ", "Child session - ")) else title,
        get_text(info, "directory") or get_text(info, "location", "directory"),
        is_archived=bool(get_field(info, "time", "archived")),
        update_time=update_time,
    )
    parent_origin = f"opencode:{parent_id}" if parent_id else None
    priority = update_time.timestamp() if update_time else 0
    origin = f"opencode:{get_text(info, 'id')}"
    return Source(origin, version, path, byte_count, read, parent_origin, priority)


def _iter_entries(messages: Iterable[_Message], revert: object) -> Iterator[Entry]:
    """`revert` names the first message, or part of it, that the user has undone."""
    boundary_id, is_shell_command = "", False
    for message in messages:
        parts = [*message["parts"], *get_list(message, "content"), *get_list(message, "files")]
        message_id = get_text(message, "id")
        time = parse_time(get_field(message, "time", "created"))
        is_reverted = bool(message_id) and message_id == get_text(revert, "messageID")
        if is_reverted:
            part_ids = [get_field(part, "id") for part in parts]
            part_id = get_text(revert, "partID")
            if part_id not in part_ids:
                return
            del parts[part_ids.index(part_id) :]
        yield Boundary(message_id)
        match message.get("role") or message.get("type"):
            case "user":
                for part in _filter_parts(parts, "compaction"):
                    boundary_id = get_text(part, "tail_start_id")
                is_shell_command = _join_parts(parts, "text") == _SHELL_NOTICE
                text, images = parse_content([part for part in parts if _is_typed(part)])
                yield Prompt(time, join_paragraphs([get_text(message, "text"), text]), images)
            case "assistant" if message.get("summary") is True:
                if not message.get("error"):
                    yield Summary(_join_parts(parts, "text"), boundary_id)
            case "assistant":
                if is_shell_command:  # version 1 stores it as a call of the assistant
                    for part in _filter_parts(parts, "tool")[:1]:
                        yield Prompt(time, f"!{get_text(part, 'state', 'input', 'command')}")
                    is_shell_command = False
                yield from _parse_answer(time, parts, is_interrupted=bool(message.get("error")))
            case "compaction" if message.get("status", "completed") == "completed":
                summary = get_text(message, "summary")  # `recent` is the retained tail as text
                yield Summary(summary and join_paragraphs([summary, get_text(message, "recent")]))
            case "shell":
                output = get_text(message, "output") or get_text(message, "output", "output")
                yield from build_shell_entries(time, get_text(message, "command"), output)
        if is_reverted:
            return


def _is_typed(part: object) -> bool:
    is_injected = get_field(part, "synthetic") or get_field(part, "ignored")
    return get_text(part, "type") in ("text", "file", "") and not is_injected


def _filter_parts(parts: list[Any], part_type: str) -> list[dict[str, Any]]:
    return [part for part in parts if get_text(part, "type") == part_type]


def _join_parts(parts: list[Any], part_type: str) -> str:
    return join_paragraphs(get_text(part, "text") for part in _filter_parts(parts, part_type))


def _parse_answer(time: datetime | None, parts: list[Any], *, is_interrupted: bool) -> list[Entry]:
    answer = Answer(time, _join_parts(parts, "text"), _join_parts(parts, "reasoning"))
    answer.is_interrupted = is_interrupted
    entries: list[Entry] = [answer]
    for part in _filter_parts(parts, "tool"):
        call_id, state = get_text(part, "callID") or get_text(part, "id"), part.get("state")
        name = get_text(part, "tool") or get_text(part, "name")
        answer.calls.append(build_call(call_id, name, get_field(state, "input")))
        if (status := get_text(state, "status")) in ("completed", "error"):
            blocks = get_list(state, "content") + get_list(state, "attachments")
            text, images = parse_content(blocks)
            error = get_text(state, "error") or get_text(state, "error", "message")
            text = join_paragraphs([error, get_text(state, "output"), text])
            end_time = get_field(state, "time", "end") or get_field(part, "time", "completed")
            entries.append(
                ToolResult(parse_time(end_time), call_id, text, images, status == "error")
            )
    return entries
