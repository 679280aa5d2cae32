"""Renders tool calls, their results, file changes and todos."""

from collections.abc import Iterable, Sequence
from typing import Any

from mao_agent.output.excerpts import render_output
from mao_agent.output.i18n import _, ngettext
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import (
    StyledLine,
    get_plain_text,
    prefix_rows,
    truncate_line,
    wrap_text,
)
from mao_agent.output.theme import BOLD, DIM, ERROR, INDENT, SUCCESS, WARNING
from mao_agent.output.width import get_text_width, truncate_text
from mao_protocol.objects import FileChange, Todo
from mao_protocol.permissions import DENIED_PREFIX, INSTRUCTION_PREFIX
from mao_protocol.step import ToolCallState
from mao_protocol.wire import encode_json, parse_json_object

_SUBJECT_KEYS = (
    *("command", "pattern", "path", "task"),
    *("cmd", "file_path", "filePath", "url", "query", "description"),  # of imported calls
)
_DIFF_KEYS = ("content", "old_string", "new_string")  # arguments that the diff shows
_TODO_ICONS = {"completed": (SUCCESS, "✓ "), "in_progress": (WARNING, "▸ "), "pending": (DIM, "○ ")}


def get_call_subject(call: ToolCallState) -> str:
    arguments = parse_json_object(call.arguments) or {}
    return next((str(arguments[key]) for key in _SUBJECT_KEYS if key in arguments), "")


def render_call_summary(call: ToolCallState, width: int) -> StyledLine:
    """Render one row: the tool's name, its main argument and, if it has ended, its outcome."""
    is_error = call.result is not None and call.result.status == "error"
    icon = (DIM, "○ ") if not call.result else (ERROR, "✗ ") if is_error else (SUCCESS, "✓ ")
    name, subject = sanitize_line(call.name), sanitize_line(get_call_subject(call))
    outcome = sanitize_line(_format_outcome(call))
    free_width = width - get_text_width(name) - 3
    subject = truncate_text(subject, max(free_width - get_text_width(outcome) - 3, free_width // 2))
    line: StyledLine = [icon, (BOLD, name), ("", subject and f" {subject}")]
    return truncate_line([*line, (ERROR if is_error else DIM, outcome and f" · {outcome}")], width)


def render_call_output(call: ToolCallState, width: int, *, is_verbose: bool) -> list[StyledLine]:
    """Render, as marked lines, what the summary row of a failed or verbose `call` omits."""
    is_error = call.result is not None and call.result.status == "error"
    if not (is_verbose or is_error):
        return []
    summary, lines = get_plain_text(render_call_summary(call, width)), []
    result_text = call.result.result if call.result else ""
    result = parse_json_object(result_text)
    if is_verbose:
        subject = get_call_subject(call)
        omitted = () if is_error else _DIFF_KEYS
        arguments = {
            name: value
            for name, value in (parse_json_object(call.arguments) or {}).items()
            if name not in omitted and not (value == subject and subject in summary)
        }
        lines += render_output(_format_fields(arguments), DIM)
    lines += render_output(result_text if result is None else _format_result(result))
    if is_error and sanitize_line(outcome := _format_outcome(call)) not in summary:
        lines += render_output(outcome, ERROR)
    return lines


def render_file_changes(changes: Sequence[FileChange], width: int) -> list[StyledLine]:
    totals: dict[str, tuple[int, int]] = {}
    for change in changes:
        added, deleted = totals.get(change.path, (0, 0))
        totals[change.path] = added + change.lines_added, deleted + change.lines_deleted
    if not totals:
        return []
    heading = ngettext("{count} file changed", "{count} files changed", len(totals))
    rows: list[StyledLine] = [[(BOLD, heading)]]
    for path, (added, deleted) in totals.items():
        name = truncate_text(sanitize_line(path), width - len(f"    +{added} -{deleted}"))
        rows.append([INDENT, ("", name), (SUCCESS, f"  +{added}"), (ERROR, f" -{deleted}")])
    return rows


def render_todos(todos: Iterable[Todo], width: int) -> list[StyledLine]:
    rows: list[StyledLine] = []
    for todo in todos:
        content_rows = wrap_text(sanitize_line(todo.content), width - 2)
        rows += prefix_rows(content_rows, _TODO_ICONS[todo.status])
    return rows


def _format_outcome(call: ToolCallState) -> str:
    if call.result is None:
        return ""
    match parse_json_object(call.result.result):
        case {"error": str(error)} if error.startswith(DENIED_PREFIX):
            instruction = error.partition(INSTRUCTION_PREFIX)[2]
            return _("Denied: {text}", text=instruction) if instruction else _("Denied")
        case {"unchanged": True}:
            return _("unchanged")
        case {"error": error} if error:
            return str(error)
        case {"file_change": {"lines_added": int(added), "lines_deleted": int(deleted)}}:
            return f"+{added} -{deleted}"
        case {"exit_code": int(code)}:
            return _("exit {code}", code=code)
        case {"total_lines": int(count)}:
            return ngettext("{count} line", "{count} lines", count)
        case {"total_matches": int(count)} | {"total_matched": int(count)}:
            return ngettext("{count} match", "{count} matches", count)
        case {"todos": list(todos)}:
            return ngettext("{count} todo", "{count} todos", len(todos))
    return call.summary or ""


def _format_result(result: dict[str, Any]) -> str:
    match result:
        case {"output": str(text)} | {"content": str(text)}:
            return text
        case {"files": list(paths)}:
            return "\n".join(map(str, paths))
        case {"matches": list(rows)} if all(isinstance(row, dict) for row in rows):
            return "\n".join(f"{r.get('file')}:{r.get('line')}: {r.get('content')}" for r in rows)
        case {"todos": list(rows)} if all(isinstance(row, dict) for row in rows):
            return "\n".join(f"{row.get('content')} ({row.get('status')})" for row in rows)
    is_summarized = result.keys() & {"error", "file_change", "unchanged", "data_uri"}
    return "" if is_summarized else _format_fields(result)


def _format_fields(fields: dict[str, Any]) -> str:
    entries = []
    for name, value in fields.items():
        value_text = value.rstrip() if isinstance(value, str) else encode_json(value).decode()
        entries.append(f"{name}:\n{value_text}" if "\n" in value_text else f"{name}: {value_text}")
    return "\n".join(entries)
