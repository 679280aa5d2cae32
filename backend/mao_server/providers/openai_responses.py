"""The adapter for OpenAI's Responses API. Nothing is stored at the provider."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec

from mao_server.providers import base
from mao_server.providers.adapter import Adapter
from mao_server.providers.base import ModelMessage, ModelRequest, ResponsePart
from mao_server.providers.history import iter_blocks
from mao_server.providers.openai_chat import build_openai_headers
from mao_server.providers.openai_chat_stream import TokenDetails, convert_usage
from mao_server.providers.stream_parser import StreamParser

_NON_REASONING_MODEL = re.compile(r"(chat)?gpt-[34]")


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int = 0
    output_tokens: int = 0
    input_tokens_details: TokenDetails | None = None
    output_tokens_details: TokenDetails | None = None


class _IncompleteDetails(msgspec.Struct, gc=False):
    reason: str | None = None


class _Response(msgspec.Struct, gc=False):
    usage: _Usage | None = None
    incomplete_details: _IncompleteDetails | None = None
    error: Any = None


class _Item(msgspec.Struct, gc=False):
    type: str = ""
    id: str | None = None
    phase: str | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    summary: list[Any] | None = None
    encrypted_content: str | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    delta: Any = None
    item: _Item | None = None
    response: _Response | None = None
    error: Any = None
    code: Any = None
    message: Any = None


class ResponsesStreamParser(StreamParser[_Event]):
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self, emit_event: base.EventSink) -> None:
        super().__init__(emit_event)
        self._text_length = 0  # of the current message item
        self._argument_length = 0  # streamed for tool calls that are not finished
        self._has_summary = False

    def parse_event(self, event: _Event) -> None:
        if isinstance(delta := event.delta, str):
            match event.type:
                case "response.output_text.delta":
                    self._text_length += len(delta)
                    self._append_delta(self._text, delta)
                case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta":
                    self._append_delta(self._reasoning, delta)
                case "response.refusal.delta":
                    self._append_delta(self._refusal, delta)
                case _:  # tool arguments, which the finished item repeats
                    self._argument_length += len(delta)
                    self.response.char_count += len(delta)
            return
        match event.type:
            case "response.reasoning_summary_part.added":
                self._append_delta(self._reasoning, "\n\n" if self._has_summary else "")
                self._has_summary = True
            case "response.output_item.done" if event.item:
                self._finish_item(event.item)
            case "response.completed" | "response.incomplete" | "response.failed":
                self._end_response(event.type, event.response or _Response())
            case _ if event.type == "error" or event.error:
                self.error = event.error or {"code": event.code, "message": event.message}
                self.is_done = True

    def _finish_item(self, item: _Item) -> None:
        fields: dict[str, Any] = {"id": item.id, "phase": item.phase}
        fields = {name: value for name, value in fields.items() if value}
        if item.type == "message":
            part = ResponsePart("text", fields, self._text_length)
            self._text_length = 0
        elif item.type == "function_call":
            self.response.char_count -= self._argument_length
            self._argument_length = 0
            self._append_delta(self._start_call(item.call_id, item.name).arguments, item.arguments)
            part = ResponsePart("tool_call", fields)
        elif item.type == "reasoning" and item.encrypted_content:
            fields |= {"summary": item.summary or [], "encrypted_content": item.encrypted_content}
            part = ResponsePart("reasoning", {"type": "reasoning", **fields})
        else:
            return
        part.fields = self._sanitize_fields(part.fields)
        self._append_part(part)

    def _end_response(self, event_type: str, response: _Response) -> None:
        self.is_done, self.response.stop_reason = True, "complete"
        if usage := response.usage:
            details = usage.input_tokens_details, usage.output_tokens_details
            self.response.usage = convert_usage(usage.input_tokens, usage.output_tokens, *details)
            self.has_final_usage = usage.input_tokens > 0
        if event_type == "response.failed":
            self.error = response.error or "the response failed"
        elif event_type == "response.incomplete":
            reason = response.incomplete_details and response.incomplete_details.reason
            is_filtered = reason == "content_filter"
            self.response.stop_reason = "content_filter" if is_filtered else "output_limit"

    def finish_response(self, origin: str) -> base.ModelResponse:
        if not any(part.type == "reasoning" for part in self._parts):
            for part in self._parts:  # an id only ties an item to the reasoning before it
                part.fields.pop("id", None)
        return super().finish_response(origin)


class ResponsesAdapter(Adapter):
    path = "/responses"
    parser_type = ResponsesStreamParser
    fallback_patterns = frozendict(
        no_summary=r"reasoning\W+summar",  # requires a verified organization
        no_encrypted_content="encrypted content is not supported",
    )

    def build_headers(self) -> dict[str, str]:
        return build_openai_headers(self.endpoint, self.api_key)

    def build_body(self, request: ModelRequest) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self.endpoint.model, "stream": True, "store": False}
        effort = self.endpoint.reasoning_effort
        reasoning = {"effort": effort} if effort else {}
        if not _NON_REASONING_MODEL.match(self.endpoint.model):
            if "no_encrypted_content" not in self.fallbacks:
                body["include"] = ["reasoning.encrypted_content"]
            if "no_summary" not in self.fallbacks:
                reasoning["summary"] = "auto"
        if reasoning:
            body["reasoning"] = reasoning
        if request.tools:  # strict mode, the default, would make every optional argument required
            body["tools"] = [
                {"type": "function", **msgspec.structs.asdict(tool), "strict": False}
                for tool in request.tools
            ]
        body["instructions"] = request.system_prompt
        body["input"] = [item for message in request.messages for item in _iter_items(message)]
        return body


def _iter_items(message: ModelMessage) -> Iterator[dict[str, Any]]:
    if message.role == "tool":
        result = {"call_id": message.tool_call_id, "output": message.text}
        yield {"type": "function_call_output", **result}
    elif message.role == "user":
        parts = [{"type": "input_text", "text": message.text}] if message.text else []
        parts += [
            {"type": "input_image", "image_url": url, "detail": "auto"}
            for url in message.image_urls
        ]
        yield {"type": "message", "role": "user", "content": parts}
    else:
        for content, fields in iter_blocks(message):
            yield fields | _build_assistant_item(content, has_id="id" in fields)


def _build_assistant_item(
    content: str | base.ModelToolCall | None, *, has_id: bool
) -> dict[str, Any]:
    if content is None:
        return {}
    if isinstance(content, base.ModelToolCall):
        call = {"call_id": content.id, "name": content.name, "arguments": content.arguments}
        return {"type": "function_call", **call}
    item: dict[str, Any] = {"type": "message", "role": "assistant", "content": content}
    if has_id:
        part = {"type": "output_text", "text": content, "annotations": []}
        item |= {"content": [part], "status": "completed"}
    return item
