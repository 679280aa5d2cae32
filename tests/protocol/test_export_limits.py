"""A document within the size limit cannot take a large multiple of its size in memory."""

import json
import tracemalloc
from contextlib import suppress

import pytest

from mao_protocol import limits
from mao_protocol.errors import ApiError
from mao_protocol.export import parse_export

MESSAGE = {"role": "USER", "content": 'a, [b], "c": \\'}


def build_export(**fields):
    return {"format": "mao-session/1", **fields}


def build_caller(call_count):
    calls = [{"id": str(index), "function": {"name": "shell"}} for index in range(call_count)]
    return {"role": "ASSISTANT", "content": "", "toolCalls": json.dumps(calls)}


@pytest.fixture
def small_limits(monkeypatch):
    monkeypatch.setattr(limits, "IMPORT_ELEMENTS", 20)
    monkeypatch.setattr(limits, "IMPORT_SIDE_TASKS", 3)
    monkeypatch.setattr(limits, "TOOL_CALL_ELEMENTS", 10)
    monkeypatch.setattr(limits, "SHARED_MESSAGES", 5)


@pytest.mark.parametrize("indent", [None, 2])
def test_only_array_elements_count(small_limits, indent):
    export = parse_export(json.dumps(build_export(messages=[MESSAGE] * 20), indent=indent).encode())
    assert [message.content for message in export.messages] == [MESSAGE["content"]] * 20


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"messages": [MESSAGE] * 21}, "body: has more than 20 array elements"),
        ({"sideTasks": [build_export(sideTasks=[build_export()] * 3)]}, "more than 3 in total"),
        ({"sideTasks": [build_export(sharedMessageCount=3)] * 2}, "share more than 5"),
        ({"messages": [build_caller(11)]}, "toolCalls: has more than 10"),
        ({"messages": [build_caller(10)] * 2}, "more than 20 messages and tool results"),
    ],
)
def test_excessive_count_is_rejected(small_limits, fields, expected):
    with pytest.raises(ApiError, match=expected):
        parse_export(json.dumps(build_export(**fields)).encode())


@pytest.mark.parametrize(
    "fields",
    [
        {"messages": [1] * 1_000_000},
        {"messages": [{"role": "USER", "content": "a" * 8000}] * 1000, "session": {"title": "😀"}},
        {"messages": [{"role": "USER", "content": "\0" + "\\" * 8000}] * 25},
        {
            "messages": [MESSAGE] * 5000,
            "sideTasks": [build_export(sharedMessageCount=5000, sideTasks=[build_export()])] * 20,
        },
    ],
)
def test_peak_memory_is_bounded(monkeypatch, fields):
    monkeypatch.setattr(limits, "IMPORT_ELEMENTS", 10_000)
    raw = json.dumps(build_export(**fields), ensure_ascii=False).encode()
    tracemalloc.start()
    try:
        with suppress(ApiError):
            parse_export(raw)
        assert tracemalloc.get_traced_memory()[1] < 3 * len(raw) + 4 * limits.MIB
    finally:
        tracemalloc.stop()
