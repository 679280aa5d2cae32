"""The adapter for OpenAI-compatible Chat Completions endpoints."""

import re
from typing import Any

from mao_server.providers.adapter import Adapter
from mao_server.providers.base import ModelEndpoint, ModelMessage, ModelRequest, ModelToolCall
from mao_server.providers.openai_chat_stream import ChatStreamParser

_MISSING_FIELD = r".*(passed back|missing|required)"


def build_openai_headers(endpoint: ModelEndpoint, api_key: str) -> dict[str, str]:
    is_entra_token = api_key.startswith("eyJ")  # a JWT, which Azure takes as a bearer token
    if "api-version=" in endpoint.base_url and api_key and not is_entra_token:
        return {"api-key": api_key}
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}


class ChatAdapter(Adapter):
    path = "/chat/completions"
    parser_type = ChatStreamParser
    valid_call_id = re.compile(r".{1,40}")
    fallback_patterns = frozendict(
        no_reasoning=r"tools?\b.{0,40}reasoning_effort|reasoning_effort.{0,60}\btools?\b",
        always_reasoning_content=rf"^(?={_MISSING_FIELD}).*reasoning_content",
        no_reasoning_content=rf"^(?!{_MISSING_FIELD}).*reasoning_content",
        no_extra_content="extra_content",
        no_stream_options="stream_options",
    )

    def build_headers(self) -> dict[str, str]:
        return build_openai_headers(self.endpoint, self.api_key)

    def build_body(self, request: ModelRequest) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.endpoint.model, "stream": True}
        if "no_stream_options" not in self.fallbacks:
            body["stream_options"] = {"include_usage": True}
        if effort := "none" if "no_reasoning" in self.fallbacks else self.endpoint.reasoning_effort:
            body["reasoning_effort"] = effort
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        system_message = {"role": "system", "content": request.system_prompt}
        body["messages"] = [system_message, *map(self._serialize_message, request.messages)]
        return body

    def _serialize_message(self, message: ModelMessage) -> dict[str, Any]:
        if message.role == "tool":
            return {"role": "tool", "tool_call_id": message.tool_call_id, "content": message.text}
        fields: dict[str, Any] = {"role": message.role, "content": message.text}
        if message.image_urls:
            parts: list[Any] = [{"type": "text", "text": message.text}] if message.text else []
            parts += [{"type": "image_url", "image_url": {"url": u}} for u in message.image_urls]
            fields["content"] = parts
        if message.role == "user":
            return fields
        if message.tool_calls:
            fields["tool_calls"] = [self._serialize_tool_call(call) for call in message.tool_calls]
        if message.state and message.state.parts:
            fields["reasoning_details"] = [part.fields for part in message.state.parts]
        elif message.reasoning and "no_reasoning_content" not in self.fallbacks:
            fields["reasoning_content"] = message.reasoning
        if "always_reasoning_content" in self.fallbacks:
            fields["reasoning_content"] = message.reasoning or " "  # "" counts as missing
        return fields

    def _serialize_tool_call(self, call: ModelToolCall) -> dict[str, Any]:
        function = {"name": call.name, "arguments": call.arguments}
        fields = {"id": call.id, "type": "function", "function": function}
        if call.provider_data and "no_extra_content" not in self.fallbacks:
            fields["extra_content"] = call.provider_data
        return fields
