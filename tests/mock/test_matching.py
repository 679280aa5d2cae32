import json

import pytest

from mao_mock.journal import JournalEntry
from mao_mock.recording.cassette import CassetteLine
from mao_mock.recording.expectations import Expectations
from mao_mock.recording.matching import ValueBindings


def build_frame(frame_type, session_id=1, ref=1, **fields):
    return JournalEntry(
        "client", ref=ref, body={"type": frame_type, "sessionId": session_id, **fields}
    )


def build_message(**data):
    return build_frame("send_message", data={"content": "hi", **data})


def build_subscribe(execution_id, seq):
    return build_frame("subscribe", after={"executionId": execution_id, "seq": seq})


def build_result(request_id="r", **result):
    return build_frame("tool_result", requestId=request_id, result=json.dumps(result))


def build_request(method, path, body=None, **query):
    return JournalEntry("request", method=method, path=f"/api/v1{path}", query=query, body=body)


def build_expectations(*entries):
    return Expectations([CassetteLine(str(index), entry) for index, entry in enumerate(entries)])


@pytest.mark.parametrize(
    ("recorded", "actual"),
    [
        (build_message(), build_message(newField={"modelId": 1})),
        (build_message(timeZone="UTC"), build_message(timeZone="Asia/Tokyo")),
        (build_message(content="a [secret] [b]*"), build_message(content="a hunter2 [b]*")),
        (build_request("PUT", "/x"), build_request("PUT", "/x", {"newField": 1}, newField="1")),
        (build_result(content="a", note="old"), build_result(content="a", title="new")),
        (build_result(exit_code=0, output="0.1 s"), build_result(exit_code=0, output="0.2 s")),
        (build_subscribe("previous", 5), build_subscribe("unacknowledged", 0)),
        (build_result(error="Old wording."), build_result(error="New wording.")),
    ],
)
def test_added_fields_and_machine_dependent_values_match(recorded, actual):
    assert ValueBindings().compare_entries(recorded, actual)[0] == []


@pytest.mark.parametrize(
    ("recorded", "actual", "json_path"),
    [
        (build_message(modelId=1), build_message(modelId=2), "body.data.modelId"),
        (build_message(modelId=1), build_message(), "body.data.modelId"),
        (build_message(), build_message(modelId=1), "body.data.modelId"),
        (build_message(eventId="e"), build_message(), "body.data.eventId"),
        (build_message(content="[secret] *"), build_message(content="a b"), "body.data.content"),
        (build_request("DELETE", "/x"), build_request("DELETE", "/x", purge="1"), "query.purge"),
        (build_subscribe("e", 5), build_subscribe("e", 4), "body.after.seq"),
        (build_result(content="a"), build_result(content="b"), "body.result.content"),
        (build_result(content="a"), build_result(), "body.result.content"),
        (build_result(exit_code=0), build_result(exit_code=1), "body.result.exit_code"),
        (build_result(output="a"), build_result(output=""), "body.result.output"),
        (build_result(), build_result(error="Failed."), "body.result.error"),
    ],
)
def test_wrong_or_missing_field_is_named(recorded, actual, json_path):
    [difference] = ValueBindings().compare_entries(recorded, actual)[0]
    assert difference.startswith(f"{json_path}: recorded ")


def test_workspace_is_substituted_only_as_whole_path_or_parent():
    bindings = ValueBindings()
    assert bindings.match_entries(*(build_message(workspace=path) for path in ("/ws", "/new")))
    frame = JournalEntry("server", body=r'{"path":"/ws/a\n/ws"} /ws2 /api/ws /ws.bak /ws.')
    expected = r'{"path":"/new/a\n/new"} /ws2 /api/ws /ws.bak /new.'
    assert bindings.substitute_values(frame).body == expected
    assert bindings.match_entries(build_result(root="/ws/a"), build_result(root="/new/a"))


def test_independent_writes_match_in_any_order():
    writes = [build_result(request_id) for request_id in "abcd"]
    writes += [build_frame("subscribe", session_id) for session_id in (1, 2)]
    writes += [build_request("PUT", f"/sessions/{session_id}/read") for session_id in (1, 2)]
    expected = build_expectations(*writes)
    assert all(map(expected.match_write, reversed(writes)))
    assert not any(map(expected.match_write, writes))


@pytest.mark.parametrize(
    "writes",
    [
        (build_frame("subscribe"), build_message()),
        (build_frame("tool_approval", requestId="r"), build_result()),
    ],
)
def test_dependent_writes_keep_their_order(writes):
    assert build_expectations(*writes).match_write(writes[1]) is None


def test_claim_after_reconnect_supersedes_deferral_that_was_lost():
    body = {"type": "tool_execute", "sessionId": 1, "data": {"requestId": "r"}}
    deferral = build_frame("tool_deferred", ref=2, requestId="r")
    claim = build_frame("tool_approval", ref=2, requestId="r", claim=True)
    result = build_frame("tool_result", ref=2, requestId="r", result="{}")
    expected = build_expectations(JournalEntry("server", ref=1, body=body), deferral, claim, result)
    assert expected.match_write(claim)
    assert [line.entry for line in expected.list_unmatched_lines()] == [result]


@pytest.mark.parametrize(
    "frame",
    [
        build_result(),
        build_frame("subscribe_inbox", None),
        build_frame("skill_sync_done"),
        build_frame("mcp_tools_report"),
    ],
    ids=lambda frame: frame.type,
)
def test_read_may_precede_or_follow_an_unrelated_automatic_frame(frame):
    read = build_request("GET", "/sessions/2")
    for actual_order in (read, read, frame), (frame, read, read), (read, frame, read):
        expected = build_expectations(read, frame, read)
        for entry in actual_order:
            assert expected.match_read(entry) if entry is read else expected.match_write(entry)
        assert expected.list_unmatched_lines() == []


def test_read_may_repeat_after_inbox_subscription():
    read, subscription = build_request("GET", "/sessions/2"), build_frame("subscribe_inbox", None)
    expected = build_expectations(read, subscription)
    assert expected.match_read(read)
    assert expected.match_write(subscription)
    assert expected.match_read(read)


def test_inbox_subscription_may_be_lost_in_disconnect():
    expected = build_expectations(JournalEntry("close", ref=1, status=1006))
    assert expected.is_lost_in_disconnect(build_frame("subscribe_inbox", None))


def test_frame_is_lost_only_if_recorded_client_resent_it_after_disconnect():
    resent = build_message()
    resent.ref = 2
    expected = build_expectations(JournalEntry("close", ref=1, status=1006), resent)
    assert expected.is_lost_in_disconnect(build_message())
    assert not expected.is_lost_in_disconnect(build_message(content="other"))
    assert not expected.is_lost_in_disconnect(resent)
