"""Renders stored messages as numbered rounds, for the pager and `session show --transcript`."""

from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

import msgspec

from mao_agent.output.attachments import Attachment, split_attachments
from mao_agent.output.excerpts import render_diff, render_excerpt, render_output
from mao_agent.output.i18n import _, ngettext
from mao_agent.output.recap import render_markdown, split_messages
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine, prefix_rows, truncate_line, wrap_line, wrap_text
from mao_agent.output.theme import ANSWER_PREFIX, BOLD, DIM, ERROR, SUCCESS, USER_PREFIX, WARNING
from mao_agent.output.times import format_local_time
from mao_agent.output.tools import render_call_output, render_call_summary
from mao_protocol.events import ToolCallResult
from mao_protocol.objects import FileChange, Message
from mao_protocol.step import ToolCallState, get_result_status
from mao_protocol.transcript import AnswerText, PromptText, ReasoningText
from mao_protocol.wire import parse_json_object

type BlockKey = tuple[int, int]  # a message id and an index; increases in display order
type _Expandable = ReasoningText | Attachment | ToolCallState | FileChange
type _Content = PromptText | AnswerText | _Expandable | str  # a `str` is a note


class Block(NamedTuple):
    key: BlockKey
    round_number: int
    message: Message
    content: _Content

    @property
    def is_expandable(self) -> bool:
        return not isinstance(self.content, PromptText | AnswerText | str)

    @property
    def source_text(self) -> str:
        match self.content:
            case PromptText(text) | AnswerText(text) | ReasoningText(text):
                return text
            case Attachment(label, content):
                return f"{label}\n{content}"
            case ToolCallState(name=name, arguments=arguments, result=result):
                return f"{name}\n{arguments}\n{result.result if result else ''}"
            case FileChange(path=path, patch_content=patch):
                return f"{path}\n{patch or ''}"
        return ""


def build_blocks(messages: list[Message], earlier_round_count: int = 0) -> list[Block]:
    blocks, round_number = [], earlier_round_count
    for step in split_messages(messages, lambda message: message.role != "TOOL"):
        round_number += step[0].role == "USER"
        for index, (message, content) in enumerate(_list_contents(step)):
            # A result's key must not depend on whether its call is among `messages`.
            is_result = message.role == "TOOL" and isinstance(content, ToolCallState)
            key = message.id, 0 if is_result else index
            blocks.append(Block(key, max(round_number, 1), message, content))
    return blocks


def _list_contents(step: list[Message]) -> Iterator[tuple[Message, _Content]]:
    head, results = step[0], [message for message in step if message.role == "TOOL"]
    if head.role == "USER":
        text, attachments = split_attachments(head.content)
        yield head, PromptText(text)
        yield from ((head, attachment) for attachment in attachments)
    if head.images and head.role != "TOOL":
        yield head, ngettext("{count} image", "{count} images", len(head.images))
    if head.thinking_content:
        yield head, ReasoningText(head.thinking_content)
    if head.role not in ("USER", "TOOL") and head.content.strip():
        yield head, AnswerText(head.content)
    if head.is_interrupted:
        yield head, _("interrupted")
    calls = {}
    with suppress(msgspec.DecodeError):  # Mao does not validate `tool_calls`
        calls = {c.id: (c.function.name, c.function.arguments) for c in head.parsed_tool_calls}
    answered_ids = {message.tool_call_id for message in results}
    for call_id, (name, arguments) in calls.items():
        if call_id not in answered_ids:
            yield head, ToolCallState(call_id, name, arguments)
    for message in results:
        call_id = message.tool_call_id or ""
        status = get_result_status(parse_json_object(message.content) or {})
        result = ToolCallResult(call_id, message.content, status)
        yield message, ToolCallState(call_id, *calls.get(call_id, ("tool", "")), result)
    for message in step:
        yield from ((step[-1], change) for change in message.file_changes or ())


def render_block(block: Block, width: int, *, is_expanded: bool) -> list[StyledLine]:
    match block.content:
        case PromptText(text):
            rows = prefix_rows(wrap_text(text, width - 2, BOLD), USER_PREFIX)
            return [[], *wrap_line(_render_heading(block), width, by_phrase=True), *rows]
        case AnswerText(text):
            return [[], *prefix_rows(render_markdown(text, width), ANSWER_PREFIX)]
        case str(note):
            return [[(DIM, f"  {note}")]]
        case content:
            details = _render_details(content, width) if is_expanded else []
            summary = truncate_line(_render_summary(content, width), width)
            return [summary, *render_excerpt(details, width, None).rows]


def _render_heading(block: Block) -> StyledLine:
    line = [(DIM, "── "), (BOLD, _("Round {number}", number=block.round_number))]
    if block.message.inherited:
        line += [(DIM, " · "), (WARNING, _("inherited"))]
    if created_at := block.message.created_at:
        line.append((DIM, f" · {format_local_time(created_at)}"))
    return line


def _render_summary(content: _Expandable, width: int) -> StyledLine:
    match content:
        case ToolCallState():
            return render_call_summary(content, width)
        case FileChange(path=path, lines_added=added, lines_deleted=deleted):
            counts = (SUCCESS, f" +{added}"), (ERROR, f" -{deleted}")
            return [(DIM, "▸ "), ("", sanitize_line(path)), *counts]
    is_attachment = isinstance(content, Attachment)
    label, text = content if isinstance(content, Attachment) else (_("reasoning"), content.text)
    size = ngettext("{count} line", "{count} lines", len(text.splitlines()))
    return [(DIM, f"{'  +' if is_attachment else '○'} {sanitize_line(label)} · {size}")]


def _render_details(content: _Expandable, width: int) -> list[StyledLine]:
    match content:
        case ToolCallState():
            return render_call_output(content, width, is_verbose=True)
        case FileChange():
            return render_diff(content.patch_content or "")
        case Attachment():
            return render_output(content.content)
        case ReasoningText():
            return render_output(content.text, DIM)
