"""The adapter for Anthropic's Messages API."""

import re
from itertools import groupby
from typing import Any

from mao_protocol.wire import parse_json_object
from mao_server.providers.adapter import Adapter
from mao_server.providers.anthropic_stream import MessagesStreamParser
from mao_server.providers.base import ModelMessage, ModelRequest, ModelToolCall
from mao_server.providers.history import iter_blocks

_MAX_OUTPUT_TOKENS = 32_000
_MIN_THINKING_BUDGET = 1024
_THINKING_BUDGETS = {"low": 2048, "medium": 8192, "high": 16_384, "xhigh": 24_576, "max": 24_576}
_BUDGET_ONLY_MODEL = re.compile(r"claude-(3|[a-z]+-4-([015]\b|20))")  # no adaptive thinking
_CACHE_CONTROL = {"cache_control": {"type": "ephemeral"}}
_DATA_URL = re.compile(r"data:([^;,]*)[^,]*,")


class AnthropicAdapter(Adapter):
    path = "/v1/messages"
    parser_type = MessagesStreamParser
    fallback_patterns = frozendict(
        max_tokens=r"max_tokens: \d+ > (\d{1,9})",
        drop_unbound_thinking="prefix_mismatch_behavior",
        thinking_budget=r"adaptive.{0,30}not supported|tag 'adaptive'|not support the effort param",
        thinking_between_tools="between_tools",
        lowest_effort="thinking.type.disabled",
        no_thinking="must start with a thinking block|not support thinking",
        no_cache_control="cache_control",
    )

    def build_headers(self) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if self.api_key:
            headers["x-api-key"] = self.api_key
        if "drop_unbound_thinking" in self.fallbacks:
            headers["anthropic-beta"] = "thinking-binding-controls-2026-08-01"
        return headers

    def build_body(self, request: ModelRequest) -> dict[str, Any]:
        limit_error = self.fallbacks.get("max_tokens")
        max_tokens = int(limit_error[1]) if limit_error else _MAX_OUTPUT_TOKENS
        body = {"model": self.endpoint.model, "stream": True, "max_tokens": max_tokens}
        body |= self._build_thinking_fields(max_tokens)
        # Two cache breakpoints: the last block, and the system prompt, which sessions share.
        cache_control = {} if "no_cache_control" in self.fallbacks else _CACHE_CONTROL
        body |= cache_control
        if request.tools:
            body["tools"] = [
                {"name": t.name, "description": t.description, "input_schema": t.parameters}
                for t in request.tools
            ]
        body["system"] = [{"type": "text", "text": request.system_prompt, **cache_control}]
        body["messages"] = [
            {"role": role, "content": [block for m in group for block in _build_blocks(m)]}
            for role, group in groupby(request.messages, _get_role)
        ]
        return body

    def _build_thinking_fields(self, max_tokens: int) -> dict[str, Any]:
        effort = self.endpoint.reasoning_effort
        effort = "low" if effort == "minimal" else effort
        if "no_thinking" in self.fallbacks:
            return {}
        if effort == "none":
            # Some models reject "disabled", and think at a high effort if `thinking` is omitted.
            if "lowest_effort" not in self.fallbacks:
                is_between_tools = "thinking_between_tools" in self.fallbacks
                return {"thinking": {"type": "between_tools" if is_between_tools else "disabled"}}
            effort = "low"
        has_budget = "thinking_budget" in self.fallbacks
        if effort in _THINKING_BUDGETS and (
            has_budget or _BUDGET_ONLY_MODEL.search(self.endpoint.model)
        ):
            budget = max(min(_THINKING_BUDGETS[effort], max_tokens * 3 // 4), _MIN_THINKING_BUDGET)
            return {"thinking": {"type": "enabled", "budget_tokens": budget}}
        thinking: dict[str, Any] = {"type": "adaptive", "display": "summarized"}
        if "drop_unbound_thinking" in self.fallbacks:
            thinking["block_binding"] = {"prefix_mismatch_behavior": "drop_block"}
        elif not effort:
            return {}
        return {"thinking": thinking} | ({"output_config": {"effort": effort}} if effort else {})


def _get_role(message: ModelMessage) -> str:
    return "assistant" if message.role == "assistant" else "user"


def _build_blocks(message: ModelMessage) -> list[dict[str, Any]]:
    if message.role == "tool":
        result = {"tool_use_id": message.tool_call_id, "content": message.text}
        return [{"type": "tool_result", **result}]
    if message.role == "user":
        blocks = [{"type": "text", "text": message.text}] if message.text else []
        return [*blocks, *map(_build_image_block, message.image_urls)]
    return [_build_assistant_block(content, fields) for content, fields in iter_blocks(message)]


def _build_assistant_block(
    content: str | ModelToolCall | None, fields: dict[str, Any]
) -> dict[str, Any]:
    if content is None:
        return fields
    if isinstance(content, str):
        return {"type": "text", "text": content}
    arguments = parse_json_object(content.arguments)
    return {"type": "tool_use", "id": content.id, "name": content.name, "input": arguments}


def _build_image_block(url: str) -> dict[str, Any]:
    source = {"type": "url", "url": url}
    if match := _DATA_URL.match(url):
        source = {"type": "base64", "media_type": match[1], "data": url[match.end() :]}
    return {"type": "image", "source": source}
