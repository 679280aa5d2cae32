"""Claude Code: one file for each session or subagent, whose records form a tree."""

import hashlib
import re
from array import array
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Any

import msgspec

from mao_agent.importers.jsonl import MAX_LINE_BYTES, RecordFile, RecordTree, build_file_source
from mao_agent.importers.transcript import (
    Boundary,
    Entry,
    Prompt,
    Source,
    Summary,
    ToolResult,
    Transcript,
    build_shell_entries,
    find_element,
    get_field,
    get_text,
    parse_answer,
    parse_content,
    parse_time,
)
from mao_protocol.wire import parse_json_object

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CONTEXT_PREFIX = re.compile(
    r"(?:\s*<(system-reminder|ide_opened_file|ide_selection)>.*?</\1>\s*)+", re.DOTALL
)
_INJECTED_TEXT = re.compile(
    r"\s*(<(command-|local-command-|bash-|task-notification|system-reminder|hook_prompt"
    r"|user-prompt-submit-hook|cross-session-message|teammate-message)"
    r"|\[Request interrupted by user|Stop hook feedback:|Caveat: The messages below)"
)
_SUMMARY_PREFIX = "This session is being continued from a previous conversation"
_SUMMARY_INSTRUCTION = re.compile(r"\n+(Please c|C)ontinue the conversation from where .*\s*\Z")
_CHANNEL_ENVELOPE = re.compile(r"\A<channel [^>]*>\s*|\s*</channel>\s*\Z")
_PERSISTED_OUTPUT = re.compile(r"<persisted-output>\n.*tool-results[/\\]([\w-]+\.\w+)")


class _Message(msgspec.Struct, frozen=True, gc=False):
    id: Any = None
    model: Any = None
    content: Any = None


class _Record(msgspec.Struct, rename="camel", gc=False):
    """Omits `toolUseResult`, a second copy of each result."""

    type: Any = None
    uuid: str | None = None
    parent_uuid: str | None = ""  # None at a root
    logical_parent_uuid: str | None = None
    timestamp: Any = None
    cwd: Any = None
    message: _Message | str | None = None
    attachment: Any = None
    origin: Any = None
    compact_metadata: Any = None
    is_sidechain: Any = False
    is_meta: Any = False
    is_compact_summary: Any = False
    is_api_error_message: Any = False
    custom_title: Any = None
    ai_title: Any = None
    summary: Any = None
    leaf_uuid: str | None = None
    rewound: Any = False


class _MessageTree(RecordTree):
    """One node has a model call and its results, since parallel calls form branches."""

    def __init__(self) -> None:
        super().__init__()
        self._response_hashes = array("q", [0, 0])  # by node
        self._caveat_ids: set[str] = set()

    def add_message(self, record: _Record, previous_node: int) -> int | None:
        """Add `record`, and return its node if that is new."""
        if self.find_node(record.uuid) is not None:
            self.add_record(self.NONE)
            return None
        message = record.message if isinstance(record.message, _Message) else None
        parent_node = self._find_parent(record, previous_node)
        response_hash = 0
        if message and record.type == "assistant":
            response_hash = hash(message.id) if isinstance(message.id, str) else 0
            is_new = not response_hash or response_hash != self._response_hashes[parent_node]
        elif message and record.type == "user":
            is_new = not _list_results(message.content)
            if record.parent_uuid is None and get_text(message.content).startswith("Caveat: "):
                self._caveat_ids.add(record.uuid or "caveat")
        else:
            is_new = False
        node = self.add_node(parent_node) if is_new else parent_node
        self.add_record(node, record.uuid)
        if is_new:
            self._response_hashes.append(response_hash)
        return node if is_new else None

    def _find_parent(self, record: _Record, previous_node: int) -> int:
        # Some versions write one caveat, and make it the parent of every later local command.
        if record.parent_uuid in self._caveat_ids:
            return previous_node
        parent_id = (
            record.parent_uuid
            or get_text(record.compact_metadata, "preservedSegment", "tailUuid")
            or record.logical_parent_uuid
        )
        if (node := self.find_node(parent_id)) is not None:
            return node
        is_prompt = record.type == "user" and not (record.is_meta or record.is_compact_summary)
        return self.ROOT if is_prompt and record.parent_uuid is None else previous_node


