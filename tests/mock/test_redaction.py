import io
import json
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mao_mock.journal import Journal, JournalEntry
from mao_mock.recording.cassette import parse_cassette
from mao_mock.recording.writer import CassetteWriter
from mao_mock.secrets import SecretRedactor, find_environment_secrets

TOKEN = "Qx7Lr2Vb9Zk4Tw8Hn3Jd"
KEY = "sk-" + "Z9y8X7w6" * 4


def build_frame(frame_type, socket=1, session=5, **data):
    return JournalEntry(
        "server", ref=socket, body={"type": frame_type, "sessionId": session, "data": data}
    )


def build_open_entry(socket):
    return JournalEntry("open", ref=socket, method="GET", path="/api/ws/stream")


def create_writer():
    file = io.BytesIO()
    writer = CassetteWriter(file, SecretRedactor())
    writer.write_entry(build_open_entry(1))
    writer.write_entry(JournalEntry("client", ref=1, body={"type": "auth", "token": TOKEN}))
    writer.write_entry(build_open_entry(2))
    return writer, file


def write_entries(*entries):
    writer, file = create_writer()
    for entry in entries:
        writer.write_entry(entry)
    writer.close()
    return Journal(line.entry for line in parse_cassette(file.getvalue()))


def join_deltas(journal, session=5):
    deltas = journal.get_received_frames("content_delta")
    return "".join(item["data"]["delta"] for item in deltas if item["sessionId"] == session)


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.sampled_from([TOKEN, KEY]), st.lists(st.integers(0, 50), max_size=12))
def test_secret_is_redacted_for_any_delta_split(secret, split_offsets):
    full_text = f"密钥是{secret}, keep it safe"
    offsets = [0, *sorted(split_offsets), len(full_text)]
    frames = []
    for start, end in pairwise(offsets):
        frames += [
            build_frame("content_delta", delta=full_text[start:end]),
            build_frame("content_delta", session=6, delta="x"),
        ]
    journal = write_entries(*frames)
    assert join_deltas(journal) == "密钥是[secret], keep it safe"
    assert join_deltas(journal, 6) == "x" * (len(split_offsets) + 1)


def test_secret_split_across_reconnect_is_redacted():
    first, rest = (
        build_frame("content_delta", delta=KEY[:9]),
        build_frame("content_delta", 2, delta=KEY[9:]),
    )
    assert join_deltas(write_entries(first, JournalEntry("close", ref=1), rest)) == "[secret]"


def test_secret_is_redacted_on_interleaved_sockets():
    parts = TOKEN[:9], TOKEN[9:]
    halves = [
        build_frame("content_delta", socket, delta=part) for part in parts for socket in (1, 2)
    ]
    completed = build_frame("session_status", phase="COMPLETED")
    assert join_deltas(write_entries(*halves[:3], completed, halves[3])) == "[secret][secret]"


def test_secret_prefix_is_redacted_in_cumulative_tool_arguments():
    full_text = json.dumps({"command": f"login {TOKEN} now"})
    calls = [
        build_frame("tool_call_args_delta", tool_call_id="c", arguments=full_text[:end])
        for end in (10, 24, 33, len(full_text))
    ]
    assert [item["data"]["arguments"] for item in write_entries(*calls).get_received_frames()] == [
        '{"command"',
        '{"command": "login [secret]',
        '{"command": "login [secret]',
        '{"command": "login [secret] now"}',
    ]


def test_deltas_are_buffered_until_run_ends():
    writer, file = create_writer()
    writer.write_entry(build_frame("content_delta", delta="hello"))
    assert b"hello" not in file.getvalue()
    writer.write_entry(build_frame("session_status", phase="COMPLETED"))
    assert b"hello" in file.getvalue()


@pytest.mark.parametrize(
    ("raw_text", "expected"),
    [
        ("DB_PASSWORD=hunter22 make", "DB_PASSWORD=[secret] make"),
        ('{"api_key": "abcdef123"}', '{"api_key": "[secret]"}'),
        ("password: hunter22\nuser: a", "password: [secret]\nuser: a"),
        ("postgres://app:hunter22@db/x", "postgres://app:[secret]@db/x"),
        ("Authorization: Bearer abcdefgh12345678", "Authorization: Bearer [secret]"),
        ("eyJhbGciOiJI.eyJzdWIiOiIx.c2ln", "[secret]"),
        (f"mao_{'a1-' * 14}Z in mao_server", "[secret] in mao_server"),
        ("ghp_" + "a1" * 18, "[secret]"),
        ("-----BEGIN RSA PRIVATE KEY-----\nabc\n-----END RSA PRIVATE KEY-----!", "[secret]!"),
        ("the task-scheduler-configuration token is short", None),
        ("Forgot the password: please reset it", None),
    ],
)
def test_secrets_are_detected_by_pattern(raw_text, expected):
    assert join_deltas(write_entries(build_frame("content_delta", delta=raw_text))) == (
        expected or raw_text
    )


def test_credential_fields_are_redacted_but_token_counts_are_kept():
    body = {"password": "x", "data": {"accessToken": "y", "apiKey": "z", "contextTokens": 9}}
    request = JournalEntry(
        "request", ref=3, method="POST", path="/", query={"token": "t"}, body=body
    )
    entry = write_entries(request)[-1]
    assert entry.query == {"token": "[secret]"}
    assert entry.body == {
        "password": "[secret]",
        "data": {"accessToken": "[secret]", "apiKey": "[secret]", "contextTokens": 9},
    }


def test_secret_environment_variables_are_detected():
    environment = {"MAO_TOKEN": "a", "OPENAI_API_KEY": "b", "SIGNING_KEY": "c", "HOME": "d"}
    assert find_environment_secrets(environment) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        (f"Use {TOKEN[:-1]}…", "Use [secret]…"),
        (f"…{TOKEN[3:]} or {TOKEN[:6]}…", "…[secret] or [secret]…"),
        (f"Use {KEY[:15]}…", "Use [secret]…"),
        (f"Use mao_{'a1' * 21}…", "Use [secret]…"),
        ("Use postgres://ada:hunter2…", "Use postgres://ada:[secret]…"),
        ("Review the task-scheduler…", "Review the task-scheduler…"),
    ],
)
def test_secret_is_redacted_in_a_truncated_title(title, expected):
    journal = write_entries(build_frame("session_updated", title=title))
    assert journal.get_received_frames("session_updated")[0]["data"]["title"] == expected
