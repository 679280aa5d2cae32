"""Our requests are valid for the request types of the official SDKs."""

from collections.abc import Iterator

import pydantic
import pytest
from anthropic.types import message_create_params
from openai.types.chat import completion_create_params
from openai.types.responses import response_create_params

from tests.support.model import IMAGE_URL, build_tool_call, embed_replies, generate_marker

REQUEST_TYPES = {
    "anthropic": message_create_params.MessageCreateParamsStreaming,
    "openai": response_create_params.ResponseCreateParamsStreaming,
    "openai-compatible": completion_create_params.CompletionCreateParamsStreaming,
}


def consume_iterators(value):
    """Pydantic validates an `Iterable` field only when it is iterated."""
    if isinstance(value, dict):
        return {key: consume_iterators(item) for key, item in value.items()}
    return (
        [consume_iterators(item) for item in value] if isinstance(value, list | Iterator) else value
    )


async def test_requests_match_sdk_types(local_conversation, model, provider):
    local_conversation.configure(reasoning_effort="high")
    # Chat Completions has no standard field for reasoning.
    reasoning = "" if provider == "openai-compatible" else "hm"
    step = {"reasoning": reasoning, "text": "Looking.", "calls": [build_tool_call("task_list")] * 2}
    marker = generate_marker()
    for images in [IMAGE_URL, "https://example.invalid/a.png"], None:
        await local_conversation.send_message(embed_replies(marker, step, {"text": "ok"}), images)
    request = model.get_requests(marker)[-1]
    validator = pydantic.TypeAdapter(REQUEST_TYPES[provider])
    # Validation drops unknown keys, so equality also shows that there are none.
    assert consume_iterators(validator.validate_python(request)) == request
    request["tools"][0] = {"nmae": "f"}
    with pytest.raises(pydantic.ValidationError):
        consume_iterators(validator.validate_python(request))