def identify_source(path: Path, record: dict[str, Any]) -> Source | None:
    """Return the source in `path` if `record` is a message of Claude Code."""
    if record.get("type") not in ("user", "assistant") or not get_field(record, "message"):
        return None
    parent_origin = None
    first_id = get_text(record, "uuid") or hashlib.sha256(repr(record).encode()).hexdigest()[:32]
    session_id = get_text(record, "sessionId")
    if record.get("isSidechain") and session_id and not _UUID.fullmatch(path.stem):
        parent_origin = f"claude-code:{session_id}"
        origin = f"{parent_origin}/{get_text(record, 'agentId') or first_id}"
    else:  # a continued session starts with records that have the id of its predecessor
        name = _UUID.search(path.name)
        origin = f"claude-code:{name[0] if name else session_id or first_id}"
    source = build_file_source(path, origin, _read_transcript)
    source.parent_origin = parent_origin
    return source


def _read_transcript(source: Source) -> Transcript:
    records, tree = RecordFile(source.path, _Record), _MessageTree()
    titles: dict[str, str] = {}
    leaf_nodes = {"": tree.ROOT}  # by the id of a sidechain's first record; "" is the main chain
    chain_ids: dict[int, str] = {}  # by node, for sidechains
    workspace, boundary_ids, is_rewound = "", set[str](), False
    for record in records:
        workspace = workspace or get_text(record.cwd)
        if title := record.custom_title or record.ai_title or record.summary:
            key = "custom" if record.custom_title else record.leaf_uuid or "generated"
            titles[key] = get_text(title)
        if record.compact_metadata:
            boundary_ids.add(_get_boundary_id(record))
        if record.rewound and (node := tree.find_node(record.leaf_uuid)):
            leaf_nodes[""], is_rewound = node, True
        chain_id = ""
        if record.is_sidechain and not source.parent_origin:
            parent_node = tree.find_node(record.parent_uuid) or tree.ROOT
            chain_id = chain_ids.get(parent_node) or record.uuid or "sidechain"
        if node := tree.add_message(record, leaf_nodes.get(chain_id, tree.ROOT)):
            leaf_nodes[chain_id], is_rewound = node, False
            if chain_id:
                chain_ids[node] = chain_id

    def build_transcript(leaf_node: int) -> Transcript:
        is_selected = tree.select_branch(leaf_node)
        return Transcript(
            lambda: _iter_entries(compress(records, is_selected), source.path, boundary_ids)
        )

    transcript = build_transcript(leaf_nodes.pop(""))
    for chain_id, leaf_node in leaf_nodes.items():
        origin, read = f"{source.origin}/{chain_id}", partial(build_transcript, leaf_node)
        subagent = replace(source, origin=origin, byte_count=0, read_transcript=read)
        subagent.parent_origin = source.origin
        transcript.subagents.append(subagent)
    # A `summary` record may describe another session.
    summaries = [title for leaf_id, title in titles.items() if tree.find_node(leaf_id)]
    title = titles.get("custom") or titles.get("generated") or "".join(summaries[-1:])
    transcript.title = title or (_read_description(source.path) if source.parent_origin else "")
    transcript.workspace, transcript.warnings = workspace, records.list_warnings()
    if is_rewound:  # the record of a rewind has no timestamp
        transcript.update_time = datetime.fromtimestamp(source.path.stat().st_mtime, UTC)
    return transcript


def _get_boundary_id(record: _Record) -> str:
    """Return the id of the first message that the compaction in `record` kept verbatim."""
    return get_text(record.compact_metadata, "preservedSegment", "headUuid")


