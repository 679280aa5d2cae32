"""The Chat Completions adapter, against the ways in which real servers differ."""

import json

import pytest
from aiohttp import web
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_protocol import events
from mao_protocol.objects import Message
from mao_server.errors import TurnError
from mao_server.providers import adapter
from mao_server.providers.base import ModelUsage
from mao_server.providers.openai_chat_stream import ChatStreamParser
from tests.support.model import embed_replies, generate_marker

COMPLETIONS_PATH = "/v1/chat/completions"
TOOL_ROUND = (
    Message("USER", "q"),
    Message("ASSISTANT", tool_calls='[{"id":"call_1","function":{"name":"task_list"}}]'),
    Message("TOOL", "RESULT", tool_call_id="call_1"),
    Message("ASSISTANT", "a", thinking_content="hm"),
)


def build_chunk(finish_reason=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish_reason}]}


def list_notice_reasons(conversation):
    return [notice.reason for notice in conversation.get_events(events.ModelNotice)]


def add_long_rounds(conversation, count):
    for _ in range(count):
        conversation.store_messages(Message("USER", "q"), Message("ASSISTANT", "word " * 400))


async def test_error_finish_reason_fails_turn(conversation):
    with pytest.raises(TurnError, match="finish_reason is error"):
        await conversation.send_message(embed_replies("hi", {"text": "a", "finishReason": "error"}))


async def test_keepalive_data_and_content_parts_are_read(conversation, stub):
    thinking_part = {"type": "thinking", "thinking": [{"type": "text", "text": "hm"}]}
    stub.events = [
        ": keepalive",
        build_chunk(content=[thinking_part, {"type": "text", "text": "Bon"}]),
        build_chunk("stop", content="jour"),
    ]
    assert await conversation.send_message("hi") == "Bonjour"
    assert conversation.history[-1].thinking_content == "hm"


@settings(derandomize=True, deadline=None)
@given(
    st.sampled_from(
        [
            ("\n<think>a < b </th</think>\n\nUse <think>.", "a < b </th", "Use <think>."),
            ("Write <think>x</think>", "", "Write <think>x</think>"),
            ("<think>unfinished </thi", "unfinished </thi", ""),
            (" <thi", "", " <thi"),
            ("<thinker>", "", "<thinker>"),
        ]
    ),
    st.integers(1, 40),
)
def test_think_tag_is_reasoning_only_at_start(case, delta_size):
    content, *expected = case
    emitted = []
    parser = ChatStreamParser(emitted.append)
    for start in range(0, len(content), delta_size):
        chunk = build_chunk(content=content[start : start + delta_size])
        parser.feed_bytes(f"data: {json.dumps(chunk)}\n\n".encode())
    parser.feed_bytes(b"data: [DONE]\n\n")
    assert expected == [
        "".join(event.delta for event in emitted if isinstance(event, event_type))
        for event_type in (events.ThinkingDelta, events.ContentDelta)
    ]


async def test_deepseek_gets_reasoning_content_on_every_assistant_message(conversation, stub):
    def lacks_reasoning(body):
        answers = [message for message in body["messages"] if message["role"] == "assistant"]
        return not all(message.get("reasoning_content") for message in answers)

    error = "The `reasoning_content` in the thinking mode must be passed back to the API."
    stub.reject_if(lacks_reasoning, error)
    conversation.store_messages(TOOL_ROUND[0], TOOL_ROUND[3])
    await conversation.send_message("first")
    assert [body["messages"][2]["reasoning_content"] for body in stub.bodies] == ["hm"]
    assert await conversation.send_message("after an answer without reasoning") == "ok"


async def test_openrouter_reasoning_fragments_return_as_one_block(conversation, model):
    reply = {"reasoning": "one two", "quirks": ["reasoning_details"], "text": "ok"}
    await conversation.send_message(embed_replies("hi", reply))
    await conversation.send_message(marker := generate_marker())
    [block] = model.get_requests(marker)[0]["messages"][2]["reasoning_details"]
    assert (block["text"], block["signature"][:14]) == ("one two", "signed-by-chat")


