import json
from dataclasses import replace
from itertools import pairwise

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_mock.model import chat as mock_chat
from mao_protocol import events
from mao_protocol.objects import INTERRUPTED_METADATA, FunctionCall, Message, Session, ToolCall
from mao_protocol.wire import encode_json
from mao_server.agent import prompt
from mao_server.agent.context import ModelContext
from mao_server.agent.runtime import TurnInput
from mao_server.errors import TurnError
from mao_server.providers.base import ModelEndpoint, ModelRequest
from mao_server.providers.factory import create_provider
from tests.support.model import build_tool_call, embed_replies, generate_marker, run_scripted_model

WINDOW_TOKENS = 4000
SHORT_REPLY = {"text": "fine"}


@pytest.fixture(scope="module")
def small_model():
    with run_scripted_model("--context-window", str(WINDOW_TOKENS)) as model:
        model.add_rule("The conversation:", {"text": "THE SUMMARY"})
        yield model


@pytest.fixture
def small_conversation(local_conversation, small_model):
    local_conversation.endpoint = replace(
        local_conversation.endpoint, base_url=small_model.url, context_window=WINDOW_TOKENS
    )
    return local_conversation


def add_rounds(conversation, marker, round_count):
    for number in range(round_count):
        conversation.store_messages(
            Message("USER", f"{marker}/{number}/"), Message("ASSISTANT", "word " * 200)
        )


def render_roles_and_texts(history):
    return [
        (m.role, m.text) for m in prompt.render_history(history, WINDOW_TOKENS, has_vision=False)
    ]


def test_interrupted_answer_is_sent_only_if_user_replied():
    question, partial = (
        Message("USER", "q"),
        Message("ASSISTANT", "half", metadata=INTERRUPTED_METADATA),
    )
    assert render_roles_and_texts([question, partial]) == [("user", "q")]
    retried = [question, partial, Message("ASSISTANT", "whole"), question]
    assert render_roles_and_texts(retried) == [("user", "q"), ("assistant", "whole"), ("user", "q")]
    assert render_roles_and_texts([question, partial, question])[1] == ("assistant", "half")


def test_roles_alternate_after_failed_round():
    roles = [
        role for role, _ in render_roles_and_texts([Message("USER", "a"), Message("USER", "b")])
    ]
    assert roles == ["user", "assistant", "user"]


def test_every_image_of_a_tool_result_is_sent():
    calls = encode_json([ToolCall("one", FunctionCall("screenshot", "{}"))]).decode()
    urls = ["data:image/png;base64,AAAA", "data:image/png;base64,BBBB"]
    result = Message("TOOL", json.dumps({"data_uri": urls[0]}), images=urls[1:], tool_call_id="one")
    history = [Message("ASSISTANT", tool_calls=calls), result]
    assert prompt.render_history(history, WINDOW_TOKENS, has_vision=True)[-1].image_urls == urls


async def test_summary_from_a_larger_window_is_shortened(small_conversation):
    small_conversation.summary = "word " * WINDOW_TOKENS
    assert await small_conversation.send_message(embed_replies("go on", SHORT_REPLY)) == "fine"


IDS = st.sampled_from(["", "a", "b", "call00001"])
TEXTS = st.sampled_from(["", " ", "text", "{}", '{"a":'])
CALLS = st.lists(st.builds(ToolCall, IDS, st.builds(FunctionCall, TEXTS, TEXTS)), max_size=3)
MESSAGES = st.builds(
    Message,
    st.sampled_from(["USER", "ASSISTANT", "TOOL"]),
    TEXTS,
    tool_calls=CALLS.map(lambda calls: encode_json(calls).decode()),
    tool_call_id=IDS,
    metadata=st.sampled_from([None, INTERRUPTED_METADATA]),
)


@settings(derandomize=True, deadline=None)
@given(st.lists(MESSAGES, max_size=8))
def test_arbitrary_history_renders_valid_request(history):
    request = ModelRequest("", prompt.render_history(history, WINDOW_TOKENS, has_vision=True))
    provider = create_provider(None, ModelEndpoint("", "scripted", WINDOW_TOKENS, True, None))
    _, *messages = provider.build_body(request)["messages"]
    mock_chat.check_history(
        msgspec.convert(messages, list[mock_chat.Message]), needs_reasoning=False
    )
    roles = [message["role"] for message in messages]
    assert roles[0] == "user"
    assert all(role == "tool" or role != next_role for role, next_role in pairwise(roles))


@settings(derandomize=True, deadline=None)
@given(st.lists(MESSAGES, max_size=6), st.lists(MESSAGES, max_size=3))
def test_incremental_rendering_equals_full_rendering(history, new_messages):
    rendered = prompt.RenderedHistory(WINDOW_TOKENS, has_vision=True)
    rendered.render_messages(history)
    extended = [*history, Message("ASSISTANT", "next"), *new_messages]
    assert not rendered.can_extend(extended, WINDOW_TOKENS - 1)
    assert not history or not rendered.can_extend([Message("USER", "other")], WINDOW_TOKENS)
    if rendered.can_extend(extended, WINDOW_TOKENS):
        expected = prompt.render_history(extended, WINDOW_TOKENS, has_vision=True)
        expected_tokens = prompt.estimate_message_tokens(expected)
        assert rendered.render_messages(extended) == (expected, expected_tokens)


