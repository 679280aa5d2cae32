"""pi: a header, then entries that form a tree, or in version 1 a list."""

import re
from collections.abc import Iterable, Iterator
from itertools import compress
from pathlib import Path
from typing import Any

from mao_agent.importers.jsonl import RecordFile, RecordTree, build_file_source
from mao_agent.importers.transcript import (
    Boundary,
    Entry,
    Prompt,
    Source,
    Summary,
    ToolResult,
    Transcript,
    build_shell_entries,
    get_field,
    get_text,
    parse_answer,
    parse_content,
    parse_time,
)

_SKILL_EXPANSION = re.compile(
    r'\A<skill name="([^"]+)" location=.*?\n</skill>(?:\n\n|\Z)', re.DOTALL
)
_FILE_EXPANSION = re.compile(r'<file name="([^"\n]+)">.*?</file>\n', re.DOTALL)
_UUID_LENGTH = 36


def identify_source(path: Path, record: dict[str, Any]) -> Source | None:
    """Return the source in `path` if `record` is a header of pi."""
    if record.get("type") != "session" or not (session_id := get_text(record, "id")):
        return None
    if len(session_id) != _UUID_LENGTH:  # `--session-id` is unique only within a project
        session_id += f"@{get_text(record, 'timestamp')}"
    return build_file_source(path, f"pi:{session_id}", _read_transcript)


def _read_transcript(source: Source) -> Transcript:
    records, tree = RecordFile(source.path, dict[str, Any]), RecordTree()
    title, workspace, timestamp, boundary_ids = "", "", None, set[str]()
    for record in records:
        workspace, timestamp = workspace or get_text(record, "cwd"), record.get("timestamp")
        if record.get("type") == "session_info":
            title = get_text(record, "name")
        elif record.get("type") == "compaction":
            boundary_ids.add(_get_boundary_id(record))
        parent_node = tree.find_node(get_text(record, "parentId")) or tree.last_node
        is_root = record.get("parentId", "") is None
        tree.add_record(
            tree.add_node(tree.ROOT if is_root else parent_node), get_text(record, "id")
        )
    is_selected = tree.select_branch(tree.last_node)
    return Transcript(
        lambda: _iter_entries(compress(enumerate(records), is_selected), boundary_ids),
        title,
        workspace,
        warnings=records.list_warnings(),
        update_time=parse_time(timestamp),
    )


def _get_boundary_id(compaction: dict[str, Any]) -> str:
    """Version 1 has no ids, and refers to a record by its index."""
    return get_text(compaction, "firstKeptEntryId") or str(compaction.get("firstKeptEntryIndex"))


def _iter_entries(
    records: Iterable[tuple[int, dict[str, Any]]], boundary_ids: set[str]
) -> Iterator[Entry]:
    for index, record in records:
        if (record_id := get_text(record, "id") or str(index)) in boundary_ids:
            yield Boundary(record_id)
        if record.get("type") == "compaction":
            yield Summary(get_text(record, "summary"), _get_boundary_id(record))
        elif record.get("type") == "message":
            yield from _parse_message(record)


def _parse_message(record: dict[str, Any]) -> list[Entry]:
    time, message = parse_time(record.get("timestamp")), get_field(record, "message")
    match message:
        case {"role": "user"}:
            return [Prompt(time, *parse_content(message.get("content"), _restore_typed_text))]
        case {"role": "assistant"}:
            answer = parse_answer(time, message.get("content"))
            answer.is_interrupted = message.get("stopReason") in ("aborted", "error")
            return [answer]
        case {"role": "toolResult", "toolCallId": str(call_id)}:
            text, images = parse_content(message.get("content"))
            return [ToolResult(time, call_id, text, images, bool(message.get("isError")))]
        case {"role": "bashExecution", "command": str(command)}:
            # The user ran `!!command` to keep its output from the model.
            output = "" if message.get("excludeFromContext") else get_text(message, "output")
            return build_shell_entries(time, command, output)
    return []


def _restore_typed_text(text: str) -> str:
    """Undo the expansion of `/skill:name`, and of the `@file` arguments that precede a prompt."""
    mentions, offset = "", 0
    while match := _FILE_EXPANSION.match(text, offset):
        mentions, offset = f"{mentions}@{match[1]} ", match.end()
    return mentions + _SKILL_EXPANSION.sub(r"/skill:\1 ", text[offset:])
