import json
from datetime import datetime

from hypothesis import given, settings
from hypothesis import strategies as st

from mao_protocol import events
from mao_protocol.objects import Session
from mao_protocol.step import NO_OUTCOME_RESULT, ChunkedText, ModelStep
from mao_protocol.wire import decode_json, parse_json_object, sanitize_text

deterministic = settings(derandomize=True, database=None, deadline=None)
EDGE_CASE_FRAGMENTS = [
    "\\",
    "u",
    "0000",
    "\0",
    "\ud83d",
    "\ude00",
    "ud83d",
    '"',
    "é",
    'At":"2027-01-02T10:00"',
]


@deterministic
@given(st.lists(st.sampled_from(EDGE_CASE_FRAGMENTS)).map("".join))
def test_decode_replaces_only_nul_and_lone_surrogates(text):
    encoded = json.dumps(text)
    assert decode_json(encoded, str) == sanitize_text(json.loads(encoded))


def test_decode_accepts_byte_order_mark_and_invalid_utf8():
    assert decode_json(b'\xef\xbb\xbf"a\xffb"', str) == "a\ufffdb"


def test_decode_leaves_timestamps_in_tool_arguments_unchanged():
    arguments = {"dueAt": "2027-01-02T21:14", "createdAt": "2027-01-02T21:14"}
    assert parse_json_object(json.dumps(arguments)) == arguments


def test_decode_accepts_mao_timestamp_formats():
    for timestamp in "2027-01-02T21:14", "2027-01-02 21:14:00", "2027-01-02T21:14:00.000":
        session = decode_json(json.dumps({"createdAt": timestamp}), Session)
        assert session.created_at == datetime(2027, 1, 2, 21, 14)


@deterministic
@given(st.lists(st.integers(0, 9000), max_size=6), st.integers(0, 30_000))
def test_chunked_text_equals_joined_deltas(sizes, offset):
    deltas = [str(number) * size for number, size in enumerate(sizes)]
    text, joined = sum(deltas, ChunkedText()), "".join(deltas)
    assert (text.get_suffix(offset), len(text), text) == (
        joined[offset:],
        len(joined),
        ChunkedText() + joined,
    )


def test_interrupted_step_builds_valid_history():
    step = ModelStep()
    for event in (
        events.ContentDelta("void"),
        events.LlmStreamReset(),
        events.ContentDelta("kept"),
        events.ToolCallStart("done", "shell", "{}"),
        events.ToolCallStart("running", "shell", "{}"),
        events.ToolCallStart("half", "shell"),
        events.ToolCallArgsDelta("half", '{"command": "rm -r /tm'),
        events.ToolCallResult("done", '{"exit_code":0}', "success"),
    ):
        step = step.apply_event(event)
    answer, *results = step.build_messages(is_interrupted=True)
    assert (answer.content, answer.is_interrupted) == ("kept", True)
    assert [call.id for call in answer.parsed_tool_calls] == [
        result.tool_call_id for result in results
    ]
    assert [result.content for result in results] == ['{"exit_code":0}', NO_OUTCOME_RESULT]
    assert ModelStep().build_messages(is_interrupted=True) == []