async def test_promotion_only_adds_subagent_tool_to_request(local_conversation, model):
    marker = generate_marker()
    session_fields = {
        "execution_mode": "LOCAL",
        "workspace": "/ws",
        "inherited_summary": "INHERITED",
    }
    local_conversation.session = Session(
        id=2, session_type="SIDE_TASK", parent_session_id=1, **session_fields
    )
    await local_conversation.send_message(
        embed_replies(marker, {"calls": [build_tool_call("task_create", items=[{"content": "a"}])]})
    )
    copied_history = list(local_conversation.history)
    await local_conversation.send_message("next")
    local_conversation.session, local_conversation.history = Session(id=3, **session_fields), []
    local_conversation.store_messages(*copied_history)
    await local_conversation.send_message("next")
    *_, before, after = model.get_requests(marker)
    assert after["tools"].pop()["function"]["name"] == "spawn_subagent"
    assert after == before
    assert "INHERITED" in after["messages"][0]["content"]


async def test_reported_token_count_triggers_persistent_compaction(small_conversation, small_model):
    add_rounds(small_conversation, marker := generate_marker(), 3)
    await small_conversation.send_message(
        embed_replies("first", SHORT_REPLY | {"promptTokens": WINDOW_TOKENS - 200})
    )
    assert small_conversation.summary is None
    await small_conversation.send_message(embed_replies("second", SHORT_REPLY))
    assert (
        len(small_conversation.get_events(events.CompactionStart))
        == len(small_conversation.get_events(events.CompactionEnd))
        == 1
    )
    assert [event.delta for event in small_conversation.get_events(events.ContentDelta)] == ["fine"]
    await small_conversation.send_message(
        embed_replies(last_marker := generate_marker(), SHORT_REPLY)
    )
    assert not small_conversation.get_events(events.CompactionStart)
    messages = small_model.get_requests(last_marker)[-1]["messages"]
    assert messages[0]["content"].endswith("THE SUMMARY")
    assert f"{marker}/0/" not in json.dumps(messages)
    assert messages[-3]["content"].startswith("second")


@pytest.mark.parametrize("window_tokens", [WINDOW_TOKENS, 256_000], ids=["known", "overstated"])
async def test_oversized_history_is_summarized_completely_in_batches(
    small_conversation, small_model, window_tokens
):
    small_conversation.endpoint = replace(small_conversation.endpoint, context_window=window_tokens)
    add_rounds(small_conversation, marker := generate_marker(), 150)
    assert await small_conversation.send_message(embed_replies("go on", SHORT_REPLY)) == "fine"
    requests = [
        msgspec.convert(body, mock_chat.ChatRequest) for body in small_model.get_requests(marker)
    ]
    accepted = [request for request in requests if request.estimate_tokens() <= WINDOW_TOKENS]
    sent_text = "".join(message.text for request in accepted for message in request.messages)
    assert [sent_text.count(f"{marker}/{number}/") for number in range(150)] == [1] * 150
    assert len(requests) - len(accepted) <= (0 if window_tokens == WINDOW_TOKENS else 12)
    assert len(small_conversation.history) == 302


async def test_long_turn_is_compacted_within_round(small_conversation, small_model):
    async def read_large_file(tool_name, arguments):
        return json.dumps({"content": "line\n" * 50_000})

    small_conversation.handle_local_tool = read_large_file
    step = {"calls": [build_tool_call("read_file", path="big")]}
    await small_conversation.send_message(
        embed_replies(marker := generate_marker(), step, step, step)
    )
    system, first_message, *rest = small_model.get_requests(marker)[-1]["messages"]
    assert f"current request:\n{marker}" in system["content"]
    assert (first_message["role"], rest[-1]["role"]) == ("user", "tool")
    assert "characters left out" in rest[-1]["content"]


async def test_current_request_survives_repeated_compaction(small_conversation):
    history = small_conversation.store_messages(Message("USER", "THE REQUEST"))
    turn = TurnInput(small_conversation.session, "", None, None, history)
    context = ModelContext(
        create_provider(small_conversation.http, small_conversation.endpoint),
        turn,
        small_conversation,
        frozendict(),
    )
    for _ in range(2):
        context.history += small_conversation.store_messages(
            *[Message("ASSISTANT", "word " * 1000)] * 2
        )
        await context.compact_history(WINDOW_TOKENS)
        assert len(context.history) == 1
        assert (
            small_conversation.summary == "THE SUMMARY\n\nThe user's current request:\nTHE REQUEST"
        )


async def test_oversized_message_fails_turn_and_session_stays_usable(small_conversation):
    with pytest.raises(TurnError, match="does not fit"):
        await small_conversation.send_message("word " * 20_000)
    assert await small_conversation.send_message(embed_replies("shorter", SHORT_REPLY)) == "fine"
