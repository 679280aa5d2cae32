"""Behavior that the three adapters share, and what is specific to the two native APIs."""

import asyncio
import itertools
import json

import pytest

from mao_protocol import events
from mao_protocol.objects import FunctionCall, Message, ToolCall
from mao_protocol.providers import PROVIDER_DEFAULTS
from mao_protocol.wire import encode_json
from mao_server.errors import TurnError
from mao_server.providers import sse
from mao_server.providers.base import ModelUsage
from tests.support.model import IMAGE_URL, build_tool_call, embed_replies, generate_marker

SIGNED_REPLY = {"reasoning": "private thought", "quirks": ["reasoning_details"]}
SIGNED_CALL = SIGNED_REPLY | {"text": "Looking.", "calls": [build_tool_call("task_list")] * 2}
SIGNED_ANSWER = SIGNED_REPLY | {"text": "ok"}
SIGNATURES = {
    "openai-compatible": "signed-by-chat",
    "openai": "signed-by-responses",
    "anthropic": "signed-by-messages",
}


def count_signatures(request):
    return {name: json.dumps(request).count(prefix) for name, prefix in SIGNATURES.items()}


def build_messages_events(*blocks):
    """Return an Anthropic stream in which each block is complete in its start event."""
    starts = [
        {"type": "content_block_start", "index": index, "content_block": block}
        for index, block in enumerate(blocks)
    ]
    return [*starts, {"type": "message_stop"}]


@pytest.mark.parametrize(("first", "second"), list(itertools.permutations(PROVIDER_DEFAULTS, 2)))
async def test_provider_change_keeps_history_and_separates_reasoning(
    conversation, model, first, second
):
    marker = generate_marker()
    for name in first, second, first:
        conversation.configure(provider=name)
        text = embed_replies(marker, SIGNED_CALL, SIGNED_ANSWER)
        assert await conversation.send_message(text, images=[IMAGE_URL]) == "ok"
    requests = model.get_requests(marker)
    no_signatures = dict.fromkeys(SIGNATURES, 0)
    assert [count_signatures(request) for request in requests] == [
        no_signatures | {name: count}
        for name, count in [
            (first, 0),
            (first, 1),
            (second, 0),
            (second, 1),
            (first, 2),
            (first, 3),
        ]
    ]
    last_request = json.dumps(requests[-1])
    assert last_request.count(IMAGE_URL.partition(",")[2]) == 3
    assert last_request.count("task_list") - json.dumps(requests[-2]).count("task_list") == 2


@pytest.mark.parametrize("change", ["model", "base_url"])
async def test_reasoning_is_not_sent_to_another_model_or_host(
    conversation, model, provider, change
):
    signed_call = SIGNED_CALL | {"quirks": ["reasoning_details", "signed_calls"]}
    await conversation.send_message(embed_replies("go", signed_call, SIGNED_ANSWER))
    values = {"model": "other", "base_url": model.url.replace("127.0.0.1", "localhost")}
    conversation.configure(**{change: values[change]})
    await conversation.send_message(marker := generate_marker())
    [request] = model.get_requests(marker)
    assert "signed-" not in json.dumps(request)


@pytest.mark.parametrize("name", ["anthropic", "openai"])
async def test_rejected_signature_is_omitted_and_new_ones_are_sent(conversation, model, name):
    conversation.configure(provider=name)
    await conversation.send_message(embed_replies("go", SIGNED_ANSWER))
    answer = conversation.history[-1]
    answer.metadata = answer.metadata.replace("private", "edited")
    await conversation.send_message(embed_replies(marker := generate_marker(), SIGNED_CALL))
    assert [count_signatures(request)[name] for request in model.get_requests(marker)] == [0, 1]


@pytest.mark.parametrize("metadata", ['{"providerState": 1}', '{"providerState": {}}', "[", "7"])
async def test_malformed_metadata_is_ignored(conversation, provider, metadata):
    conversation.store_messages(Message("USER", "q"), Message("ASSISTANT", "a", metadata=metadata))
    assert await conversation.send_message(embed_replies("go", {"text": "ok"})) == "ok"


