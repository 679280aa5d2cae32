import asyncio
import json
import os
import socket
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_protocol import events
from mao_protocol.wire import sanitize_text
from mao_server.errors import TurnError
from mao_server.providers import errors, sse
from mao_server.providers.anthropic_stream import MessagesStreamParser
from mao_server.providers.base import ModelEndpoint
from mao_server.providers.errors import InvalidStreamError
from mao_server.providers.openai_chat_stream import ChatStreamParser
from mao_server.providers.openai_responses import ResponsesStreamParser
from tests.support.model import (
    build_counted_text,
    build_tool_call,
    embed_replies,
    generate_marker,
    run_scripted_model,
)

TEXT = "你好 😀 line\u2028separator\r\ndata: [DONE]"


async def test_turn_emits_events_in_protocol_order(conversation, provider):
    await conversation.send_message(
        embed_replies("hi", {"reasoning": "hm", "text": "Hello there", "promptTokens": 70})
    )
    event_types = list(dict.fromkeys(type(event).__name__ for event in conversation.events))
    assert event_types == [
        "ContextWindow",
        "ThinkingStart",
        "ThinkingDelta",
        "ThinkingEnd",
        "ContentDelta",
        *([] if provider == "openai-compatible" else ["ProviderState"]),
        "MessageEnd",
    ]
    assert conversation.events[-1] == events.MessageEnd(70, 3, 73)
    assert (
        conversation.get_events(events.ContextWindow)[-1].actual
        == conversation.session.context_tokens
        == 73
    )
    assert (conversation.history[-1].thinking_content, conversation.history[-1].content) == (
        "hm",
        "Hello there",
    )


@pytest.mark.parametrize(
    "quirks",
    [
        ["empty_choices"],
        ["comments", "crlf", "bytewise"],
        ["no_done"],
        ["split_surrogates", "bytewise"],
        ["reasoning_field"],
    ],
    ids="+".join,
)
@pytest.mark.usefixtures("provider")
async def test_stream_quirks_preserve_text_and_usage(conversation, quirks):
    reply = {"text": TEXT, "reasoning": "hm", "quirks": quirks, "promptTokens": 50}
    assert await conversation.send_message(embed_replies("hi", reply)) == TEXT
    assert conversation.history[-1].thinking_content == "hm"
    assert conversation.events[-1].prompt_tokens == 50


async def test_context_is_estimated_without_usage(conversation):
    await conversation.send_message(embed_replies("hi", {"count": 400, "quirks": ["no_usage"]}))
    last_event = conversation.get_events(events.ContextWindow)[-1]
    assert last_event.actual == 0
    assert conversation.session.context_tokens == last_event.estimated > 400


@pytest.mark.usefixtures("provider")
async def test_nul_and_lone_surrogates_are_replaced(conversation):
    text = ["a\0b", "\ud83d", "\ude00", "\udc00c", "\ufffd", "\ud83d"]
    reply = {"text": text, "quirks": ["invalid_utf8"], "paceMs": 1}
    assert (
        await conversation.send_message(embed_replies("hi", reply))
        == "a\ufffdb😀\ufffdc\ufffd\ufffd"
    )


@pytest.mark.parametrize("quirks", [["no_index"], ["zero_index"], ["no_id"], ["no_id", "no_index"]])
async def test_tool_calls_are_separated_without_index_or_id(local_conversation, quirks):
    calls = [build_tool_call("read_file", path=name) for name in "aab"]
    step = {"calls": calls, "quirks": quirks}
    assert await local_conversation.send_message(embed_replies("read", step, step)) == "Done."
    assert [
        json.loads(arguments)["path"] for _, arguments in local_conversation.local_calls
    ] == list("aabaab")
    assert (
        len({start.tool_call_id for start in local_conversation.get_events(events.ToolCallStart)})
        == 6
    )


def test_name_repeated_in_every_delta_is_one_call():
    parser = ChatStreamParser([].append)
    for fragment in ('{"a":{"b":1}', ',"c":2', "}"):
        call_delta = {"index": 0, "id": "x", "function": {"name": "f", "arguments": fragment}}
        chunk = {"choices": [{"delta": {"tool_calls": [call_delta]}}]}
        parser.feed_bytes(f"data: {json.dumps(chunk)}\n\n".encode())
    assert [c.arguments for c in parser.finish_response("").tool_calls] == ['{"a":{"b":1},"c":2}']


