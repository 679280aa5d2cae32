"""Codex: rollout files, whose records are a list. A fork or an undo refers to an earlier file."""

import hashlib
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain, compress, takewhile
from pathlib import Path
from typing import Any

from mao_agent.importers.jsonl import RecordFile, build_file_source, format_version, iter_objects
from mao_agent.importers.transcript import (
    Answer,
    Entry,
    Prompt,
    Source,
    Summary,
    ToolResult,
    Transcript,
    build_call,
    build_shell_entries,
    find_element,
    get_field,
    get_list,
    get_text,
    parse_content,
    parse_time,
)
from mao_agent.output.i18n import _
from mao_protocol.wire import encode_json, parse_json_object

type _Record = dict[str, Any]

SESSION_DIRECTORIES = "sessions", "archived_sessions"
_HOSTED_CALL_TYPES = "web_search_call", "image_generation_call"  # these have no output record
_INJECTED_TEXT = re.compile(
    r"\s*(# AGENTS\.md instructions|</?image\b[^>]*>$|<(environment_context|user_instructions"
    r"|turn_aborted|user_shell_command|user_action|subagent_notification|skill|hook_prompt"
    r"|recommended_plugins|goal_context|codex_internal_context|INSTRUCTIONS|heartbeat"
    r"|agent_message_board_notification|external_\w+)\b"
    r"|Warning: (apply_patch was requested via|The maximum number of unified exec processes"
    r"|Your account was flagged for))"
)
_EDITOR_CONTEXT = re.compile(r"\A\s*# .*?\n## My request for Codex:\s*", re.DOTALL)
_OUTPUT_HEADER = re.compile(
    r"(?:(?:Chunk ID|Wall time|Duration|Original token count|Total output lines): .*\n"
    r"|(?:Process exited with code|Exit code:) (-?\d{1,9})\n)+Output:\n"
)


def identify_source(path: Path, record: _Record) -> Source | None:
    """Return the source in `path` if `record` is a header of Codex."""
    is_bare = "instructions" in record and "type" not in record  # the earliest format
    if not (is_bare or record.get("type") == "session_meta"):
        return None
    if not (thread_id := get_text(header := _get_payload(record), "id")):
        return None
    parent_id = get_text(header, "parent_thread_id") or get_text(
        header, "source", "subagent", "thread_spawn", "parent_thread_id"
    )
    if not parent_id and get_field(header, "source", "subagent"):
        parent_id = "unknown"
    title = _find_title(path, thread_id)
    source = build_file_source(path, f"codex:{thread_id}", partial(_read_transcript, title=title))
    source.version += f":{hashlib.sha256(title.encode()).hexdigest()[:8]}"
    source.parent_origin = f"codex:{parent_id}" if parent_id else None
    # An undo starts a new file with the same id.
    start_time = parse_time(record.get("timestamp"))
    source.priority = start_time.timestamp() if start_time else 0
    return source


def _get_payload(record: _Record) -> _Record:
    return payload if isinstance(payload := record.get("payload"), dict) else record


def _find_home(path: Path) -> Path | None:
    return next((p.parent for p in path.absolute().parents if p.name in SESSION_DIRECTORIES), None)


def _find_title(path: Path, thread_id: str) -> str:
    if (home := _find_home(path)) and (index := home / "session_index.jsonl").is_file():
        return _read_titles(index, format_version(index.stat())).get(thread_id, "")
    return ""


@lru_cache(maxsize=1)
def _read_titles(index: Path, version: str) -> dict[str, str]:
    """`version` is part of the cache key."""
    return {get_text(row, "id"): get_text(row, "thread_name") for row in iter_objects(index)}


def _remove_replacement_history(line: bytes) -> bytes:
    """Cut a `compacted` record after its summary. The rest repeats the context, with images."""
    if b'"type":"compacted","payload":{"message":' in line[:200]:
        end = line.find(b',"replacement_history":')
        return line[:end] + b"}}" if end > 0 else line
    return line


def _read_transcript(source: Source, title: str) -> Transcript:
    header = _get_payload(next(iter_objects(source.path), {}))
    warnings: list[str] = []
    files = _list_files(source.path, header, warnings)
    first_ordinal = header.get("subagent_history_start_ordinal")

    def iter_records() -> Iterator[_Record]:
        return chain.from_iterable(takewhile(partial(_is_before, end), file) for file, end in files)

    is_selected, turn_starts, event_title, timestamp = bytearray(), list[int](), "", None
    for index, record in enumerate(iter_records()):
        timestamp = record.get("timestamp")
        is_selected.append(
            record.get("type") != "event_msg"
            and not (isinstance(first_ordinal, int) and _is_before(first_ordinal, record))
            and not get_field(record, "metadata", "compaction_output")  # repeats the summary
        )
        match _get_payload(record):
            case {"type": "thread_name_updated", "thread_name": str(name)}:
                event_title = name
            case {"type": "thread_rolled_back", "num_turns": int(count)} if count > 0:
                start = next(iter(turn_starts[-count:]), index)
                is_selected[start:] = bytes(index + 1 - start)
                del turn_starts[-count:]
            case {"type": "message", "role": "user"} as message if _parse_prompt(None, message):
                turn_starts.append(index)
            case {"type": "agent_message", "author": _}:
                turn_starts.append(index)
    return Transcript(
        lambda: _iter_entries(compress(iter_records(), is_selected), bool(source.parent_origin)),
        title or event_title,
        get_text(header, "cwd"),
        is_archived=source.path.absolute().parent.name == "archived_sessions",
        warnings=warnings + files[-1][0].list_warnings(),
        update_time=parse_time(timestamp),
    )