@pytest.mark.parametrize("is_event", [False, True])
async def test_openrouter_upstream_cause_is_shown(conversation, stub, is_event):
    metadata = {"raw": json.dumps({"error": {"message": "Region not supported"}})}
    body = {"error": {"message": "Provider returned error", "code": 403, "metadata": metadata}}
    stub.events = [body]
    if not is_event:
        stub.routes[COMPLETIONS_PATH] = lambda _: web.json_response(body, status=403)
    with pytest.raises(TurnError, match=r"Provider returned error: Region not supported\.$"):
        await conversation.send_message("hi")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "registry.ollama.ai/library/gemma:2b does not support tools"),
        (400, '"auto" tool choice requires --enable-auto-tool-choice to be set'),
        (404, "No endpoints found that support tool use."),
        (500, "tools param requires --jinja flag"),
    ],
)
async def test_model_without_tools_chats_with_notice(conversation, stub, status, error):
    stub.reject_if(lambda body: "tools" in body, error, status)
    conversation.store_messages(*TOOL_ROUND)
    assert await conversation.send_message("hi") == "ok"
    assert list_notice_reasons(conversation) == ["no_tools"]
    _, *messages = stub.bodies[-1]["messages"]
    assert [message["role"] for message in messages] == ["user", "assistant"] * 2 + ["user"]
    assert "RESULT" in messages[2]["content"]


@pytest.mark.parametrize("effort", [None, "high"])
async def test_reasoning_effort_is_disabled_to_keep_tools(conversation, stub, effort):
    error = (
        "Function tools with reasoning_effort are not supported for gpt-6 in /v1/chat/completions."
        " To use function tools, use /v1/responses or set reasoning_effort to 'none'."
    )
    stub.reject_if(lambda body: body.get("reasoning_effort") != "none", error)
    conversation.configure(reasoning_effort=effort)
    assert await conversation.send_message("hi") == "ok"
    assert [body.get("reasoning_effort") for body in stub.bodies] == [effort, "none"]
    assert stub.bodies[1]["tools"] == stub.bodies[0]["tools"]
    assert list_notice_reasons(conversation) == ["no_reasoning"]


async def test_mistral_gets_call_ids_of_nine_characters(conversation, stub):
    error = "Tool call id was call_1 but must be a-z, A-Z, 0-9, with a length of 9."
    stub.reject_if(lambda body: "call_1" in json.dumps(body), error)
    conversation.store_messages(*TOOL_ROUND)
    assert await conversation.send_message("hi") == "ok"
    call_message, result_message = stub.bodies[-1]["messages"][2:4]
    call_id = result_message["tool_call_id"]
    assert (call_message["tool_calls"][0]["id"], len(call_id), call_id.isalnum()) == (
        call_id,
        9,
        True,
    )


async def test_azure_deployment_url_and_key_header(conversation, stub):
    conversation.configure(base_url=f"{stub.url}/openai/deployments/D?api-version=V", api_key="k")
    assert await conversation.send_message("hi") == "ok"
    [request] = stub.requests
    assert request.path_qs == "/openai/deployments/D/chat/completions?api-version=V"
    assert (request.headers["api-key"], "Authorization" in request.headers) == ("k", False)


def imitate_llama_cpp(stub):
    properties = {"default_generation_settings": {"n_ctx": 4096}}
    stub.routes["/props"] = lambda _: web.json_response(properties)


def imitate_ollama(stub):
    models = [{"name": "other:latest", "context_length": 131_072}]

    def load_model(body):
        models.append({"name": f"{body['model']}:latest", "context_length": 4096})
        return web.json_response({"done_reason": "load"})

    stub.routes["/api/generate"] = load_model
    stub.routes["/api/ps"] = lambda _: web.json_response({"models": models})


@pytest.mark.parametrize("imitate_server", [imitate_llama_cpp, imitate_ollama])
async def test_window_is_learned_from_local_server(conversation, stub, imitate_server):
    imitate_server(stub)
    conversation.configure(context_window=None)
    add_long_rounds(conversation, 12)
    assert await conversation.send_message("hi") == "ok"
    assert conversation.summary == "ok"
    assert {event.limit for event in conversation.get_events(events.ContextWindow)} == {4096}
    with pytest.raises(TurnError, match="does not fit"):
        await conversation.send_message("word " * 4000)
    assert max(len(json.dumps(body)) for body in stub.bodies) < 4 * 4096


async def test_other_server_is_asked_for_window_once(conversation, stub):
    conversation.configure(context_window=None)
    for _ in range(2):
        assert await conversation.send_message("hi") == "ok"
    assert [request.method for request in stub.requests] == ["GET", "GET", "POST", "POST"]


