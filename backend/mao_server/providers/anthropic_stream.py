"""Parses a stream of Anthropic's Messages API."""

import json
from typing import Any

import msgspec

from mao_protocol.wire import sanitize_text
from mao_server.providers import base
from mao_server.providers.base import ResponsePart
from mao_server.providers.stream_parser import StreamParser, TextBuffer

_BLOCK_OVERHEAD_CHARS = 100  # so that the size limit also bounds the number of blocks
_STOP_REASONS: dict[str, base.StopReason] = {
    "max_tokens": "output_limit",
    "model_context_window_exceeded": "output_limit",
    "refusal": "refusal",
}


class _OutputDetails(msgspec.Struct, gc=False):
    thinking_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    input_tokens: int | None = None  # excludes the two cache counts
    cache_read_input_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    output_tokens: int | None = None
    output_tokens_details: _OutputDetails | None = None


class _Message(msgspec.Struct, gc=False):
    usage: _Usage | None = None


class _StopDetails(msgspec.Struct, gc=False):
    explanation: str | None = None


class _Delta(msgspec.Struct, gc=False):
    text: str | None = None
    thinking: str | None = None
    signature: str | None = None
    partial_json: str | None = None
    stop_reason: str | None = None
    stop_details: _StopDetails | None = None


class _BlockStart(_Delta, gc=False):
    type: str = ""
    id: str = ""
    name: str = ""
    data: str = ""
    input: dict[str, Any] | None = None


class _Event(msgspec.Struct, gc=False):
    type: str = ""
    index: int = 0
    delta: _Delta | None = None
    content_block: _BlockStart | None = None
    message: _Message | None = None
    usage: _Usage | None = None
    error: Any = None


class _Block:
    def __init__(self, start: _BlockStart) -> None:
        self.start = start
        self.text_length = 0
        self.thinking, self.signature, self.arguments = TextBuffer(), TextBuffer(), TextBuffer()


class MessagesStreamParser(StreamParser[_Event]):
    decoder = msgspec.json.Decoder(_Event)

    def __init__(self, emit_event: base.EventSink) -> None:
        super().__init__(emit_event)
        self._blocks: dict[int, _Block] = {}
        self._uncached_tokens = 0

    def parse_event(self, event: _Event) -> None:
        match event.type:
            case "content_block_delta" if event.delta and (block := self._blocks.get(event.index)):
                self._append_block_delta(block, event.delta)
            case "content_block_start" if event.content_block:
                self._start_block(event.index, event.content_block)
            case "message_start" if event.message and event.message.usage:
                self._update_usage(event.message.usage)
            case "message_delta" if event.delta:
                self._end_message(event.delta, event.usage)
            case "message_stop":
                self.is_done = True
            case _ if event.error:
                self.error, self.is_done = event.error, True

    def _start_block(self, index: int, start: _BlockStart) -> None:
        block = self._blocks[index] = _Block(start)
        if start.type == "tool_use":
            block.arguments = self._start_call(start.id, start.name).arguments
        self._opaque_char_count += len(start.data) + _BLOCK_OVERHEAD_CHARS
        self._append_block_delta(block, start)

    def _append_block_delta(self, block: _Block, delta: _Delta) -> None:
        if text := delta.text:
            block.text_length += len(text)
            self._append_delta(self._text, text)
        elif delta.partial_json:
            self._append_delta(block.arguments, delta.partial_json)
        elif delta.thinking:
            block.thinking.deltas.append(delta.thinking)
            self._append_delta(self._reasoning, delta.thinking)
        if delta.signature:
            block.signature.deltas.append(delta.signature)
            self._opaque_char_count += len(delta.signature)

    def _end_message(self, delta: _Delta, usage: _Usage | None) -> None:
        if delta.stop_reason:
            self.response.stop_reason = _STOP_REASONS.get(delta.stop_reason, "complete")
        if delta.stop_reason == "refusal" and delta.stop_details:
            self._append_delta(self._refusal, delta.stop_details.explanation or "")
        if usage:
            self._update_usage(usage)
            self.has_final_usage = self.response.usage.input_tokens > 0

    def _update_usage(self, reported: _Usage) -> None:
        """The counts are cumulative, and a later event may omit some."""
        usage = self.response.usage
        self._uncached_tokens = reported.input_tokens or self._uncached_tokens
        usage.cached_tokens = reported.cache_read_input_tokens or usage.cached_tokens
        usage.cache_write_tokens = reported.cache_creation_input_tokens or usage.cache_write_tokens
        usage.input_tokens = self._uncached_tokens + usage.cached_tokens + usage.cache_write_tokens
        usage.output_tokens = reported.output_tokens or usage.output_tokens
        if reported.output_tokens_details:
            usage.reasoning_tokens = reported.output_tokens_details.thinking_tokens or 0

    def finish_response(self, origin: str) -> base.ModelResponse:
        for block in self._blocks.values():
            start, signature = block.start, block.signature.pop_text(is_final=True)
            if start.type == "text":
                self._parts.append(ResponsePart("text", length=block.text_length))
            elif start.type == "tool_use":
                self._parts.append(ResponsePart("tool_call"))
                if start.input and not block.arguments.deltas:  # some gateways send no deltas
                    block.arguments.deltas.append(json.dumps(start.input, ensure_ascii=False))
            elif start.type == "redacted_thinking":
                fields = {"type": start.type, "data": sanitize_text(start.data)}
                self._parts.append(ResponsePart("reasoning", fields))
            elif start.type == "thinking" and signature:
                thinking = block.thinking.pop_text(is_final=True)
                fields = {"type": start.type, "thinking": thinking, "signature": signature}
                self._parts.append(ResponsePart("reasoning", fields))
        return super().finish_response(origin)
