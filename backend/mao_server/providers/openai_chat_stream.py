"""Parses a Chat Completions stream, with the variations of compatible servers."""

import json
from typing import Any

import msgspec

from mao_protocol.step import is_json_object
from mao_server.providers import base
from mao_server.providers.stream_parser import PartialToolCall, StreamParser
from mao_server.providers.think_tag import ThinkTagSplitter

_STOP_REASONS: dict[str, base.StopReason] = {
    "length": "output_limit",
    "model_length": "output_limit",
    "content_filter": "content_filter",
}
_ERROR_REASONS = "error", "network_error", "insufficient_system_resource"
_DETAIL_TEXT_FIELDS = {"reasoning.text": "text", "reasoning.summary": "summary"}


class TokenDetails(msgspec.Struct, gc=False):
    cached_tokens: int | None = None
    cache_write_tokens: int | None = None
    reasoning_tokens: int | None = None


class _Usage(msgspec.Struct, gc=False):
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    total_tokens: int | None = None
    prompt_tokens_details: TokenDetails | None = None
    completion_tokens_details: TokenDetails | None = None


class _FunctionDelta(msgspec.Struct, gc=False):
    name: str | None = None
    arguments: str | dict[str, Any] | None = None


class _ToolCallDelta(msgspec.Struct, gc=False):
    index: int | None = None
    id: str | None = None
    function: _FunctionDelta | None = None
    extra_content: Any = None


class _ContentPart(msgspec.Struct):
    text: str | None = None
    thinking: str | list[_ContentPart] | None = None


class _Delta(msgspec.Struct, gc=False):
    content: str | list[_ContentPart] | None = None  # Mistral sends the list
    reasoning_content: str | None = None
    reasoning: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None
    refusal: str | None = None
    tool_calls: list[_ToolCallDelta] | None = None


class _Choice(msgspec.Struct, gc=False):
    delta: _Delta | None = None
    finish_reason: str | None = None
    error: Any = None


class _Chunk(msgspec.Struct, gc=False):
    choices: list[_Choice] | None = None
    usage: _Usage | None = None
    error: Any = None


def convert_usage(
    input_tokens: int,
    output_tokens: int,
    input_details: TokenDetails | None,
    output_details: TokenDetails | None,
) -> base.ModelUsage:
    usage = base.ModelUsage(input_tokens, output_tokens)
    if input_details:
        usage.cached_tokens = input_details.cached_tokens or 0
        usage.cache_write_tokens = input_details.cache_write_tokens or 0
    if output_details:
        usage.reasoning_tokens = output_details.reasoning_tokens or 0
    return usage


class ChatStreamParser(StreamParser[_Chunk]):
    decoder = msgspec.json.Decoder(_Chunk)

    def __init__(self, emit_event: base.EventSink) -> None:
        super().__init__(emit_event)
        self._calls_by_index: dict[int | None, PartialToolCall] = {}
        self._splitter = ThinkTagSplitter()

    def parse_event(self, event: _Chunk) -> None:
        if event.error:
            self.error, self.is_done = event.error, True
        if event.usage and event.usage.prompt_tokens:
            self._set_usage(event.usage)
        if not event.choices:
            return
        choice = event.choices[0]
        if delta := choice.delta:
            if reasoning := delta.reasoning_content or delta.reasoning:
                self._append_delta(self._reasoning, reasoning)
                self._splitter.position = "answer"  # this server separates the reasoning itself
            if content := delta.content:
                if isinstance(content, str) and self._splitter.position == "answer":
                    self._append_delta(self._text, content)
                else:
                    self._append_content(content)
            if delta.tool_calls or delta.reasoning_details or delta.refusal:
                self._append_other_fields(delta)
        if reason := choice.finish_reason:
            self.response.stop_reason = _STOP_REASONS.get(reason, "complete")
            if reason in _ERROR_REASONS:
                self.error = self.error or choice.error or f"its finish_reason is {reason}"

    def _set_usage(self, reported: _Usage) -> None:
        input_tokens, output_tokens = reported.prompt_tokens or 0, reported.completion_tokens or 0
        details = reported.prompt_tokens_details, reported.completion_tokens_details
        usage = convert_usage(input_tokens, output_tokens, *details)
        # Gemini and xAI count reasoning in `total_tokens` but not in `completion_tokens`.
        if (extra_tokens := (reported.total_tokens or 0) - input_tokens - output_tokens) > 0:
            usage.output_tokens += extra_tokens
            usage.reasoning_tokens = extra_tokens
        self.response.usage, self.has_final_usage = usage, True

    def _append_content(self, content: str | list[_ContentPart], *, is_final: bool = False) -> None:
        if isinstance(content, list):
            for part in content:
                if isinstance(thinking := part.thinking or "", list):
                    thinking = "".join(item.text or "" for item in thinking)
                self._append_delta(self._reasoning, thinking)
                self._append_content(part.text or "")
            return
        reasoning, answer = self._splitter.split_delta(content, is_final=is_final)
        self._append_delta(self._reasoning, reasoning)
        self._append_delta(self._text, answer)

    def _emit_deltas(self, *, is_final: bool) -> None:
        if is_final:
            self._append_content("", is_final=True)
        super()._emit_deltas(is_final=is_final)

    def _append_other_fields(self, delta: _Delta) -> None:
        self._append_delta(self._refusal, delta.refusal or "")
        for call_delta in delta.tool_calls or ():
            self._append_tool_call_delta(call_delta)
        for detail in delta.reasoning_details or ():
            self._append_reasoning_detail(self._sanitize_fields(detail))

    def _append_reasoning_detail(self, detail: dict[str, Any]) -> None:
        """Merge the fragments of a block, because its signature covers the whole text."""
        previous = self._parts[-1].fields if self._parts else {}
        text_field = _DETAIL_TEXT_FIELDS.get(str(detail.get("type")))
        if text_field and all(previous.get(key) == detail.get(key) for key in ("type", "index")):
            text = f"{previous.get(text_field) or ''}{detail.get(text_field) or ''}"
            previous |= {key: value for key, value in detail.items() if value} | {text_field: text}
        elif detail:
            self._append_part(base.ResponsePart("reasoning", detail))

    def _append_tool_call_delta(self, delta: _ToolCallDelta) -> None:
        function = delta.function or _FunctionDelta()
        call_id, name = delta.id or "", function.name or ""
        call = self._calls_by_index.get(delta.index)
        if call is None or _is_different_call(call, call_id, name):
            call = self._calls_by_index[delta.index] = self._start_call(call_id, name)
        call.id, call.name = call.id or call_id, call.name or name
        if isinstance(delta.extra_content, dict):
            call.provider_data = self._sanitize_fields(delta.extra_content) or None
        if isinstance(function.arguments, dict):
            self._append_delta(call.arguments, json.dumps(function.arguments, ensure_ascii=False))
        elif function.arguments:
            self._append_delta(call.arguments, function.arguments)


def _is_different_call(call: PartialToolCall, call_id: str, name: str) -> bool:
    """Whether a delta starts another call. Some endpoints omit `index` or always send 0."""
    if not (name and call.name):
        return False
    if name != call.name or (call_id and call.id and call_id != call.id):
        return True
    # Some repeat `name` in every delta, so it starts a call only after complete arguments.
    deltas = call.arguments.deltas
    has_closing_brace = bool(deltas) and deltas[-1].rstrip().endswith("}")
    return has_closing_brace and is_json_object("".join(deltas))