async def test_cancelled_tool_call_keeps_its_signature(local_conversation, model, provider):
    async def wait_forever(tool_name, arguments):
        await asyncio.Event().wait()

    local_conversation.handle_local_tool = wait_forever
    reply = SIGNED_REPLY | {"calls": [build_tool_call("shell", command="ls")]}
    task = asyncio.create_task(local_conversation.send_message(embed_replies("go", reply)))
    await local_conversation.wait_for_event(events.ToolCallStart)
    task.cancel()
    await asyncio.wait([task])
    assert local_conversation.history[1].is_interrupted
    await local_conversation.send_message(marker := generate_marker())
    assert count_signatures(model.get_requests(marker)[0])[provider] == 1


async def test_consecutive_requests_share_byte_identical_prefix(
    conversation, provider, monkeypatch
):
    bodies, post_request = [], sse.post_request

    async def record_request(http, endpoint, path, headers, body, parser):
        bodies.append(body)
        await post_request(http, endpoint, path, headers, body, parser)

    monkeypatch.setattr(sse, "post_request", record_request)
    for images in None, [IMAGE_URL], None:
        await conversation.send_message(embed_replies("go", SIGNED_CALL, SIGNED_ANSWER), images)
    assert len(bodies) == 6
    for previous, body in itertools.pairwise(bodies):
        assert body.startswith(previous.removesuffix(b"]}") + b",")


@pytest.mark.parametrize("call_id", [f"chatcmpl-tool-{'0' * 32}", "functions.task_list:0"])
async def test_stored_call_id_is_made_valid(conversation, model, provider, call_id):
    calls = encode_json([ToolCall(call_id, FunctionCall("task_list", "{}"))]).decode()
    conversation.store_messages(
        Message("USER", "q"),
        Message("ASSISTANT", tool_calls=calls),
        Message("TOOL", "{}", tool_call_id=call_id),
    )
    await conversation.send_message(marker := generate_marker())
    is_valid = (len(call_id) <= 40) == (provider == "openai-compatible")
    [request] = model.get_requests(marker)
    assert json.dumps(request).count(call_id) == (2 if is_valid else 0)


@pytest.mark.parametrize(
    ("reply", "reason", "message"),
    [
        ({"text": ""}, "empty_answer", "an empty answer"),
        ({"text": "\n\n"}, "empty_answer", "an empty answer"),
        ({"reasoning": "hm"}, "empty_answer", "reasoning but no answer"),
        ({"refusal": "I cannot help."}, "model_refused", "refused: I cannot help."),
        ({"errorAfter": 0, "error": "Overloaded"}, "model_error", "reported an error: Overloaded"),
    ],
)
async def test_response_without_answer_fails_turn(conversation, provider, reply, reason, message):
    with pytest.raises(TurnError, match=message) as exc_info:
        await conversation.send_message(embed_replies("hi", reply))
    assert exc_info.value.reason == reason


async def test_error_in_mid_stream_with_image_resets_stream(conversation, model, provider):
    reply = {"count": 4, "errorAfter": 2, "times": 1, "error": "The image backend failed"}
    text = embed_replies(marker := generate_marker(), reply)
    assert await conversation.send_message(text, [IMAGE_URL]) == "w0 w1 w2 w3 "
    first_request, second_request = model.get_requests(marker)
    assert first_request == second_request


async def test_hidden_reasoning_is_usage_but_not_context(conversation, provider):
    reply = {"count": 5, "promptTokens": 900, "cachedTokens": 600, "reasoningTokens": 30_000}
    await conversation.send_message(embed_replies("hi", reply))
    assert conversation.usages == [ModelUsage(900, 30_005, 600, 0, 30_000)]
    assert conversation.session.context_tokens == 905


async def test_cut_off_run_reports_usage(conversation, provider):
    reply = {"count": 5, "promptTokens": 900, "finishReason": "length"}
    with pytest.raises(TurnError, match="output limit"):
        await conversation.send_message(embed_replies("hi", reply))
    assert conversation.usages == [ModelUsage(900, 5)]
    assert conversation.events[-1] == events.MessageEnd(900, 5, 905)


async def test_cancelled_request_reports_estimated_usage(conversation, provider):
    reply = {"text": ["x" * 400, "y"], "gate": generate_marker(), "gateAfter": 1}
    task = asyncio.create_task(conversation.send_message(embed_replies("hi " * 400, reply)))
    await conversation.wait_for_event(events.ContentDelta)
    task.cancel()
    await asyncio.wait([task])
    [usage] = conversation.usages
    assert (usage.is_estimated, usage.output_tokens) == (True, 100)
    assert usage.input_tokens > 300