@pytest.mark.usefixtures("provider")
async def test_rate_limit_retry_uses_retry_after(conversation):
    reply = {"text": "ok", "status": 429, "retryAfter": 0.01, "times": 2}
    assert await conversation.send_message(embed_replies(generate_marker(), reply)) == "ok"
    retries = [
        (r.attempt, r.delay_seconds, r.status_code)
        for r in conversation.get_events(events.LlmRetry)
    ]
    assert retries == [(1, 0.01, 429), (2, 0.01, 429)]


async def test_distant_retry_after_date_fails_immediately(conversation):
    retry_date = format_datetime(datetime.now(UTC) + timedelta(hours=1), usegmt=True)
    with pytest.raises(TurnError, match=r"Try again in 3\d\d\d s"):
        await conversation.send_message(
            embed_replies("hi", {"status": 429, "retryAfter": retry_date})
        )
    assert not conversation.get_events(events.LlmRetry)


@pytest.mark.parametrize(("status", "request_count"), [(400, 1), (404, 1), (307, 1), (503, 5)])
@pytest.mark.usefixtures("provider")
async def test_only_transient_statuses_are_retried(conversation, model, status, request_count):
    marker = generate_marker()
    with pytest.raises(TurnError, match=f"HTTP {status}"):
        await conversation.send_message(embed_replies(marker, {"status": status}))
    assert len(model.get_requests(marker)) == request_count


@pytest.mark.usefixtures("provider")
async def test_truncated_stream_is_retried_without_duplicate_text(conversation):
    assert await conversation.send_message(
        embed_replies(generate_marker(), {"count": 9, "cutAfter": 4, "times": 1})
    ) == build_counted_text(9)
    assert len(conversation.get_events(events.LlmStreamReset)) == 1


@pytest.mark.usefixtures("provider")
async def test_stream_truncated_in_arguments_runs_no_tool_and_keeps_text(local_conversation):
    reply = {"text": ["Let me"], "calls": [build_tool_call("shell", command="ls")], "cutAfter": 3}
    with pytest.raises(TurnError, match="closed before the response ended"):
        await local_conversation.send_message(embed_replies("go", reply))
    assert local_conversation.local_calls == []
    assert (
        local_conversation.history[-1].content,
        local_conversation.history[-1].is_interrupted,
    ) == (
        "Let me",
        True,
    )
    assert (
        await local_conversation.send_message(embed_replies("next", {"text": "valid"})) == "valid"
    )


@pytest.mark.usefixtures("provider")
async def test_output_limit_fails_turn_and_keeps_text(conversation):
    with pytest.raises(TurnError, match="output limit"):
        await conversation.send_message(
            embed_replies("hi", {"text": "half", "finishReason": "length"})
        )
    assert conversation.history[-1].content == "half"


async def test_read_timeout_fails_turn(conversation):
    async with sse.create_http_session(read_timeout=0.05) as conversation.http:
        with pytest.raises(TurnError, match=r"sent no data for 0\.05 s"):
            await conversation.send_message(
                embed_replies("hi", {"text": "a", "gate": generate_marker()})
            )


@pytest.mark.usefixtures("provider")
async def test_connection_error_reports_redacted_url(conversation):
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unused_socket.getsockname()[1]}"
        conversation.endpoint = replace(
            conversation.endpoint, base_url=f"http://me:secret@{address}/v1?k=secret"
        )
        with pytest.raises(TurnError, match=f"http://{address}/v1: connection refused") as exc_info:
            await conversation.send_message("hi")
    assert "secret" not in f"{exc_info.value} {conversation.events}"


@pytest.mark.parametrize("url", ["", "no-scheme/v1", "http://[", "ftp://127.0.0.1/v1"])
@pytest.mark.usefixtures("provider")
async def test_malformed_base_url_is_reported(conversation, url):
    conversation.endpoint = replace(conversation.endpoint, base_url=url)
    with pytest.raises(TurnError, match="malformed"):
        await conversation.send_message("hi")


@pytest.fixture(scope="module")
def keyed_model():
    with run_scripted_model("--api-key-env", "KEY", env=os.environ | {"KEY": "sk-right"}) as model:
        yield model


