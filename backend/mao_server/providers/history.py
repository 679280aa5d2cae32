"""Provider-neutral rewrites of the history, for what one model cannot or must not receive."""

import hashlib
import re
from collections.abc import Collection, Iterator
from typing import Any

from msgspec.structs import replace

from mao_server.providers.base import ModelMessage, ModelToolCall, ResponsePart

_MAX_SINGLE_IMAGE_ATTEMPTS = 4


def remove_state(message: ModelMessage) -> ModelMessage:
    calls = [replace(call, provider_data=None) for call in message.tool_calls]
    return replace(message, state=None, reasoning=None, tool_calls=calls)


def remove_images(
    message: ModelMessage, removed_urls: Collection[str], placeholder: str
) -> ModelMessage:
    urls = [url for url in message.image_urls if url not in removed_urls]
    placeholders = [placeholder] * (len(message.image_urls) - len(urls))
    text = "\n".join(filter(None, [message.text, *placeholders]))
    return replace(message, text=text, image_urls=urls)


def list_image_subsets(
    messages: list[ModelMessage], omitted_urls: Collection[str]
) -> list[frozenset[str]]:
    """Return the sets of images to try omitting next, in order: an error names no image."""
    groups = [[url for url in m.image_urls if url not in omitted_urls] for m in messages]
    if not (groups := [group for group in groups if group]):
        return []
    urls, newest = list(dict.fromkeys(url for group in groups for url in group)), groups[-1]
    subsets = [[url] for url in urls] if len(urls) <= _MAX_SINGLE_IMAGE_ATTEMPTS else []
    subsets += [[url for url in urls if url not in newest], newest, urls]
    return list(dict.fromkeys(frozenset(subset) for subset in subsets if subset))


def replace_call_ids(messages: list[ModelMessage], valid_id: re.Pattern[str]) -> None:
    """Replace, in place, each tool call id that `valid_id` does not match."""
    new_ids: dict[str | None, str] = {}
    for index, message in enumerate(messages):
        if message.tool_call_id in new_ids:
            messages[index] = replace(message, tool_call_id=new_ids[message.tool_call_id])
        elif message.tool_calls:
            new_ids = {
                call.id: hashlib.sha256(call.id.encode()).hexdigest()[:9]  # Mistral's length
                for call in message.tool_calls
                if not valid_id.fullmatch(call.id)
            }
            if new_ids:
                calls = [replace(c, id=new_ids.get(c.id, c.id)) for c in message.tool_calls]
                messages[index] = replace(message, tool_calls=calls)


def convert_tools_to_text(messages: list[ModelMessage]) -> list[ModelMessage]:
    """Rewrite tool calls and results as plain messages whose roles alternate."""
    converted: list[ModelMessage] = []
    for message in messages:
        if message.tool_calls:
            calls = [f"[Tool call: {call.name} {call.arguments}]" for call in message.tool_calls]
            message = ModelMessage("assistant", "\n".join([message.text, *calls]).lstrip())
        elif message.role == "tool":
            message = ModelMessage("user", f"[Tool result: {message.text}]")
        if converted and converted[-1].role == message.role == "user":
            message = replace(message, text=f"{converted.pop().text}\n{message.text}")
        converted.append(message)
    return converted


def iter_blocks(
    message: ModelMessage,
) -> Iterator[tuple[str | ModelToolCall | None, dict[str, Any]]]:
    """Yield (text, tool call or None for reasoning; the part's `fields`) in response order."""
    parts = message.state.parts if message.state else []
    text_parts = [part for part in parts if part.type == "text"]
    if not text_parts:
        text_parts = [ResponsePart("text")]
        index = next((i for i, part in enumerate(parts) if part.type == "tool_call"), len(parts))
        parts = [*parts[:index], *text_parts, *parts[index:]]
    calls, offset = iter(message.tool_calls), 0
    for part in parts:
        if part.type == "reasoning":
            yield None, part.fields
        elif part.type == "text":
            end = len(message.text) if part is text_parts[-1] else offset + part.length
            if (text := message.text[offset:end]).strip():
                yield text, part.fields
            offset = end
        elif call := next(calls, None):
            yield call, part.fields
    for call in calls:
        yield call, {}