@pytest.mark.parametrize(
    ("model_id", "effort", "expected"),
    [
        ("claude-opus-5", None, {}),
        ("claude-opus-5", "none", {"thinking": {"type": "disabled"}}),
        ("claude-sonnet-4-5", "medium", {"thinking": {"type": "enabled", "budget_tokens": 8192}}),
        (
            "claude-sonnet-4-6",
            "high",
            {
                "thinking": {"type": "adaptive", "display": "summarized"},
                "output_config": {"effort": "high"},
            },
        ),
    ],
)
async def test_anthropic_thinking_follows_effort(conversation, model, model_id, effort, expected):
    conversation.configure(provider="anthropic", model=model_id, reasoning_effort=effort)
    await conversation.send_message(marker := generate_marker())
    [request] = model.get_requests(marker)
    assert {k: v for k, v in request.items() if k in ("thinking", "output_config")} == expected
    assert (
        request["cache_control"] == request["system"][0]["cache_control"] == {"type": "ephemeral"}
    )


@pytest.mark.parametrize(
    ("name", "error", "field_name", "expected"),
    [
        ("anthropic", "max_tokens: 32000 > 8192, which is the maximum", "max_tokens", 8192),
        ("anthropic", "cache_control: Extra inputs are not permitted", "cache_control", None),
        (
            "anthropic",
            "a final `assistant` message must start with a thinking block",
            "thinking",
            None,
        ),
        (
            "anthropic",
            "adaptive thinking is not supported on this model",
            "thinking",
            {"type": "enabled", "budget_tokens": 2048},
        ),
        (
            "anthropic",
            "Invalid `signature`. Set `thinking.block_binding.prefix_mismatch_behavior`",
            "thinking",
            {
                "type": "adaptive",
                "display": "summarized",
                "block_binding": {"prefix_mismatch_behavior": "drop_block"},
            },
        ),
        (
            "openai",
            "must be verified to generate reasoning summaries",
            "reasoning",
            {"effort": "low"},
        ),
        ("openai", "Encrypted content is not supported with this model", "include", None),
    ],
)
async def test_rejected_parameter_is_adjusted(
    conversation, model, name, error, field_name, expected
):
    conversation.configure(provider=name, reasoning_effort="low")
    reply = {"status": 400, "error": error, "times": 1}
    await conversation.send_message(embed_replies(marker := generate_marker(), reply))
    rejected, accepted = model.get_requests(marker)
    assert rejected[field_name] != accepted.get(field_name) == expected


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/messages"])
async def test_anthropic_blocks_return_in_their_order(conversation, stub, suffix):
    blocks = [
        {"type": "redacted_thinking", "data": "opaque"},
        {"type": "text", "text": "First."},
        {"type": "thinking", "thinking": "", "signature": "s"},
        {"type": "text", "text": " Second."},
    ]
    stub.events = build_messages_events(*blocks)
    conversation.configure(provider="anthropic", base_url=stub.url + suffix, api_key="k")
    assert await conversation.send_message("a") == "First. Second."
    await conversation.send_message("b")
    assert stub.bodies[1]["messages"][1]["content"] == blocks
    assert (stub.requests[0].path, stub.requests[0].headers["x-api-key"]) == ("/v1/messages", "k")


async def test_responses_request_is_stateless_and_returns_phase(conversation, stub):
    item = {"type": "message", "id": "msg_1", "phase": "final_answer"}
    stub.events = [
        {"type": "response.output_text.delta", "delta": "ok"},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed"},
    ]
    conversation.configure(provider="openai")
    await conversation.send_message("a")
    await conversation.send_message("b")
    body = stub.bodies[1]
    assert (body["store"], body["include"]) == (False, ["reasoning.encrypted_content"])
    expected = {"type": "message", "role": "assistant", "content": "ok", "phase": "final_answer"}
    assert body["input"][1] == expected


@pytest.mark.parametrize(
    ("alternative", "expected"),
    [("between_tools", ("between_tools", None)), ("adaptive", ("adaptive", {"effort": "low"}))],
)
async def test_anthropic_thinking_is_minimal_if_it_cannot_be_disabled(
    conversation, model, alternative, expected
):
    conversation.configure(provider="anthropic", reasoning_effort="none")
    error = f"thinking.type.disabled is not supported. Use thinking.type.{alternative}"
    reply = {"status": 400, "error": error, "times": 1}
    await conversation.send_message(embed_replies(marker := generate_marker(), reply))
    _, request = model.get_requests(marker)
    assert (request["thinking"]["type"], request.get("output_config")) == expected