def _list_results(content: object) -> list[dict[str, Any]]:
    if not isinstance(content, list):
        return []
    return [
        item for item in content if isinstance(item, dict) and item.get("type") == "tool_result"
    ]


def _is_queued_prompt(record: _Record) -> bool:
    """A message that the user typed during a run is stored as an attachment."""
    return (
        get_text(record.attachment, "type") == "queued_command"
        and record.attachment.get("commandMode", "prompt") == "prompt"
        and not record.attachment.get("isMeta")
        and get_text(record.attachment, "origin", "kind") in ("", "human")
    )


def _iter_entries(
    records: Iterable[_Record], path: Path, boundary_ids: set[str]
) -> Iterator[Entry]:
    slash_command: Prompt | None = None  # a prompt only if the model answers it
    shell_command = boundary_id = ""
    for record in records:
        if record.uuid and record.uuid in boundary_ids:
            yield Boundary(record.uuid)
        if record.compact_metadata:
            boundary_id = _get_boundary_id(record)
        message = record.message
        if record.attachment and _is_queued_prompt(record):
            message = _Message(content=record.attachment.get("prompt"))
        elif not (isinstance(message, _Message) and record.type in ("user", "assistant")):
            continue
        time, content = parse_time(record.timestamp), message.content
        if record.type == "assistant":
            if not record.is_api_error_message and message.model != "<synthetic>":
                answer = parse_answer(time, content)
                answer.response_id = get_text(message.id)
                yield from (slash_command, answer) if slash_command else (answer,)
                slash_command = None
            continue
        for result in (results := _list_results(content)):
            yield _parse_result(time, result, path)
        if results and len(results) == len(content):
            continue
        text, images = parse_content(content)
        sender = get_text(record.origin, "kind")
        if record.is_compact_summary or text.startswith(_SUMMARY_PREFIX):
            yield Summary(_SUMMARY_INSTRUCTION.sub("", text), boundary_id)
        elif sender == "channel":  # typed in a chat application
            yield Prompt(time, _CHANNEL_ENVELOPE.sub("", text), images)
        elif record.is_meta or sender not in ("", "human"):
            continue
        elif text.startswith("<command-"):
            words = find_element(text, "command-name"), find_element(text, "command-args")
            slash_command = Prompt(time, " ".join(words).strip(), images)
        elif text.startswith("<bash-input>"):
            shell_command = find_element(text, "bash-input")
        elif text.startswith(("<bash-stdout>", "<bash-stderr>")):
            output = find_element(text, "bash-stdout") + find_element(text, "bash-stderr")
            yield from build_shell_entries(time, shell_command, output)
        else:
            slash_command = None
            if (text := parse_content(content, _remove_injected_text)[0]) or images:
                yield Prompt(time, text, images)


def _remove_injected_text(text: str) -> str:
    if context := _CONTEXT_PREFIX.match(text):
        text = text[context.end() :]
    return "" if _INJECTED_TEXT.match(text) else text


def _parse_result(time: datetime | None, block: dict[str, Any], path: Path) -> ToolResult:
    text, images = parse_content(block.get("content"))
    text, is_error = _read_persisted_output(text, path), bool(block.get("is_error"))
    return ToolResult(time, get_text(block, "tool_use_id"), text, images, is_error)


def _read_persisted_output(text: str, path: Path) -> str:
    """Return the full output if `text` is a preview of a file in the session's `tool-results`."""
    if match := _PERSISTED_OUTPUT.match(text):
        subagents = next((parent for parent in path.parents if parent.name == "subagents"), None)
        directory = subagents.parent if subagents else path.with_suffix("")
        file = directory.resolve() / "tool-results" / match[1]
        with suppress(OSError):
            if file.resolve() == file and file.is_file() and file.stat().st_size < MAX_LINE_BYTES:
                return file.read_text("utf-8", "replace")
    return text


def _read_description(path: Path) -> str:
    try:
        text = path.with_suffix(".meta.json").read_text("utf-8", "replace")
    except OSError:
        return ""
    return get_text(parse_json_object(text), "description")
