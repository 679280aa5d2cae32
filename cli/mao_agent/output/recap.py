"""Renders the stored rounds of a session when it opens."""

from collections.abc import Callable
from itertools import accumulate

from mao_agent.output.attachments import split_attachments
from mao_agent.output.i18n import _, ngettext
from mao_agent.output.markdown.stream import MarkdownRenderer
from mao_agent.output.sanitize import strip_controls
from mao_agent.output.styled import (
    StyledLine,
    get_line_width,
    prefix_rows,
    truncate_line,
    wrap_line,
    wrap_text,
)
from mao_agent.output.theme import ANSWER_PREFIX, BOLD, DIM, USER_PREFIX
from mao_protocol.objects import Message

_ROUND_COUNT = 3
_MAX_ECHO_LENGTH = 20_000
_PROMPT_ROWS = 3
_ANSWER_ROWS = 4
_LAST_ANSWER_ROWS = 12


def render_user_message(text: str, width: int, style: str = BOLD) -> list[StyledLine]:
    text, attachments = split_attachments(text)
    rows = wrap_text(text[:_MAX_ECHO_LENGTH], width - 2, style)
    if len(text) > _MAX_ECHO_LENGTH:
        rows += wrap_text(_("… {count:,} characters in all", count=len(text)), width - 2, DIM)
    for label, content in attachments:
        size = ngettext("{count} line", "{count} lines", len(content.splitlines()))
        rows += wrap_text(f"+ {label} · {size}", width - 2, DIM)
    return prefix_rows(rows, USER_PREFIX)


def render_recap(
    messages: list[Message], width: int, height: int = 100, *, show_all: bool = False
) -> list[StyledLine]:
    """Render the last `_ROUND_COUNT` rounds truncated for `height`, or all if `show_all`."""
    all_rounds = split_messages(messages, lambda message: message.role == "USER")
    rounds = all_rounds if show_all else all_rounds[-_ROUND_COUNT:]
    render_prompt = render_user_message if show_all else _render_short_prompt
    rows: list[StyledLine] = []
    for number, round_messages in enumerate(rounds, start=1):
        answers = [message for message in round_messages if message.role == "ASSISTANT"]
        texts = [message.content for message in answers if message.content]
        rows += [[]] if rows else []
        if round_messages[0].role == "USER":
            rows += render_prompt(round_messages[0].content, width)
        if show_all:
            for text in texts:
                rows += prefix_rows(render_markdown(text, width), ANSWER_PREFIX)
        elif texts:
            limit = _LAST_ANSWER_ROWS if number == len(rounds) else 0
            max_rows = max(min(height - len(rows) - 1, limit), _ANSWER_ROWS)
            rows += prefix_rows(_render_short_answer(texts[-1], width, max_rows), ANSWER_PREFIX)
        if notes := _build_notes(round_messages, bool(answers) and answers[-1].is_interrupted):
            rows.append(truncate_line([(DIM, "  " + " · ".join(notes))], width))
    return rows


def render_omission_note(round_count: int | None, width: int) -> list[StyledLine]:
    """`round_count` is None if rounds are omitted, but the server does not count them."""
    if round_count is None:
        return wrap_text(_("… earlier rounds · /history"), width, DIM)
    text = ngettext(
        "… {count} earlier round · /history", "… {count} earlier rounds · /history", round_count
    )
    return wrap_text(text, width, DIM) if round_count else []


def split_messages(
    messages: list[Message], is_group_start: Callable[[Message], bool]
) -> list[list[Message]]:
    groups: list[list[Message]] = []
    for message in messages:
        if not groups or is_group_start(message):
            groups.append([])
        groups[-1].append(message)
    return groups


def _render_short_prompt(text: str, width: int) -> list[StyledLine]:
    text = split_attachments(text)[0]
    excerpt = text[: width * _PROMPT_ROWS * 2]
    rows = render_user_message(strip_controls(excerpt).strip(), width)
    return _truncate_rows(rows, _PROMPT_ROWS, width, is_partial=excerpt != text)


def _render_short_answer(text: str, width: int, max_rows: int) -> list[StyledLine]:
    excerpt = text[: width * max_rows * 2]
    excerpt = "\n".join(excerpt.split("\n")[: max_rows * 2])
    rows = render_markdown(excerpt, width, highlight=False)
    is_partial = excerpt != text
    heights = [-(-get_line_width(row) // width) or 1 for row in rows]
    if not is_partial and sum(heights) <= max_rows:
        return rows
    # Rows that fit stay unwrapped, so that they copy intact. The first other row is truncated.
    kept_count = sum(height < max_rows for height in accumulate(heights[:-1]))
    remainder = [part for row in rows[kept_count:][:2] for part in wrap_line(row, width - 2)]
    free_height = max_rows - sum(heights[:kept_count])
    return rows[:kept_count] + _truncate_rows(remainder, free_height, width - 2, is_partial=True)


def render_markdown(text: str, width: int, *, highlight: bool = True) -> list[StyledLine]:
    renderer = MarkdownRenderer(highlight=highlight)
    return renderer.feed_delta(text, width - 2) + renderer.close(width - 2)


def _truncate_rows(
    rows: list[StyledLine], max_rows: int, width: int, *, is_partial: bool
) -> list[StyledLine]:
    if not rows or (len(rows) <= max_rows and not is_partial):
        return rows
    *leading_rows, last_row = rows[:max_rows]
    return [*leading_rows, truncate_line([*last_row, (DIM, " …" if last_row else "…")], width)]


def _build_notes(messages: list[Message], is_interrupted: bool) -> list[str]:
    image_count = sum(len(message.images or ()) for message in messages)
    call_count = sum(message.role == "TOOL" for message in messages)
    file_count = len({change.path for message in messages for change in message.file_changes or ()})
    notes = [
        (image_count, ngettext("{count} image", "{count} images", image_count)),
        (call_count, ngettext("{count} tool call", "{count} tool calls", call_count)),
        (file_count, ngettext("{count} file changed", "{count} files changed", file_count)),
        (is_interrupted, _("interrupted")),
    ]
    return [text for is_present, text in notes if is_present]
