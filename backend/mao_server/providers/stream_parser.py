"""The server-sent event parser that each adapter extends."""

import json
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from encodings import utf_16_le
from typing import Any

import msgspec

from mao_protocol import limits
from mao_protocol.events import ContentDelta, ThinkingDelta
from mao_protocol.wire import decode_json, sanitize_text
from mao_server.providers import base
from mao_server.providers.errors import InvalidStreamError

MAX_RESPONSE_CHARS = 4 * limits.MIB
MAX_LINE_BYTES = 16 * limits.MIB
MAX_TOOL_CALLS = 128
_MAX_PARTS = 4096
_MAX_TOKEN_COUNT = 2**30


class TextBuffer:
    """Joins and sanitizes deltas. A high surrogate is buffered until its low surrogate arrives."""

    def __init__(self) -> None:
        self.deltas: list[str] = []
        self._decoder = utf_16_le.IncrementalDecoder("replace")

    def pop_text(self, *, is_final: bool) -> str:
        text = "".join(self.deltas)
        self.deltas.clear()
        if not text.isascii() or self._decoder.buffer:
            text = self._decoder.decode(text.encode("utf-16-le", "surrogatepass"), is_final)
        return sanitize_text(text)


@dataclass
class PartialToolCall:
    id: str
    name: str = ""
    arguments: TextBuffer = field(default_factory=TextBuffer)
    provider_data: dict[str, Any] | None = None


class StreamParser[EventT](ABC):
    """Parses one event stream into deltas and `response`. An adapter implements `parse_event`."""

    decoder: msgspec.json.Decoder[EventT]

    def __init__(self, emit_event: base.EventSink) -> None:
        self.response = base.ModelResponse()
        self.error: Any = None  # the provider's error event, if any
        self.is_done = False
        self.has_final_usage = False
        self.event_count = 0
        self._opaque_char_count = 0
        self._emit_event = emit_event
        self._partial_line = bytearray()
        self._reasoning = TextBuffer()
        self._text = TextBuffer()
        self._refusal = TextBuffer()
        self._calls: list[PartialToolCall] = []
        self._parts: list[base.ResponsePart] = []

    @abstractmethod
    def parse_event(self, event: EventT) -> None: ...

    def feed_bytes(self, data: bytes) -> None:
        """Parse `data` and emit at most one delta of each type. Empty `data` ends the stream."""
        *lines, remainder = (data or b"\n").split(b"\n")
        if lines and self._partial_line:
            lines[0] = bytes(self._partial_line) + lines[0]
            self._partial_line.clear()
        self._partial_line += remainder
        decode = self.decoder.decode
        for line in lines:
            if line[:5] == b"data:" and not self.is_done:
                try:
                    event: EventT | None = decode(line[5:])
                except msgspec.DecodeError, ValueError, RecursionError:
                    event = self._decode_irregular_payload(line[5:].strip())
                if event is not None:
                    self.event_count += 1
                    self.parse_event(event)
        is_too_long = self.response.char_count + self._opaque_char_count > MAX_RESPONSE_CHARS
        if is_too_long or len(self._partial_line) > MAX_LINE_BYTES:
            raise InvalidStreamError(f"it is longer than {MAX_RESPONSE_CHARS:,} characters")
        self._emit_deltas(is_final=self.is_done or not data)

    def _decode_irregular_payload(self, payload: bytes) -> EventT | None:
        self.is_done = payload == b"[DONE]"
        if self.is_done or payload[:1] in (b"", b":"):  # some gateways send a comment as data
            return None
        try:  # unlike msgspec, `json` accepts a lone surrogate
            fields = json.loads(payload.decode(errors="replace"))
            event: EventT = msgspec.convert(fields, self.decoder.type)
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise InvalidStreamError(f"a chunk is malformed ({error})") from None
        return event

    def _emit_deltas(self, *, is_final: bool) -> None:
        reasoning, text = self._reasoning, self._text
        if (is_final or reasoning.deltas) and (delta := reasoning.pop_text(is_final=is_final)):
            self.response.has_reasoning = True
            self._emit_event(ThinkingDelta(delta))
        if (is_final or text.deltas) and (delta := text.pop_text(is_final=is_final)):
            self.response.has_text |= not delta.isspace()
            self._emit_event(ContentDelta(delta))

    def _append_delta(self, buffer: TextBuffer, delta: str) -> None:
        buffer.deltas.append(delta)
        self.response.char_count += len(delta)

    def _start_call(self, call_id: str, name: str) -> PartialToolCall:
        if len(self._calls) >= MAX_TOOL_CALLS:
            raise InvalidStreamError(f"it has more than {MAX_TOOL_CALLS} tool calls")
        self._calls.append(call := PartialToolCall(call_id, name))
        return call

    def _append_part(self, part: base.ResponsePart) -> None:
        if len(self._parts) >= _MAX_PARTS:
            raise InvalidStreamError(f"it has more than {_MAX_PARTS:,} blocks")
        self._parts.append(part)

    def _sanitize_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        """Return a copy of `fields` that can be stored, or {} if there is none."""
        try:
            encoded = json.dumps(fields)
            sanitized = decode_json(encoded, dict[str, Any])
        except msgspec.DecodeError, RecursionError:
            return {}
        self._opaque_char_count += len(encoded)
        return sanitized

    def get_usage(self) -> base.ModelUsage:
        """Return the reported counts, clamped. Estimate the output if the stream ended early."""
        *counts, _ = msgspec.structs.astuple(self.response.usage)
        usage = self.response.usage = base.ModelUsage()
        for name, count in zip(usage.__struct_fields__, counts, strict=False):
            setattr(usage, name, min(max(count, 0), _MAX_TOKEN_COUNT))
        if not self.has_final_usage:
            streamed_tokens = self.response.char_count // base.BYTES_PER_TOKEN
            usage.output_tokens = max(usage.output_tokens, streamed_tokens)
            usage.is_estimated = True
        return usage

    def finish_response(self, origin: str) -> base.ModelResponse:
        response = self.response
        for call in self._calls:
            call_id, name = sanitize_text(call.id), sanitize_text(call.name)
            arguments = call.arguments.pop_text(is_final=True).strip() or "{}"
            tool_call = base.ModelToolCall(call_id, name, arguments, call.provider_data)
            response.tool_calls.append(tool_call)
        if refusal := self._refusal.pop_text(is_final=True).strip():
            response.stop_reason, response.refusal = "refusal", refusal
        has_call_data = any(call.provider_data for call in self._calls)
        if has_call_data or any(part.fields for part in self._parts):
            response.state = base.ProviderState(origin, self._parts)
        return response