async def test_invalid_api_key_is_reported_and_redacted(conversation, keyed_model, provider):
    conversation.configure(base_url=keyed_model.url, api_key="sk-wrong")
    variable = "ANTHROPIC_API_KEY" if provider == "anthropic" else "OPENAI_API_KEY"
    with pytest.raises(TurnError, match=f"rejected the API key .* Set {variable}") as exc_info:
        await conversation.send_message("hi")
    assert "sk-" not in str(exc_info.value)
    conversation.configure(api_key="sk-right\n")  # as read from a file
    for fault in {}, {"errorAfter": 0}:
        reply = {"status": 400, "error": "sk-right may not"} | fault
        with pytest.raises(TurnError, match=r": \[key\] may not"):
            await conversation.send_message(embed_replies("hi", reply))


async def test_unknown_model_error_names_next_step(conversation, provider):
    conversation.configure(model="typo")
    with pytest.raises(
        TurnError, match=rf"model: typo. Check the model id, the provider .{provider}"
    ):
        await conversation.send_message(
            embed_replies("hi", {"status": 404, "error": "model: typo"})
        )


@pytest.mark.parametrize(
    ("content_type", "body", "message"),
    [
        ("text/html", "<html>", "not an event stream"),
        ("text/event-stream", "data: {broken\n\n", "malformed"),
        ("text/event-stream", 'data: {"error":{"message":"No credit","code":402}}\n\n', "credit"),
    ],
)
@pytest.mark.usefixtures("provider")
async def test_invalid_200_response_reports_cause(conversation, content_type, body, message):
    async def handle_request(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        response_head = (
            f"HTTP/1.1 200 OK\r\nContent-Type: {content_type}\r\nContent-Length: {len(body)}"
        )
        writer.write(f"{response_head}\r\nConnection: close\r\n\r\n{body}".encode())
        await reader.read()
        writer.close()

    async with await asyncio.start_server(handle_request, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        conversation.endpoint = replace(conversation.endpoint, base_url=url)
        with pytest.raises(TurnError, match=message):
            await conversation.send_message("hi")


@pytest.mark.parametrize(
    "text",
    [
        "This model's maximum context length is 8192 tokens.",
        "prompt is too long: 210000 tokens > 200000 maximum",
        "the request exceeds the available context size, try increasing it",
        "The input token count (9) exceeds the maximum number of tokens allowed (8).",
    ],
)
def test_context_overflow_messages_are_recognized(text):
    endpoint = ModelEndpoint("http://model", "m", 1, False, None)
    assert isinstance(
        errors.parse_error_response(endpoint, 400, text.encode()), errors.ContextOverflowError
    )


def test_oversized_line_is_rejected():
    parser = ChatStreamParser([].append)
    with pytest.raises(InvalidStreamError, match="longer than"):
        parser.feed_bytes(b"x" * (17 * 2**20))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text(st.sampled_from("a\n\0é你\ud83d\ude00"))), st.integers(1, 60))
def test_text_is_independent_of_chunk_boundaries(deltas, chunk_size):
    chunks = [json.dumps({"choices": [{"delta": {"content": delta}}]}) for delta in deltas]
    data = "".join(f"data: {chunk}\n\n" for chunk in [*chunks, "[DONE]"]).encode()
    emitted = []
    parser = ChatStreamParser(emitted.append)
    for start in range(0, len(data), chunk_size):
        parser.feed_bytes(data[start : start + chunk_size])
    expected = sanitize_text("".join(deltas).replace("\ud83d\ude00", "😀"))
    assert "".join(event.delta for event in emitted) == expected


FIELD_NAMES = """
    choices delta content tool_calls function name arguments index id usage error type item text
    content_block response reasoning_details thinking signature message
"""
EVENT_TYPES = """
    content_block_start content_block_delta message_delta tool_use thinking reasoning.text
    response.output_item.done response.completed function_call reasoning
"""
JSON_VALUES = st.recursive(
    st.none() | st.integers() | st.text(max_size=3) | st.sampled_from(EVENT_TYPES.split()),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(FIELD_NAMES.split()), inner)
    ),
    max_leaves=8,
)


@settings(derandomize=True, deadline=None)
@given(st.binary() | JSON_VALUES.map(lambda value: json.dumps(value).encode()))
def test_arbitrary_chunk_is_parsed_or_raises_invalid_stream_error(payload):
    for parser_type in ChatStreamParser, MessagesStreamParser, ResponsesStreamParser:
        parser = parser_type([].append)
        with suppress(InvalidStreamError):
            parser.feed_bytes(b"data: " + payload + b"\n")
            assert all(call.arguments for call in parser.finish_response("").tool_calls)
