"""Renders stored history as provider-neutral model input.

The output depends only on the history, the summaries and the settings, so promotion preserves it.
"""

import re
from collections.abc import Iterable, Iterator

import msgspec

from mao_protocol.objects import Message
from mao_protocol.step import NO_OUTCOME_RESULT, is_json_object
from mao_protocol.wire import decode_json, encode_json, parse_json_object
from mao_server.agent.runtime import TurnInput
from mao_server.providers import base
from mao_server.providers.base import BYTES_PER_TOKEN, ModelMessage, ModelToolCall

IMAGE_TOKENS = 1000
_MESSAGE_OVERHEAD_TOKENS = 4
_TOOL_OVERHEAD_BYTES = 31
_CONTINUE_MESSAGE = ModelMessage("user", "Go on.")


class _Metadata(msgspec.Struct, rename="camel"):
    provider_state: base.ProviderState


def build_system_prompt(turn: TurnInput, summary: str | None) -> str:
    session = turn.session
    sections = [turn.system_prompt]
    if session.execution_mode == "LOCAL":
        environment = {
            "Workspace": session.workspace,
            "Platform": session.platform,
            "Git repository": session.is_git,
        }
        lines = [f"{name}: {value}" for name, value in environment.items() if value is not None]
        sections.append("\n".join(["Your file and shell tools run on the user's machine.", *lines]))
    else:
        sections.append("You have no access to the user's files or shell.")
    if turn.user_date:  # without a time, so that the prompt's cached prefix lasts all day
        sections.append(f"The user's date: {turn.user_date.isoformat()}")
    for heading, text in (
        ("The workspace's instructions (AGENTS.md)", turn.agents_md),
        ("Background from the conversation that this one came from", session.inherited_summary),
        ("Summary of the earlier part of this conversation", summary),
    ):
        if text:
            sections.append(f"# {heading}\n\n{text}")
    return "\n\n".join(filter(None, sections))


def group_steps(history: list[Message]) -> list[list[Message]]:
    """Group each message with the tool results that follow it. Compaction never splits a group."""
    steps: list[list[Message]] = []
    for message in history:
        if message.role != "TOOL":
            steps.append([message])
        elif steps:
            steps[-1].append(message)
    return steps


class RenderedHistory:
    """Renders each step once, so that a long turn does not repeat the work for each request."""

    def __init__(self, window_tokens: int, *, has_vision: bool) -> None:
        self._window_tokens, self._has_vision = window_tokens, has_vision
        self._history: list[Message] = []
        self._messages: list[ModelMessage] = []
        self._used_ids: set[str] = set()
        self._token_count = 0

    def can_extend(self, history: list[Message], window_tokens: int) -> bool:
        """Return True if `history` only adds answers to what is rendered."""
        rendered_count = len(self._history)
        return (
            window_tokens == self._window_tokens
            and history[:rendered_count] == self._history
            and all(message.role != "USER" for message in history[rendered_count:])
        )

    def render_messages(self, history: list[Message]) -> tuple[list[ModelMessage], int]:
        """Return the messages for `history` and their estimated token count."""
        messages, start = self._messages, len(self._messages)
        for step in _skip_retried_steps(group_steps(history[len(self._history) :])):
            self._add_step(step)
        self._history = list(history)
        self._token_count += estimate_message_tokens(messages[start:])
        is_answered = not messages or messages[-1].role == "assistant"
        suffix = [_CONTINUE_MESSAGE] if is_answered else []
        return messages + suffix, self._token_count + estimate_message_tokens(suffix)

    def _add_step(self, step: list[Message]) -> None:
        messages, message, has_vision = self._messages, step[0], self._has_vision
        if message.role == "USER":
            # Many chat templates require alternating roles, starting with the user.
            if messages and messages[-1].role != "assistant":
                messages.append(ModelMessage("assistant", "(no answer)"))
            messages.append(_render_user_message(message.content, message.images, has_vision))
        elif rendered := _render_assistant_step(
            step, self._used_ids, self._window_tokens, has_vision
        ):
            if not messages:
                messages.append(ModelMessage("user", "Go on from the summary."))
            elif messages[-1].role == "assistant":  # an import omits notifications between answers
                messages.append(_CONTINUE_MESSAGE)
            messages += rendered


def render_history(
    history: list[Message], window_tokens: int, *, has_vision: bool
) -> list[ModelMessage]:
    return RenderedHistory(window_tokens, has_vision=has_vision).render_messages(history)[0]