def _is_before(end_ordinal: object, record: _Record) -> bool:
    ordinal = record.get("ordinal")
    return not isinstance(end_ordinal, int) or not isinstance(ordinal, int) or ordinal < end_ordinal


def _list_files(
    path: Path, header: _Record, warnings: list[str]
) -> list[tuple[RecordFile[_Record], object]]:
    """Return `path` and the files that it continues, oldest first, each with its end ordinal."""
    end_ordinals: dict[Path, object] = {path.absolute(): None}
    while base_id := get_text(header, "history_base", "thread_id"):
        home, suffixes = _find_home(path), (f"{base_id}.jsonl", f"{base_id}.jsonl.zst")
        nested_files = (home.glob(f"{name}/**/*") for name in SESSION_DIRECTORIES if home)
        candidates = chain(path.absolute().parent.iterdir(), chain.from_iterable(nested_files))
        base = next((file for file in candidates if file.name.endswith(suffixes)), None)
        if base is None or base in end_ordinals:
            warnings.append(_("the file with its earlier part, {id}, is missing", id=base_id))
            break
        end_ordinals[base] = get_field(header, "history_base", "end_ordinal_exclusive")
        header = _get_payload(next(iter_objects(base), {}))
    return [
        (RecordFile(file, dict[str, Any], _remove_replacement_history), end_ordinal)
        for file, end_ordinal in reversed(end_ordinals.items())
    ]


def _iter_entries(records: Iterable[_Record], is_subagent: bool) -> Iterator[Entry]:
    response_number = 0  # any other entry ends a model call
    for record in records:
        item = _get_payload(record)
        if record.get("type") == "compacted":
            yield Summary(get_text(item, "message"))
        elif item is record or record.get("type") == "response_item":
            for entry in _parse_item(parse_time(record.get("timestamp")), item, is_subagent):
                if isinstance(entry, Answer):
                    entry.response_id = str(response_number)
                else:
                    response_number += 1
                yield entry


def _parse_item(time: datetime | None, item: _Record, is_subagent: bool) -> list[Entry]:
    item_type, role, content = get_text(item, "type"), item.get("role"), item.get("content")
    if item_type == "message" and role == "assistant":
        return [Answer(time, parse_content(content)[0])]
    if item_type == "message" and role == "user":
        prompt = _parse_prompt(time, item)
        return [prompt] if prompt else _parse_shell_command(time, parse_content(content)[0])
    if item_type == "agent_message" and is_subagent:  # the task, from the parent
        return [Prompt(time, *parse_content(content))]
    if item_type == "reasoning":
        return [Answer(time, thinking=parse_content(content or item.get("summary"))[0])]
    if item_type.endswith("_call"):
        return _parse_call(time, item, item_type)
    if item_type.endswith("_output"):
        text, images = parse_content(item.get("output"))
        text = encode_json(item["tools"]).decode() if "tools" in item else _convert_output(text)
        return [ToolResult(time, get_text(item, "call_id"), text, images)]
    return []


def _parse_call(time: datetime | None, item: _Record, item_type: str) -> list[Entry]:
    call_id = get_text(item, "call_id") or get_text(item, "id")
    name = get_text(item, "name") or item_type.removesuffix("_call")
    arguments = item.get("input") or item.get("action") or item.get("revised_prompt")
    if (arguments := arguments or item.get("arguments")) and item_type == "function_call":
        fields = parse_json_object(get_text(arguments))
        arguments = arguments if fields is None else fields
    answer = Answer(time, calls=[build_call(call_id, name, arguments)])
    if item_type not in _HOSTED_CALL_TYPES:
        return [answer]
    images = [f"data:image/png;base64,{data}"] if (data := get_text(item, "result")) else []
    return [answer, ToolResult(time, call_id, get_text(item, "status"), images)]


def _parse_shell_command(time: datetime | None, text: str) -> list[Entry]:
    if not text.startswith("<user_shell_command>"):
        return []
    command, _tag, result = text.partition("\n</command>\n")
    output = _convert_output(find_element(result, "result").removeprefix("\n").removesuffix("\n"))
    return build_shell_entries(time, command.partition("<command>\n")[2], output)


def _parse_prompt(time: datetime | None, message: _Record) -> Prompt | None:
    kinds = get_list(message, "internal_chat_message_metadata_passthrough", "content_item_kinds")
    typed_blocks = []
    for index, block in enumerate(get_list(message, "content")):
        kind, text = get_text(kinds[index] if index < len(kinds) else None), get_text(block, "text")
        is_unmarked = kind in ("", "unknown") or (kind.startswith("user.") and kind != "user.text")
        if kind == "user.text" or (is_unmarked and not _INJECTED_TEXT.match(text)):
            typed_blocks.append(block)
    text, images = parse_content(typed_blocks, partial(_EDITOR_CONTEXT.sub, ""))
    return Prompt(time, text, images) if text or images else None


def _convert_output(text: str) -> str:
    """Replace the header of a finished command's output with the fields of our shell tool."""
    if (header := _OUTPUT_HEADER.match(text)) and header[1]:
        return encode_json({"exit_code": int(header[1]), "output": text[header.end() :]}).decode()
    return text