async def test_request_over_quota_per_minute_is_compacted(conversation, stub):
    error = "Request too large for gpt-4o on tokens per min (TPM): Limit 5000, Requested 6500."
    stub.reject_if(lambda body: len(json.dumps(body)) > 20_000, error, 429)
    add_long_rounds(conversation, 12)
    assert await conversation.send_message("hi") == "ok"
    assert conversation.summary == "ok"
    assert not conversation.get_events(events.LlmRetry)


async def test_retry_after_ms_takes_precedence(conversation, stub):
    responses = [web.Response(status=429, headers={"retry-after-ms": "12", "retry-after": "1"})]
    stub.routes[COMPLETIONS_PATH] = lambda _: responses.pop() if responses else None
    assert await conversation.send_message("hi") == "ok"
    assert [retry.delay_seconds for retry in conversation.get_events(events.LlmRetry)] == [0.012]


@pytest.mark.parametrize("status", [400, 413])
@pytest.mark.parametrize("window_tokens", [8000, 256_000], ids=["known", "overstated"])
@pytest.mark.parametrize(
    ("text", "images"),
    [
        ("word " * 30_000, None),
        ("word " * 6000, None),
        ("look", [f"data:image/png;base64,{'A' * 40_000}"]),
    ],
    ids=["huge", "marginal", "image"],
)
async def test_oversized_message_leaves_earlier_rounds_verbatim(
    conversation, stub, status, window_tokens, text, images
):
    stub.reject_if(lambda body: len(json.dumps(body)) > 32_000, "prompt is too long", status)
    conversation.configure(context_window=window_tokens)
    add_long_rounds(conversation, 4)
    with pytest.raises(TurnError, match="does not fit"):
        await conversation.send_message(text, images)
    for _ in range(2):
        assert await conversation.send_message("short") == "ok"
        assert json.dumps(stub.bodies[-1]).count("word " * 400 + '"') == 4
    assert conversation.summary is None


async def test_large_message_that_fits_after_compaction_is_answered(conversation, stub):
    stub.reject_if(lambda body: len(json.dumps(body)) > 32_000, "prompt is too long")
    add_long_rounds(conversation, 10)
    assert await conversation.send_message(text := "long " * 3000) == "ok"
    assert (conversation.summary, stub.bodies[-1]["messages"][-1]["content"]) == ("ok", text)


async def test_refused_image_does_not_displace_other_images(conversation, stub):
    stub.reject_if(lambda body: "BAD" in json.dumps(body), "Could not process image")
    sent_images, notices = [], []
    for name in "GOOD1", "BAD", "GOOD2":
        await conversation.send_message("look", [f"data:image/png;base64,{name}"])
        sent_images.append([n for n in ("GOOD1", "GOOD2") if n in json.dumps(stub.bodies[-1])])
        notices.append(list_notice_reasons(conversation))
    assert sent_images == [["GOOD1"], ["GOOD1"], ["GOOD1", "GOOD2"]]
    assert notices == [[], ["image_omitted"], []]


async def test_reasoning_counted_only_in_total_tokens_is_output(conversation, stub):
    stub.events += [{"usage": {"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 512}}]
    await conversation.send_message("hi")
    assert conversation.usages == [ModelUsage(10, 502, reasoning_tokens=500)]


@pytest.mark.parametrize(("ttl_seconds", "expected_count"), [(600, 3), (0, 4)])
async def test_fallback_is_reused_until_it_expires(
    conversation, stub, monkeypatch, ttl_seconds, expected_count
):
    monkeypatch.setattr(adapter, "_FALLBACK_TTL_SECONDS", ttl_seconds)
    error = "Function tools with reasoning_effort are not supported"
    stub.reject_if(lambda body: body.get("reasoning_effort") != "none", error)
    for text in "first", "second":
        assert await conversation.send_message(text) == "ok"
        assert list_notice_reasons(conversation) == ["no_reasoning"]
    assert len(stub.bodies) == expected_count
    conversation.configure(model="other")
    await conversation.send_message("third")
    assert "reasoning_effort" not in stub.bodies[expected_count]


async def test_tools_are_offered_again_in_next_turn(conversation, stub):
    stub.reject_if(lambda body: "tools" in body, "scripted does not support tools")
    await conversation.send_message("first")
    stub.routes.clear()
    await conversation.send_message("second")
    assert ["tools" in body for body in stub.bodies] == [True, False, True]
