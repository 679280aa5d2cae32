"""The official SDKs read the responses of the scripted model, with strict validation."""

import anthropic
import openai
import pytest

from tests.support.model import build_tool_call, embed_replies

REPLY = {"reasoning": "Let me see", "text": "Hello there", "calls": [build_tool_call("f", a=1)]}
PROMPT = embed_replies("hi", REPLY | {"promptTokens": 50, "cachedTokens": 20}, {"text": "Finished"})
MESSAGES = [{"role": "user", "content": PROMPT}]
CLIENT_OPTIONS = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}


@pytest.fixture(scope="module")
def anthropic_client(model):
    options = {"http_client": anthropic.DefaultHttpxClient(trust_env=False), **CLIENT_OPTIONS}
    with anthropic.Anthropic(base_url=model.url.removesuffix("/v1"), **options) as client:
        yield client


@pytest.fixture(scope="module")
def openai_client(model):
    options = {"http_client": openai.DefaultHttpxClient(trust_env=False), **CLIENT_OPTIONS}
    with openai.OpenAI(base_url=model.url, **options) as client:
        yield client


def test_both_sdks_list_models(anthropic_client, openai_client):
    for client in anthropic_client, openai_client:
        assert [model.id for model in client.models.list()] == ["scripted"]


def test_anthropic_sdk_completes_tool_round(anthropic_client):
    options = {"model": "scripted", "max_tokens": 100}
    with anthropic_client.messages.stream(messages=MESSAGES, **options) as stream:
        message = stream.get_final_message()
    thinking, text, call = message.content
    assert (thinking.thinking, text.text, call.input) == ("Let me see", "Hello there", {"a": 1})
    assert (message.stop_reason, message.usage.input_tokens) == ("tool_use", 30)
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "{}"}
    history = [*MESSAGES, message.to_param(), {"role": "user", "content": [result]}]
    assert (
        anthropic_client.messages.create(messages=history, **options).content[0].text == "Finished"
    )
    thinking.signature = "forged"
    with pytest.raises(anthropic.BadRequestError, match="Invalid `signature`"):
        anthropic_client.messages.create(messages=history, **options)


def test_openai_sdk_completes_responses_tool_round(openai_client):
    with openai_client.responses.stream(model="scripted", input=MESSAGES) as stream:
        deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
        response = stream.get_final_response()
    reasoning, _, call = response.output
    assert ("".join(deltas), response.output_text) == ("Hello there", "Hello there")
    assert (reasoning.summary[0].text, call.arguments) == ("Let me see", '{"a": 1}')
    assert response.usage.input_tokens_details.cached_tokens == 20
    result = {"type": "function_call_output", "call_id": call.call_id, "output": "{}"}
    history = [*MESSAGES, *response.output, result]
    assert openai_client.responses.create(model="scripted", input=history).output_text == "Finished"


def test_openai_sdk_completes_chat_tool_round(openai_client):
    completions = openai_client.chat.completions
    with completions.stream(model="scripted", messages=MESSAGES) as stream:
        completion = stream.get_final_completion()
    message = completion.choices[0].message
    [call] = message.tool_calls
    assert (message.content, call.function.arguments) == ("Hello there", '{"a": 1}')
    history = [*MESSAGES, message, {"role": "tool", "tool_call_id": call.id, "content": "{}"}]
    assert (
        completions.create(model="scripted", messages=history).choices[0].message.content
        == "Finished"
    )


def test_both_sdks_raise_error_event(anthropic_client, openai_client):
    text = embed_replies("hi", {"count": 2, "errorAfter": 1, "error": "Overloaded"})
    options = {"model": "scripted", "messages": [{"role": "user", "content": text}], "stream": True}
    with pytest.raises(anthropic.APIError, match="Overloaded"):
        list(anthropic_client.messages.create(max_tokens=100, **options))
    with pytest.raises(openai.APIError, match="Overloaded"):
        list(openai_client.chat.completions.create(**options))
