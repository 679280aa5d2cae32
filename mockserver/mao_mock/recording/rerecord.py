"""Saving a new recording over a cassette, without a diff when the scenario is unchanged.

The new recording is not normalized, because a replay needs real ids (a user types them) and real
times (`--pace recorded`). Instead, both recordings are reduced to summaries and compared.
"""

import re
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from mao_mock.backend import MockConfigError
from mao_mock.journal import JournalEntry
from mao_mock.recording.cassette import create_private_file, load_cassette
from mao_mock.recording.expectations import SESSION_PATH, get_session_id, is_read, is_write
from mao_mock.recording.matching import compile_directory_pattern
from mao_protocol.phases import BUSY_PHASES

_VOLATILE_FIELD = re.compile(
    r"id|seq|timestamp|estimated|actual|tokenCount|baseUrl|username|unread|treeUnread"
    r"|.*(At|Ms|[tT]okens|[eE]ventId|[eE]xecutionId|[rR]equestId|[mM]essageId)"
    r"|processId|userId|targetDeviceId|tool_call_id|toolCallId|nextCursor|cursor"
)
_SESSION_ID_FIELD = re.compile(r"(.*S|s)essionId|excludeId")
_JSON_TEXT_FIELDS = "toolCalls", "result", "content"
# Whether these are sent, and with what state, depends on how a subscription races its run.
_RACING_TYPES = "session_snapshot", "llm_stream_reset", "session_tree_status", "session_list_update"


def save_cassette(recording: Path, cassette: Path) -> bool:
    """Copy `recording` to `cassette` unless they are equivalent. Return whether it was copied."""
    with suppress(MockConfigError):  # `cassette` is missing or invalid
        if summarize_cassette(cassette) == summarize_cassette(recording):
            return False
    with create_private_file(cassette) as file:
        file.write(recording.read_bytes())
    return True


def summarize_cassette(path: Path) -> Counter[bytes]:
    """Return the traffic of `path` without generated ids, times, chunking and interleaving."""
    entries = [line.entry for line in load_cassette(path)]
    masker = _Masker(entries)
    summary: Counter[bytes] = Counter()
    runs: defaultdict[str, dict[int, Any]] = defaultdict(dict)  # frames by run and `seq`
    requests = {entry.ref: entry for entry in entries if entry.kind == "request"}
    racing_refs = _find_racing_reads(entries)
    action_count = 0
    for entry in entries:
        if entry.kind == "server" and entry.type and "seq" in entry.body:
            if entry.type not in _RACING_TYPES and isinstance(data := entry.body.get("data"), dict):
                runs[str(data.get("executionId"))][entry.body["seq"]] = entry.body
        elif entry.kind == "response":
            body = None if entry.ref in racing_refs else entry.body
            request = requests[entry.ref]
            summary[masker.encode_value([request.path, entry.status, body, entry.text])] = 1
        elif entry.type not in _RACING_TYPES:
            # User actions and gates are numbered, so that a reordered scenario differs.
            is_action = bool(entry.gate) or entry.type in ("send_message", "create_side_session")
            action_count += is_action
            fields = msgspec.to_builtins(entry) | {"at": action_count * is_action, "ref": 0}
            key = masker.encode_value(fields)
            summary[key] = summary[key] + 1 if is_write(entry) or is_read(entry) else 1
    for frames in runs.values():
        summary.update(map(masker.encode_value, _merge_deltas(list(frames.values()))))
    return summary


def _find_racing_reads(entries: list[JournalEntry]) -> set[int]:
    """Return the refs of the reads of a session that were sent while it had a run."""
    busy_ids, refs = set(), set()
    for entry in entries:
        if is_read(entry) and get_session_id(entry) in busy_ids:
            refs.add(entry.ref)
        elif entry.type in ("session_status", "session_snapshot"):
            data = entry.body.get("data")
            if isinstance(data, dict) and str(data.get("phase")) in BUSY_PHASES:
                busy_ids.add(get_session_id(entry))
        elif entry.type == "unsubscribe":
            busy_ids.discard(get_session_id(entry))
    return refs


def _merge_deltas(frames: list[Any]) -> list[Any]:
    texts: defaultdict[str, str] = defaultdict(str)
    other_frames = []
    for frame in frames:
        if "delta" in frame["data"]:
            texts[frame["type"]] += str(frame["data"]["delta"])
        elif frame["type"] == "tool_call_start":
            other_frames.append(frame["data"].get("tool_name"))
        elif frame["type"] != "tool_call_args_delta":  # the result shows the arguments' effect
            other_frames.append(frame)
    return [*other_frames, texts]


class _Masker:
    """Numbers session ids by first appearance, and blanks other values that vary between runs."""

    def __init__(self, entries: list[JournalEntry]) -> None:
        self._session_numbers: dict[str, int] = {}
        bodies = (entry.body for entry in entries if entry.kind == "request")
        workspaces = [
            str(b["workspace"]) for b in bodies if isinstance(b, dict) and "workspace" in b
        ]
        self._workspace_pattern = compile_directory_pattern(workspaces or ["\0"])

    def encode_value(self, value: Any) -> bytes:
        return msgspec.json.encode(self._mask_value(value, ""), order="sorted")

    def _mask_value(self, value: Any, field: str) -> Any:
        match value:
            case dict():
                is_session = "title" in value
                return {
                    name: self._mask_value(
                        item, "sessionId" if is_session and name == "id" else name
                    )
                    for name, item in value.items()
                }
            case list():
                return [self._mask_value(item, field) for item in value]
            case _ if _VOLATILE_FIELD.fullmatch(field):
                return None
            case int() | str() if _SESSION_ID_FIELD.fullmatch(field):
                return self._get_session_number(str(value))
            case str():
                with suppress(msgspec.DecodeError):
                    if field in _JSON_TEXT_FIELDS and value.startswith(("{", "[")):
                        return self._mask_value(msgspec.json.decode(value), "")
                text = SESSION_PATH.sub(lambda m: f"/{self._get_session_number(m[1])}", value)
                return self._workspace_pattern.sub("/workspace", text)
        return value

    def _get_session_number(self, session_id: str) -> int:
        return self._session_numbers.setdefault(session_id, len(self._session_numbers))
