"""The Chat Completions API: rendering of a scripted reply, with the quirks of its servers."""

import json
from typing import Any

import msgspec

from mao_mock.model.chat import ChatRequest
from mao_mock.model.script import ScriptedReply, sign_reasoning, split_deltas, split_in_half
from mao_mock.model.sse import EventStream, encode_event

PATH = "/chat/completions"
OVERFLOW_MESSAGE = "This model's maximum context length is exceeded. Please shorten the messages."
MODEL_LIST = {
    "object": "list",
    "data": [{"id": "scripted", "object": "model", "created": 0, "owned_by": "mao-mock"}],
}
_CHUNK_PREFIX = (
    '{"id":"scripted","object":"chat.completion.chunk","created":0,"model":"scripted","choices":'
)


def parse_request(body: bytes) -> ChatRequest:
    return msgspec.json.decode(body, type=ChatRequest)


def render_error(status: int, message: str, code: str | None) -> dict[str, Any]:
    return {"error": {"message": message, "code": code}}


def render_error_event(reply: ScriptedReply, status: int) -> bytes:
    return encode_event(json.dumps({"error": {"message": reply.error, "code": status}}), reply)


def render_stream(reply: ScriptedReply, chat: ChatRequest) -> EventStream:
    deltas = [json.dumps(delta) for delta in _build_reasoning_deltas(reply)]
    deltas += [f'{{"content":{json.dumps(text)}}}' for text in reply.build_deltas()]
    deltas += [json.dumps({"refusal": text}) for text in split_deltas(reply.refusal)]
    deltas += [json.dumps({"tool_calls": [delta]}) for delta in _build_call_deltas(reply, chat)]

    prefix = [_render_chunk('{"role":"assistant","content":""}')]
    suffix = [_render_chunk("{}", json.dumps(reply.get_finish_reason()))]
    usage = f'{_CHUNK_PREFIX}[],"usage":{json.dumps(_build_usage(reply, chat))}}}'
    if "empty_choices" in reply.quirks:
        prefix.insert(0, _CHUNK_PREFIX + "[]}")
        suffix.append(usage)  # some providers send the usage twice
    if "no_usage" not in reply.quirks:
        suffix.append(usage)
    if "no_done" not in reply.quirks:
        suffix.append("[DONE]")
    return EventStream(
        b"".join(encode_event(payload, reply) for payload in prefix),
        [encode_event(_render_chunk(delta), reply) for delta in deltas],
        b"".join(encode_event(payload, reply) for payload in suffix),
    )


def render_response(reply: ScriptedReply, chat: ChatRequest) -> dict[str, Any]:
    message: dict[str, Any] = {"role": "assistant", "content": "".join(reply.build_deltas())}
    if reply.calls:
        message["tool_calls"] = _build_calls(reply, chat)
    if reply.refusal:
        message["refusal"] = reply.refusal
    return {
        "id": "scripted",
        "object": "chat.completion",
        "created": 0,
        "model": chat.model,
        "choices": [{"index": 0, "message": message, "finish_reason": reply.get_finish_reason()}],
        "usage": _build_usage(reply, chat),
    }


def _render_chunk(delta: str, finish_reason: str = "null") -> str:
    return f'{_CHUNK_PREFIX}[{{"index":0,"delta":{delta},"finish_reason":{finish_reason}}}]}}'


def _build_reasoning_deltas(reply: ScriptedReply) -> list[dict[str, Any]]:
    texts = split_deltas(reply.reasoning)
    if texts and "reasoning_details" in reply.quirks:
        block = {"type": "reasoning.text", "index": 0}
        deltas = [{"reasoning": t, "reasoning_details": [block | {"text": t}]} for t in texts]
        signature = sign_reasoning("chat", "".join(texts))
        return [*deltas, {"reasoning_details": [block | {"signature": signature}]}]
    field_name = "reasoning" if "reasoning_field" in reply.quirks else "reasoning_content"
    return [{field_name: text} for text in texts]


def _build_calls(reply: ScriptedReply, chat: ChatRequest) -> list[dict[str, Any]]:
    calls: list[dict[str, Any]] = []
    for position, call in enumerate(reply.calls):
        function = {"name": call.name, "arguments": call.argument_json}
        call_id = f"call_{len(chat.messages)}_{position}"
        calls.append({"id": call_id, "type": "function", "function": function})
    if calls and "signed_calls" in reply.quirks:
        calls[0]["extra_content"] = {"google": {"thought_signature": f"signed-{calls[0]['id']}"}}
    return calls


def _build_call_deltas(reply: ScriptedReply, chat: ChatRequest) -> list[dict[str, Any]]:
    """Return three deltas per tool call: its name, then each half of its arguments."""
    deltas = []
    for position, call in enumerate(_build_calls(reply, chat)):
        index = {"index": 0 if "zero_index" in reply.quirks else position}
        if "no_index" in reply.quirks:
            index = {}
        if "no_id" in reply.quirks:
            del call["id"]
        halves = split_in_half(call["function"]["arguments"])
        deltas.append(index | call | {"function": call["function"] | {"arguments": ""}})
        deltas += [index | {"function": {"arguments": half}} for half in halves]
    return deltas


def _build_usage(reply: ScriptedReply, chat: ChatRequest) -> dict[str, Any]:
    usage = reply.count_usage(chat.estimate_tokens())
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": sum(usage),
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reply.reasoning_tokens},
    }