def _skip_retried_steps(steps: list[list[Message]]) -> Iterator[list[Message]]:
    """Skip each interrupted answer that has neither tool calls nor a reply from the user."""
    for next_index, step in enumerate(steps, 1):
        has_reply = next_index < len(steps) and steps[next_index][0].role == "USER"
        if has_reply or step[0].tool_calls or not step[0].is_interrupted:
            yield step


def _render_user_message(text: str, images: list[str] | None, has_vision: bool) -> ModelMessage:
    if not images:
        return ModelMessage("user", text if text.strip() else "(empty)")
    if not has_vision:
        return ModelMessage("user", f"{text}\n{base.IMAGE_PLACEHOLDER}".lstrip())
    return ModelMessage("user", text if text.strip() else "", images)


def _render_assistant_step(
    step: list[Message], used_ids: set[str], window_tokens: int, has_vision: bool
) -> list[ModelMessage]:
    message, stored_calls = step[0], step[0].parsed_tool_calls
    if not (stored_calls or message.content.strip()):
        return []
    results = {result.tool_call_id: result.content for result in step[1:]}
    calls: list[ModelToolCall] = []
    reasoning, state = message.thinking_content, _parse_state(message.metadata)
    messages = [ModelMessage("assistant", message.content, (), reasoning, calls, state=state)]
    images = []
    for call in stored_calls:
        call_id = allocate_call_id(call.id, used_ids)
        name = re.sub(r"[^\w-]", "_", call.function.name, flags=re.ASCII)[:64] or "unnamed"
        arguments = call.function.arguments if is_json_object(call.function.arguments) else "{}"
        calls.append(ModelToolCall(call_id, name, arguments, call.extra_content))
        result, image = split_image(results.get(call.id, NO_OUTCOME_RESULT))
        # The results of one step share half the window, so that the step always fits.
        result = truncate_text(result, window_tokens // 2 // len(stored_calls)) or "{}"
        messages.append(ModelMessage("tool", result, tool_call_id=call_id))
        images += [image] if image else []
    images += [image for result in step[1:] for image in result.images or ()]
    if images:  # not every API accepts an image in a tool result
        caption = "The images that the tools returned:"
        messages.append(_render_user_message(caption, images, has_vision))
    return messages


def _parse_state(metadata: str | None) -> base.ProviderState | None:
    try:
        return decode_json(metadata, _Metadata).provider_state if metadata else None
    except msgspec.DecodeError:  # imported metadata is free-form
        return None


def allocate_call_id(requested_id: str, used_ids: set[str]) -> str:
    """Return `requested_id`, or a generated id if it is empty or used. Add it to `used_ids`."""
    call_id, number = requested_id, len(used_ids)
    while not call_id or call_id in used_ids:
        call_id, number = f"call{number:05}", number + 1
    used_ids.add(call_id)
    return call_id


def split_image(result: str) -> tuple[str, str | None]:
    fields = ('"data_uri"' in result and parse_json_object(result)) or {}
    if not str(fields.get("data_uri")).startswith("data:image/"):
        return result, None
    image = fields.pop("data_uri")
    return encode_json(fields).decode(), image


def truncate_text(text: str, max_tokens: int) -> str:
    """Shorten `text` to about `max_tokens` by replacing its middle with a marker."""
    data, half_size = text.encode(), max(max_tokens * BYTES_PER_TOKEN // 2, 100)
    if len(data) <= 2 * half_size:
        return text
    head, tail = data[:half_size].decode(errors="ignore"), data[-half_size:].decode(errors="ignore")
    return f"{head}\n[… {len(text) - len(head) - len(tail):,} characters left out …]\n{tail}"


def estimate_text_tokens(text: str) -> int:
    return len(text.encode()) // BYTES_PER_TOKEN


def estimate_message_tokens(messages: Iterable[ModelMessage]) -> int:
    total = 0
    for message in messages:
        total += _MESSAGE_OVERHEAD_TOKENS + IMAGE_TOKENS * len(message.image_urls)
        total += estimate_text_tokens(message.text)
        if message.tool_calls:  # models discard the reasoning of a final answer
            total += estimate_text_tokens(message.reasoning or "")
        for call in message.tool_calls:
            total += estimate_text_tokens(call.arguments)
    return total


def estimate_prompt_tokens(request: base.ModelRequest) -> int:
    """Estimate the system prompt and the messages of `request`, excluding its tools."""
    system_tokens = estimate_text_tokens(request.system_prompt) + _MESSAGE_OVERHEAD_TOKENS
    return system_tokens + estimate_message_tokens(request.messages)


def estimate_tool_tokens(tools: Iterable[base.ToolDefinition]) -> int:
    return sum(len(encode_json(tool)) + _TOOL_OVERHEAD_BYTES for tool in tools) // BYTES_PER_TOKEN
