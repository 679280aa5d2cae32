"""OpenAI's Responses API: request validation, and rendering of a scripted reply."""

import itertools
from collections.abc import Iterator
from typing import Any, Literal

import msgspec

from mao_mock.model import chat, chat_api
from mao_mock.model.script import ScriptedReply, sign_reasoning, split_deltas, split_in_half
from mao_mock.model.sse import EventStream, encode_typed_event, wrap_chunks

PATH = "/responses"
OVERFLOW_MESSAGE = "Your input exceeds the context window of this model."
_INCOMPLETE_REASONS = {"length": "max_output_tokens", "content_filter": "content_filter"}
_EMPTY_FIELDS: dict[str, Any] = {
    "content": [],
    "summary": [],
    "arguments": "",
    "encrypted_content": None,
}

render_error = chat_api.render_error


class _Part(msgspec.Struct):
    type: Literal["input_text", "input_image", "output_text", "summary_text", "refusal"]
    text: str = ""


class _Item(msgspec.Struct):
    type: Literal["message", "reasoning", "function_call", "function_call_output"] = "message"
    role: Literal["system", "developer", "user", "assistant"] = "assistant"
    content: str | list[_Part] | None = None
    summary: list[_Part] = []
    encrypted_content: str | None = None
    call_id: str = ""
    name: str = ""
    arguments: str = ""
    output: str | list[_Part] = ""


class _Request(msgspec.Struct):
    model: str
    input: str | list[_Item]
    instructions: str | None = None
    stream: bool = False


def parse_request(body: bytes) -> chat.ChatRequest:
    request = msgspec.json.decode(body, type=_Request)
    items = request.input
    items = [_Item(role="user", content=items)] if isinstance(items, str) else items
    messages = [chat.Message("system", request.instructions)] if request.instructions else []
    for index, item in enumerate(items):
        if item.type == "function_call_output":
            messages.append(chat.Message("tool", _join_text(item.output), None, item.call_id))
        elif item.role != "assistant":
            text, parts = _join_text(item.content), item.content
            has_image = isinstance(parts, list) and any(p.type == "input_image" for p in parts)
            messages.append(chat.Message(item.role, [{"text": text}] if has_image else text))
        else:
            if not messages or messages[-1].role != "assistant":
                messages.append(chat.Message("assistant", ""))
            _merge_output_item(messages[-1], item, f"input[{index}]")
    return chat.ChatRequest(request.model, messages, request.stream)


def _join_text(content: str | list[_Part] | None) -> str:
    return content if isinstance(content, str) else "".join(part.text for part in content or ())


def _merge_output_item(message: chat.Message, item: _Item, json_path: str) -> None:
    if item.type == "reasoning":
        message.reasoning_content = _join_text(item.summary)
        if item.encrypted_content != sign_reasoning("responses", message.reasoning_content):
            raise ValueError(f"The encrypted content of {json_path} could not be verified.")
    elif item.type == "function_call":
        call = chat.ToolCall(item.call_id, chat.FunctionCall(item.name, item.arguments))
        message.tool_calls = [*(message.tool_calls or ()), call]
    else:
        message.content = message.text + _join_text(item.content)


def render_error_event(reply: ScriptedReply, status: int) -> bytes:
    code = {400: "invalid_prompt", 429: "rate_limit_exceeded"}.get(status, "server_error")
    return encode_typed_event(reply, "error", code=code, message=reply.error, sequence_number=0)


def render_response(reply: ScriptedReply, request: chat.ChatRequest) -> dict[str, Any]:
    usage = reply.count_usage(request.estimate_tokens())
    incomplete_reason = _INCOMPLETE_REASONS.get(reply.get_finish_reason())
    return {
        "id": "resp_scripted",
        "object": "response",
        "created_at": 0,
        "model": request.model,
        "status": "incomplete" if incomplete_reason else "completed",
        "incomplete_details": incomplete_reason and {"reason": incomplete_reason},
        "output": [item for item, _ in _iter_items(reply, request)],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": {
            "input_tokens": usage.input_tokens,
            "input_tokens_details": {"cached_tokens": reply.cached_tokens, "cache_write_tokens": 0},
            "output_tokens": usage.output_tokens,
            "output_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
            "total_tokens": sum(usage),
        },
    }


def render_stream(reply: ScriptedReply, request: chat.ChatRequest) -> EventStream:
    sequence_numbers = itertools.count()

    def encode(name: str, /, **fields: Any) -> bytes:
        fields["sequence_number"] = next(sequence_numbers)
        return encode_typed_event(reply, f"response.{name}", **fields)

    response = render_response(reply, request)
    initial: dict[str, Any] = response | {"status": "in_progress", "output": [], "usage": None}
    prefix, chunks = encode("created", response=initial | {"incomplete_details": None}), []
    for index, (item, deltas) in enumerate(_iter_items(reply, request)):
        empty_item = {name: _EMPTY_FIELDS.get(name, value) for name, value in item.items()}
        start = encode("output_item.added", output_index=index, item=empty_item)
        keys: dict[str, Any] = {"item_id": item["id"], "output_index": index}
        if item["type"] == "function_call":
            name, final_fields, part = (
                "function_call_arguments",
                {"arguments": item["arguments"]},
                None,
            )
        else:
            is_summary = item["type"] == "reasoning"
            [part] = item["summary" if is_summary else "content"]
            part_name = "reasoning_summary_part" if is_summary else "content_part"
            name = "reasoning_summary_text" if is_summary else part["type"]
            text_field = "refusal" if name == "refusal" else "text"
            keys["summary_index" if is_summary else "content_index"] = 0
            start += encode(f"{part_name}.added", **keys, part=part | {text_field: ""})
            final_fields = {text_field: part[text_field]}
        logprobs: dict[str, Any] = {"logprobs": []} if name == "output_text" else {}
        events = [encode(f"{name}.delta", **keys, delta=delta, **logprobs) for delta in deltas]
        end = encode(f"{name}.done", **keys, **final_fields, **logprobs)
        if part:
            end += encode(f"{part_name}.done", **keys, part=part)
        end += encode("output_item.done", output_index=index, item=item)
        chunks += wrap_chunks(start, events, end)
    return EventStream(prefix, chunks, encode(response["status"], response=response))


def _iter_items(
    reply: ScriptedReply, request: chat.ChatRequest
) -> Iterator[tuple[dict[str, Any], list[str]]]:
    """Yield each output item with its deltas."""
    number = len(request.messages)
    if texts := split_deltas(reply.reasoning):
        summary = {"type": "summary_text", "text": "".join(texts)}
        item: dict[str, Any] = {"type": "reasoning", "id": f"rs_{number}", "summary": [summary]}
        yield item | {"encrypted_content": sign_reasoning("responses", summary["text"])}, texts
    item = {"type": "message", "id": f"msg_{number}", "role": "assistant", "status": "completed"}
    if reply.refusal:
        yield item | {"content": [{"type": "refusal", "refusal": reply.refusal}]}, [reply.refusal]
    elif texts := reply.build_deltas():
        part = {"type": "output_text", "text": "".join(texts), "annotations": []}
        yield item | {"content": [part]}, texts
    for index, call in enumerate(reply.calls):
        ids = {"id": f"fc_{number}_{index}", "call_id": f"call_{number}_{index}"}
        item = {"type": "function_call", **ids, "name": call.name, "arguments": call.argument_json}
        yield item, ["", *split_in_half(call.argument_json)]
