"""Hypothesis strategies for export documents that cover every message field."""

import json
from datetime import UTC, datetime

from hypothesis import strategies as st

IMAGE_DATA_URL = "data:image/png;base64,iVBORw0KGgo="

short_texts = st.text(
    st.characters(codec="utf-8", exclude_characters="\0"), min_size=1, max_size=20
)
timestamps = st.datetimes(datetime(2020, 1, 1), datetime(2026, 1, 1), timezones=st.just(UTC))
file_changes = st.fixed_dictionaries(
    {
        "path": short_texts,
        "type": st.sampled_from(["CREATED", "MODIFIED"]),
        "linesAdded": st.just(2),
    },
    optional={
        "patchContent": short_texts,
        "beforeContent": short_texts,
        "diffMode": st.just("PATCH"),
    },
)


def _generate_message(role, **optional):
    return st.fixed_dictionaries(
        {
            "role": st.just(role),
            "content": short_texts,
            "createdAt": timestamps.map(datetime.isoformat),
        },
        optional={"metadata": st.just('{"z": 1, "a": [2]}'), **optional},
    )


@st.composite
def _generate_history(draw):
    messages = []
    assistant_messages = _generate_message(
        "ASSISTANT",
        thinkingContent=short_texts,
        tokenCount=st.integers(0, 9999),
        fileChanges=st.lists(file_changes, min_size=1, max_size=2),
    )
    for _ in range(draw(st.integers(0, 4))):
        messages.append(draw(_generate_message("USER", images=st.just([IMAGE_DATA_URL]))))
        for call_count in draw(st.lists(st.integers(1, 3), max_size=2)):
            ids = [f"call_{len(messages)}_{index}" for index in range(call_count)]
            function = {"name": "shell", "arguments": json.dumps({"command": draw(short_texts)})}
            calls = [{"id": call_id, "type": "function", "function": function} for call_id in ids]
            messages.append(draw(assistant_messages) | {"toolCalls": json.dumps(calls)})
            messages += [
                draw(_generate_message("TOOL")) | {"toolCallId": call_id} for call_id in ids
            ]
        messages.append(draw(assistant_messages))
    for message in messages[: draw(st.integers(0, len(messages)))]:
        message["inherited"] = True
    return messages


def generate_documents():
    text_fields = ("title", "summary", "inheritedSummary", "projectKey", "platform", "shell")
    session = st.fixed_dictionaries(
        {},
        optional=dict.fromkeys((*text_fields, "osVersion", "workspace"), short_texts)
        | {
            "executionMode": st.sampled_from(["CLOUD", "LOCAL"]),
            "permissionLevel": st.sampled_from(["READ_ONLY", "READ_WRITE", "SMART", "FULL"]),
            "status": st.sampled_from(["ACTIVE", "ARCHIVED"]),
            "isGit": st.booleans(),
        },
    )
    todo = st.fixed_dictionaries(
        {"content": short_texts, "status": st.sampled_from(["pending", "in_progress", "completed"])}
    )
    return st.fixed_dictionaries(
        {
            "format": st.just("mao-session/1"),
            "session": session,
            "messages": _generate_history(),
            "todos": st.lists(todo, max_size=4),
        }
    )


def remove_ids(rows, *extra_keys):
    return [{k: v for k, v in row.items() if k not in ("id", *extra_keys)} for row in rows]
