import json
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

from tests.support.model import (
    build_counted_text,
    build_tool_call,
    embed_replies,
    generate_marker,
    run_scripted_model,
)

TOOL_CALL = {"id": "a", "function": {"name": "f", "arguments": "{}"}}
USER_MESSAGE = {"role": "user", "content": "hi"}
TOOL_CALL_MESSAGE = {"role": "assistant", "tool_calls": [TOOL_CALL]}
TOOL_RESULT_MESSAGE = {"role": "tool", "tool_call_id": "a", "content": "{}"}


def post_completion(model, messages, **fields):
    body = json.dumps({"model": "m", "messages": messages, **fields}).encode()
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    return opener.open(f"{model.url}/chat/completions", body)


def request_answer(model, text, *later_messages):
    with post_completion(model, [{"role": "user", "content": text}, *later_messages]) as response:
        return json.load(response)["choices"][0]["message"]


def test_default_answer_is_labeled_as_scripted(model):
    assert "**scripted**" in request_answer(model, "hello")["content"]
    assert "**脚本**" in request_answer(model, "你好")["content"]


def test_directive_gives_one_reply_per_model_call(model):
    text = (
        embed_replies("go", {"calls": [build_tool_call("f", a=1)]}, {"count": 3})
        + " appended by a server"
    )
    assert request_answer(model, text)["tool_calls"][0]["function"]["arguments"] == '{"a": 1}'
    assert request_answer(model, text, TOOL_CALL_MESSAGE, TOOL_RESULT_MESSAGE)[
        "content"
    ] == build_counted_text(3)


def test_gate_blocks_stream_until_released(model):
    gate = generate_marker()
    model.add_rule(gate, {"count": 3, "gate": gate, "gateAfter": 1})
    with post_completion(model, [{"role": "user", "content": gate}], stream=True) as response:
        model.wait_for_gate(gate)
        before_gate = response.read1()
        model.release_gate(gate)
        after_gate = response.read()
    assert (b"w0" in before_gate, b"w1" in before_gate, b"w1" in after_gate) == (True, False, True)
    assert len(model.get_requests(gate)) == 1


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([USER_MESSAGE, TOOL_CALL_MESSAGE], "have no results"),
        ([USER_MESSAGE, TOOL_CALL_MESSAGE, USER_MESSAGE], "before the results"),
        ([USER_MESSAGE, TOOL_RESULT_MESSAGE], "matches no pending tool call"),
        (
            [
                USER_MESSAGE,
                TOOL_CALL_MESSAGE,
                TOOL_RESULT_MESSAGE,
                TOOL_CALL_MESSAGE,
                TOOL_RESULT_MESSAGE,
            ],
            "repeated tool call id",
        ),
        ([USER_MESSAGE, {"role": "assistant", "content": ""}, USER_MESSAGE], "is empty"),
        ([USER_MESSAGE, {"role": "assistant", "content": "half"}], "last message"),
        (
            [
                USER_MESSAGE,
                TOOL_CALL_MESSAGE
                | {
                    "tool_calls": [
                        TOOL_CALL | {"function": build_tool_call("f") | {"arguments": "{"}}
                    ]
                },
            ],
            "JSON object",
        ),
        (
            [
                USER_MESSAGE | {"content": embed_replies("", {}, {"quirks": ["needs_reasoning"]})},
                TOOL_CALL_MESSAGE,
                TOOL_RESULT_MESSAGE,
            ],
            "no reasoning_content",
        ),
        ([USER_MESSAGE | {"content": embed_replies("", {"txet": "a"})}], "unknown field `txet`"),
    ],
)
def test_invalid_request_is_rejected_with_cause(model, messages, cause):
    with pytest.raises(urllib.error.HTTPError) as exc_info:
        post_completion(model, messages)
    assert exc_info.value.code == 400
    assert cause in json.load(exc_info.value)["error"]["message"]


def test_valid_script_is_served_and_invalid_script_is_rejected(tmp_path):
    script = tmp_path / "script.toml"
    script.write_text('[[rules]]\nmatch = "ping"\n[[rules.replies]]\ntext = "pong"\n', "utf-8-sig")
    with run_scripted_model("--script", script) as model:
        assert request_answer(model, "ping")["content"] == "pong"
    script.write_text('[[rules]]\nmatch = "ping"\nreplies = [{count = "many"}]\n')
    command = [sys.executable, "-m", "mao_mock", "model", "--script", script]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1
    assert f"{script}: Expected `int`, got `str` - at `$.rules[0].replies[0]" in result.stderr
