"""The Markdown export, which cannot be imported."""

import re
from collections.abc import Iterator
from functools import cache

import msgspec
lazy from markdown_it import MarkdownIt

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line, strip_controls
from mao_agent.output.times import format_local_time
from mao_agent.output.title import format_title
from mao_protocol.objects import Message, Session, SessionExport
from mao_protocol.wire import encode_json, parse_json_object

# Starts with a letter, so it is no list or heading, and has no inline markup or repeated space.
_PLAIN_LINE = re.compile(r"(?=[^\W\d])(?:[^\\`*_\[\]<&~$|\s]| (?! ))*")


def render_markdown(document: SessionExport) -> str:
    return "\n\n".join(_render_session(document, 1)) + "\n"


def _render_session(document: SessionExport, depth: int) -> Iterator[str]:
    session = document.session or Session()
    heading, subheading = "#" * min(depth, 5), "#" * min(depth + 1, 6)
    label = (_("Side task") if depth > 1 else _("Session")) + f" #{session.id}"
    yield f"{heading} {_escape_text(format_title(session.title))}"
    fields = label, session.agent_name, session.model_name, session.workspace
    yield " · ".join(_escape_text(field) for field in fields if field)
    if document.todos:
        yield f"{subheading} " + _("Todos")
        yield "\n".join(
            f"- [{'x' if todo.status == 'completed' else ' '}] {_escape_text(todo.content)}"
            for todo in document.todos
        )
    # A side task's inherited messages are already rendered under its parent.
    for message in document.messages:
        if depth == 1 or not message.inherited:
            yield from _render_message(message, subheading)
    for side_task in document.side_tasks:
        yield from _render_session(side_task, depth + 1)


def _render_message(message: Message, heading: str) -> Iterator[str]:
    role = message.role
    if role == "TOOL":
        yield from (_("Result"), _fence_text(_format_fields(message.content)))
        return
    role_label = {"USER": _("User"), "ASSISTANT": _("Assistant")}.get(role, _escape_text(role))
    time = f" · {format_local_time(message.created_at)}" if message.created_at else ""
    yield f"{heading} {role_label}{time}"
    if message.thinking_content:
        yield from (_("Reasoning"), _fence_text(message.thinking_content))
    if message.content:
        yield _quote_text(message.content, is_markdown=role != "USER")
    for image in message.images or []:
        # An image tag would make the viewer fetch an untrusted URL.
        url = image.partition(",")[0] if image.startswith("data:") else image
        yield _("Image: {address}", address=_escape_text(url))
    yield from _render_tool_calls(message)
    if message.is_interrupted:
        yield _("This answer was interrupted.")


def _render_tool_calls(message: Message) -> Iterator[str]:
    try:
        for call in message.parsed_tool_calls:
            yield f"**{_escape_text(call.function.name)}**"
            yield _fence_text(_format_fields(call.function.arguments))
    except msgspec.DecodeError:
        yield _fence_text(message.tool_calls or "")
    for change in message.file_changes or []:
        yield f"{_escape_text(change.path)} (+{change.lines_added} -{change.lines_deleted})"
        if change.patch_content:
            yield _fence_text(change.patch_content, "diff")


def _escape_text(text: str) -> str:
    return re.sub(r"[\\`*\[\]<&~]|(?<!\w)_|_(?!\w)", r"\\\g<0>", sanitize_line(text))


def _format_fields(text: str) -> str:
    """Return a JSON object as `name: value` lines with unescaped strings, other text unchanged."""
    lines = []
    for name, value in (parse_json_object(text) or {}).items():
        shown = value.rstrip("\n") if isinstance(value, str) else encode_json(value).decode()
        lines.append(f"{name}:\n{shown}" if "\n" in shown else f"{name}: {shown}")
    return "\n".join(lines) or text


def _quote_text(text: str, *, is_markdown: bool) -> str:
    """Return `text` as a block quote, which ends any unclosed fence, or else as a code block.

    A code block is used where a viewer would change typed text, or hide, run or fetch a part of it.
    """
    lines = _split_lines(text)
    quote = "\n".join(f"> {line}" if line else ">" for line in lines)
    if is_markdown:
        return _fence_text(text) if _has_unsafe_markup(quote) else quote
    return quote if len(lines) == 1 and _PLAIN_LINE.fullmatch(lines[0]) else _fence_text(text)


def _has_unsafe_markup(markdown: str) -> bool:
    """Return True for HTML, an image or a link definition, with or without table support."""
    if not any(marker in markdown for marker in ("<", "![", "]:")):
        return False
    environment: dict[str, object] = {}
    blocks = [block for parser in _get_parsers() for block in parser.parse(markdown, environment)]
    return bool(environment.get("references")) or any(
        token.type in ("html_block", "html_inline", "image")
        or (token.type == "text" and "![" in token.content)  # another message may define it
        for block in blocks
        for token in block.children or [block]
    )


@cache
def _get_parsers() -> tuple[MarkdownIt, MarkdownIt]:
    return MarkdownIt(), MarkdownIt().enable("table")


def _fence_text(text: str, language: str = "") -> str:
    body = "\n".join(_split_lines(text))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return f"{fence}{language}\n{body}\n{fence}"


def _split_lines(text: str) -> list[str]:
    return strip_controls(text).rstrip("\n").split("\n")
