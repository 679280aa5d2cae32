"""What a parser produces: sources, their transcripts, and the entries of a transcript."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from msgspec import Struct

from mao_protocol.objects import FunctionCall, ToolCall
from mao_protocol.wire import encode_json

TOOL_NAMES = {"claude-code": "Claude Code", "codex": "Codex", "pi": "pi", "opencode": "opencode"}


class Prompt(Struct):
    time: datetime | None
    text: str
    images: list[str] = []


class Answer(Struct):
    """Consecutive answers with the same non-empty `response_id` are parts of one model call."""

    time: datetime | None
    text: str = ""
    thinking: str = ""
    calls: list[ToolCall] = []
    response_id: str = ""
    is_interrupted: bool = False


class ToolResult(Struct):
    time: datetime | None
    call_id: str
    text: str
    images: list[str] = []
    is_error: bool = False


class Boundary(Struct):
    """A position in the transcript, to which a later `Summary` can refer."""

    id: str


class Summary(Struct):
    """Replaces, for the model, what precedes `boundary_id`, or by default what precedes it."""

    text: str
    boundary_id: str = ""


type Entry = Prompt | Answer | ToolResult | Boundary | Summary


@dataclass
class Transcript:
    iter_entries: Callable[[], Iterable[Entry]]
    title: str = ""
    workspace: str = ""
    is_archived: bool = False
    subagents: list[Source] = field(default_factory=list)  # those inside the same file
    warnings: list[str] = field(default_factory=list)
    update_time: datetime | None = None  # later than every message after a rewind


@dataclass
class Source:
    """A conversation that has been located but not read."""

    origin: str  # "<key of TOOL_NAMES>:<the tool's id>"
    version: str  # changes whenever the conversation does
    path: Path
    byte_count: int
    read_transcript: Callable[[], Transcript]
    parent_origin: str | None = None  # set for a subagent
    priority: float = 0  # of several sources with one origin, the highest is current


def get_field(value: Any, *names: str) -> Any:
    """Return `value[names[0]][names[1]]...`, or None if there is no such field."""
    for name in names:
        value = value.get(name) if isinstance(value, dict) else None
    return value


def get_text(value: Any, *names: str) -> str:
    for name in names:  # `get_field`, inlined for speed
        value = value.get(name) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def get_list(value: Any, *names: str) -> list[Any]:
    return items if isinstance(items := get_field(value, *names), list) else []


def join_paragraphs(texts: Iterable[str]) -> str:
    return "\n\n".join(filter(None, texts))


def append_paragraph(text: str, paragraph: str) -> str:
    return f"{text}\n\n{paragraph}" if text and paragraph else text or paragraph


def parse_time(value: object) -> datetime | None:
    """Parse ISO 8601 text or milliseconds since the epoch. Return None if `value` is neither."""
    try:
        if isinstance(value, str):
            time = datetime.fromisoformat(value).astimezone(UTC)
        elif isinstance(value, int | float):
            time = datetime.fromtimestamp(value / 1000, UTC)
        else:
            return None
    except ValueError, OverflowError, OSError:
        return None
    return time if 1970 < time.year < 9999 else None


def build_call(call_id: str, name: str, arguments: object) -> ToolCall:
    """Wrap non-object `arguments`, since providers accept only an object."""
    fields = arguments if isinstance(arguments, dict) else {"input": arguments} if arguments else {}
    return ToolCall(call_id, FunctionCall(name, encode_json(fields).decode()))


def build_shell_entries(time: datetime | None, command: str, output: str) -> list[Entry]:
    """Return the entries for a command that the user ran with `!`."""
    if not command:
        return []
    answer = Answer(time, calls=[build_call("user_shell", "shell", {"command": command})])
    return [Prompt(time, f"!{command}"), answer, ToolResult(time, "user_shell", output)]


def find_element(text: str, tag: str) -> str:
    """Return what `<tag>` encloses. The tools do not escape it, so it may contain `</tag>`."""
    return text.partition(f"<{tag}>")[2].rpartition(f"</{tag}>")[0]


def parse_content(content: object, clean_text: Callable[[str], str] = str) -> tuple[str, list[str]]:
    """Return the text and the image data URIs of a string or a list of blocks in any format."""
    if isinstance(content, str):
        return clean_text(content), []
    texts, images = [], []
    for block in get_list(content):
        match block:
            case {"text": str(text)}:
                texts.append(clean_text(text))
            case {"source": {"media_type": str(mime_type), "data": str(data)}} | (
                {"mimeType": str(mime_type), "data": str(data)}
                | {"mime": str(mime_type), "data": str(data)}
            ) if mime_type.startswith("image/"):
                images.append(f"data:{mime_type};base64,{data}")
            case {"image_url": str(url)} | {"url": str(url)} | {"uri": str(url)} if url.startswith(
                "data:image/"
            ):
                images.append(url)
            case {"type": "file" | "document" | "image" | "input_image" | "input_audio"} | {
                "mime": _
            }:
                name = get_text(block, "filename") or get_text(block, "name")
                texts.append(f"[attachment {name}]" if name else "[attachment]")
    return join_paragraphs(texts), images


def parse_answer(time: datetime | None, content: object) -> Answer:
    """Convert the assistant content of Claude Code or pi, which share their block types."""
    if not isinstance(content, list):
        return Answer(time, get_text(content))
    answer = Answer(time)
    for block in content:
        block_type = block.get("type") if isinstance(block, dict) else None
        if block_type in ("tool_use", "toolCall"):
            arguments = block.get("input") or block.get("arguments")
            answer.calls.append(
                build_call(get_text(block, "id"), get_text(block, "name"), arguments)
            )
        elif block_type == "text":
            answer.text = append_paragraph(answer.text, get_text(block, "text"))
        elif block_type == "thinking":
            answer.thinking = append_paragraph(answer.thinking, get_text(block, "thinking"))
    return answer
