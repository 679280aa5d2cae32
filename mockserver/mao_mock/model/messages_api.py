"""Anthropic's Messages API: request validation, and rendering of a scripted reply."""

import json
import re
from collections.abc import Iterator
from functools import partial
from typing import Annotated, Any, Literal

import msgspec

from mao_mock.model import chat
from mao_mock.model.script import ScriptedReply, sign_reasoning, split_deltas, split_in_half
from mao_mock.model.sse import EventStream, encode_typed_event, wrap_chunks
from mao_protocol.wire import parse_json_object

PATH = "/messages"
OVERFLOW_MESSAGE = "prompt is too long: it exceeds the maximum number of tokens"
MODEL_LIST = {
    "data": [
        {
            "id": "scripted",
            "type": "model",
            "display_name": "Scripted",
            "created_at": "1970-01-01T00:00:00Z",
            "lifecycle": "active",
        }
    ],
    "has_more": False,
    "first_id": "scripted",
    "last_id": "scripted",
}
_STOP_REASONS = {"stop": "end_turn", "tool_calls": "tool_use", "length": "max_tokens"}
_ERROR_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
    529: "overloaded_error",
}


class _Block(msgspec.Struct):
    type: Literal["text", "image", "thinking", "redacted_thinking", "tool_use", "tool_result"]
    text: str = ""
    thinking: str = ""
    signature: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] | None = None
    tool_use_id: str = ""
    content: str | list[_Block] = ""


class _Message(msgspec.Struct):
    role: Literal["user", "assistant"]
    content: str | list[_Block]


class _Request(msgspec.Struct):
    model: str
    messages: list[_Message]
    max_tokens: Annotated[int, msgspec.Meta(ge=1)]
    system: str | list[_Block] = ""
    stream: bool = False


def parse_request(body: bytes) -> chat.ChatRequest:
    request = msgspec.json.decode(body, type=_Request)
    messages = [chat.Message("system", _join_text(request.system))] if request.system else []
    for index, message in enumerate(request.messages):
        messages += _convert_message(message, f"messages.{index}")
    return chat.ChatRequest(request.model, messages, request.stream)


def _join_text(content: str | list[_Block]) -> str:
    return content if isinstance(content, str) else "".join(block.text for block in content)


def _convert_message(message: _Message, json_path: str) -> Iterator[chat.Message]:
    blocks = message.content
    blocks = [_Block("text", blocks)] if isinstance(blocks, str) else blocks
    converted = chat.Message(message.role, _join_text(blocks))
    for index, block in enumerate(blocks):
        _check_block(block, f"{json_path}.content.{index}")
        if block.type == "tool_result":
            if index and blocks[index - 1].type != "tool_result":
                raise ValueError(f"{json_path}: `tool_result` blocks must come first.")
            yield chat.Message("tool", _join_text(block.content), tool_call_id=block.tool_use_id)
        elif block.type == "tool_use":
            function = chat.FunctionCall(block.name, json.dumps(block.input))
            converted.tool_calls = [
                *(converted.tool_calls or ()),
                chat.ToolCall(block.id, function),
            ]
        elif block.type == "thinking":
            converted.reasoning_content = block.thinking
        elif block.type == "image":
            converted.content = [{"text": _join_text(blocks)}]
    if not blocks or blocks[-1].type != "tool_result":
        yield converted


def _check_block(block: _Block, json_path: str) -> None:
    if block.type == "text" and not block.text.strip():
        raise ValueError(f"{json_path}: text content blocks must contain non-whitespace text.")
    if block.type == "tool_use" and not re.fullmatch(r"[a-zA-Z0-9_-]+", block.id):
        raise ValueError(f"{json_path}.tool_use.id: must match '^[a-zA-Z0-9_-]+$'.")
    if block.type == "thinking" and block.signature != sign_reasoning("messages", block.thinking):
        raise ValueError(f"{json_path}: Invalid `signature` in `thinking` block.")


def render_error(status: int, message: str, code: str | None) -> dict[str, Any]:
    error = {"type": _ERROR_TYPES.get(status, "api_error"), "message": message}
    return {"type": "error", "error": error}


def render_error_event(reply: ScriptedReply, status: int) -> bytes:
    return encode_typed_event(reply, "error", **render_error(status, reply.error, None))


def render_response(reply: ScriptedReply, request: chat.ChatRequest) -> dict[str, Any]:
    usage = reply.count_usage(request.estimate_tokens())
    finish_reason = reply.get_finish_reason()
    message: dict[str, Any] = {
        "id": "msg_scripted",
        "type": "message",
        "role": "assistant",
        "model": request.model,
        "content": [block for block, _ in _iter_blocks(reply, request)],
        "stop_reason": _STOP_REASONS.get(finish_reason, finish_reason),
        "stop_sequence": None,
        "usage": {
            "input_tokens": usage.input_tokens - reply.cached_tokens,
            "cache_read_input_tokens": reply.cached_tokens,
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"thinking_tokens": reply.reasoning_tokens},
        },
    }
    if reply.refusal or finish_reason == "content_filter":
        details = {"type": "refusal", "explanation": reply.refusal or None}
        message |= {"stop_reason": "refusal", "stop_details": details}
    return message


def render_stream(reply: ScriptedReply, request: chat.ChatRequest) -> EventStream:
    encode, message = partial(encode_typed_event, reply), render_response(reply, request)
    chunks = []
    for index, (block, deltas) in enumerate(_iter_blocks(reply, request)):
        empty_fields = {"text": "", "thinking": "", "signature": "", "input": {}}
        empty_block = {name: empty_fields.get(name, value) for name, value in block.items()}
        start = encode("content_block_start", index=index, content_block=empty_block)
        end = encode("content_block_stop", index=index)
        if signature := block.get("signature"):
            delta = {"type": "signature_delta", "signature": signature}
            end = encode("content_block_delta", index=index, delta=delta) + end
        events = [encode("content_block_delta", index=index, delta=delta) for delta in deltas]
        chunks += wrap_chunks(start, events, end)
    usage = message["usage"]
    stop_fields = {name: message.pop(name) for name in list(message) if name.startswith("stop_")}
    initial_usage = usage | {"output_tokens": 1, "output_tokens_details": None}
    prefix = encode("message_start", message=message | {"content": [], "usage": initial_usage})
    suffix = encode("message_delta", delta=stop_fields, usage=usage) + encode("message_stop")
    return EventStream(prefix + encode("ping"), chunks, suffix)


def _iter_blocks(
    reply: ScriptedReply, request: chat.ChatRequest
) -> Iterator[tuple[dict[str, Any], list[dict[str, str]]]]:
    """Yield each content block with its deltas."""
    if texts := split_deltas(reply.reasoning):
        signature = sign_reasoning("messages", thinking := "".join(texts))
        block = {"type": "thinking", "thinking": thinking, "signature": signature}
        yield block, [{"type": "thinking_delta", "thinking": text} for text in texts]
    if texts := reply.build_deltas():
        block = {"type": "text", "text": "".join(texts)}
        yield block, [{"type": "text_delta", "text": text} for text in texts]
    for index, call in enumerate(reply.calls):
        call_id, fragments = (
            f"toolu_{len(request.messages)}_{index}",
            split_in_half(call.argument_json),
        )
        deltas = [{"type": "input_json_delta", "partial_json": text} for text in ("", *fragments)]
        arguments = parse_json_object(call.argument_json) or {}
        yield {"type": "tool_use", "id": call_id, "name": call.name, "input": arguments}, deltas
