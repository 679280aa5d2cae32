"""Small histories in the formats of other agents."""

import json
import sqlite3
from contextlib import closing

IMAGE = "data:image/png;base64,AAAA"
CLAUDE_ID = "11111111-2222-4333-8444-555555555555"
PI_ID = "66666666-7777-7888-8999-000000000000"
START_MS = 1_767_225_600_000  # 2026-01-01T00:00:00Z
CODEX_ROLLBACK = {"type": "event_msg", "payload": {"type": "thread_rolled_back", "num_turns": 1}}


def write_records(path, records):
    """Write JSON Lines, with the record's index as the seconds of a missing timestamp."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lines = (
        {"timestamp": f"2026-01-01T00:{index // 60:02}:{index % 60:02}Z"} | record
        for index, record in enumerate(records)
    )
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines))
    return path


def build_claude_record(uuid, parent, role, content, response_id=None, **fields):
    message = {"role": role, "content": content, "id": response_id or f"msg_{uuid}"}
    common = {"sessionId": CLAUDE_ID, "cwd": "/work/app", "message": message}
    return {"type": role, "uuid": uuid, "parentUuid": parent, **common, **fields}


def build_claude_chain(*texts, **fields):
    """Alternate prompts and answers. Each text is also the id of its record."""
    parents = [None, *texts]
    return [
        build_claude_record(text, parents[index], ("user", "assistant")[index % 2], text, **fields)
        for index, text in enumerate(texts)
    ]


def build_claude_call(call_id):
    return [{"type": "tool_use", "id": call_id, "name": "Bash", "input": {"command": call_id}}]


def build_claude_result(call_id, content, **fields):
    return [{"type": "tool_result", "tool_use_id": call_id, "content": content, **fields}]


def build_claude_records():
    build, call, result = build_claude_record, build_claude_call, build_claude_result
    image = {"type": "image", "source": {"media_type": "image/png", "data": "AAAA"}}
    prompt = {"type": "text", "text": "<system-reminder>injected</system-reminder>\nfix 登录"}
    queued = {"type": "queued_command", "prompt": "also lint", "commandMode": "prompt"}
    return [
        {"type": "file-history-snapshot"},
        build("meta", None, "user", "injected", isMeta=True),
        build("clear", "meta", "user", "<command-name>/model</command-name>"),
        build("stdout", "clear", "user", "<local-command-stdout>set</local-command-stdout>"),
        build("q1", "stdout", "user", [prompt, image]),
        build("a1", "q1", "assistant", [{"type": "thinking", "thinking": "hm"}], "m1"),
        build("a2", "a1", "assistant", call("one"), "m1"),
        build("a3", "a2", "assistant", call("two"), "m1"),
        build("r2", "a3", "user", result("two", "no such file", is_error=True)),
        build("r1", "a2", "user", result("one", [image])),
        {"type": "attachment", "uuid": "queued", "parentUuid": "r1", "attachment": queued},
        build("a4", "queued", "assistant", "fixed"),
        build("a4", "queued", "assistant", "fixed"),
        build("undone", "a4", "user", "rewound prompt"),
        build("undone2", "undone", "assistant", "rewound answer"),
        {"type": "system", "uuid": "cut", "parentUuid": None, "logicalParentUuid": "a4"},
        build("summary", "cut", "user", "SUMMARY", isCompactSummary=True),
        {"type": "a-future-type", "uuid": "future", "parentUuid": "summary"},
        build("q2", "future", "user", "<command-name>/ship</command-name><command-args>now</"
              "command-args>"),
        build("a5", "missing", "assistant", "shipped"),
        {"type": "custom-title", "customTitle": "Login fix"},
    ]  # fmt: skip


def build_codex_item(item_type, **fields):
    return {"type": "response_item", "payload": {"type": item_type, **fields}}


def build_codex_message(role, text, **fields):
    return build_codex_item("message", role=role, content=[{"text": text}], **fields)


def build_codex_header(thread_id, **fields):
    return {"type": "session_meta", "payload": {"id": thread_id, "cwd": "/work/app", **fields}}


def build_codex_records():
    def mark(kind):
        return {"internal_chat_message_metadata_passthrough": {"content_item_kinds": [kind]}}

    item, message = build_codex_item, build_codex_message
    output = "Wall time: 0.1 seconds\nProcess exited with code 2\nOutput:\nboom\n"
    image = {"type": "input_image", "image_url": IMAGE}
    return [
        build_codex_header("thread"),
        message("developer", "injected"),
        message("user", "<environment_context>injected</environment_context>"),
        message("user", "injected", **mark("hooks.context")),
        item("message", role="user", content=[{"text": "look"}, image]),
        {"type": "event_msg", "payload": {"type": "user_message", "message": "look"}},
        item("reasoning", summary=[{"text": "hm"}], encrypted_content="opaque"),
        item("function_call", name="exec", arguments='{"cmd": "ls"}', call_id="one"),
        item("custom_tool_call", name="apply_patch", input="*** patch", call_id="two"),
        item("function_call_output", call_id="one", output=output),
        item("custom_tool_call_output", call_id="two", output="patched"),
        message("assistant", "done"),
        message("user", "rewound prompt"),
        message("assistant", "rewound answer"),
        CODEX_ROLLBACK,
        {"type": "compacted", "payload": {"message": "SUMMARY", "replacement_history": [image]}},
        message("user", "<skill> is a tag that I typed", **mark("user.text")),
    ]


def build_pi_records():
    def build(entry_id, parent, role, content, **fields):
        message = {"role": role, "content": content, **fields}
        return {"type": "message", "id": entry_id, "parentId": parent, "message": message}

    image = {"type": "image", "mimeType": "image/png", "data": "AAAA"}
    call = {"type": "toolCall", "id": "one", "name": "bash", "arguments": {"command": "ls"}}
    compaction = {"summary": "SUMMARY", "firstKeptEntryId": "model"}
    return [
        {"type": "session", "version": 3, "id": PI_ID, "cwd": "/work/app"},
        build("system", None, "system", "injected"),
        build("q1", "system", "user", [{"type": "text", "text": "look"}, image]),
        build("a1", "q1", "assistant", [{"type": "thinking", "thinking": "hm"}, call]),
        build("r1", "a1", "toolResult", [{"text": "a.txt"}], toolCallId="one"),
        build("undone", "r1", "user", "rewound prompt"),
        {"type": "model_change", "id": "model", "parentId": "r1"},
        {"type": "custom_message", "id": "custom", "parentId": "model", "content": "injected"},
        build("q2", "custom", "user", "next"),
        {"type": "compaction", "id": "cut", "parentId": "q2", **compaction},
        {"type": "session_info", "id": "name", "parentId": "cut", "name": "Named"},
    ]


def build_opencode_export(version):
    time = {"time": {"created": START_MS}}
    info = {"id": f"ses_{version}", "title": "Named", "revert": {"messageID": "m5"}}
    state = {"status": "completed", "input": {"command": "ls"}}
    reasoning = {"type": "reasoning", "text": "hm"}
    if version == 2:
        tool = {"type": "tool", "id": "one", "name": "bash"}
        tool["state"] = state | {"content": [{"type": "text", "text": "a.txt"}]}
        messages = [
            {"type": "user", "text": "look", "files": [{"mime": "image/png", "data": "AAAA"}]},
            {"type": "assistant", "content": [reasoning, tool]},
            {"type": "synthetic", "text": "injected"},
            {"type": "compaction", "status": "completed", "summary": "SUMMARY"},
            {"type": "user", "text": "rewound prompt"},
        ]
        messages = [{"id": f"m{n}"} | time | item for n, item in enumerate(messages, 1)]
        return {"info": info | {"location": {"directory": "/work/app"}}, "messages": messages}
    tool = {"type": "tool", "callID": "one", "tool": "bash", "state": state | {"output": "a.txt"}}
    injected = {"type": "text", "text": "injected", "synthetic": True}
    image = {"type": "file", "mime": "image/png", "url": IMAGE}
    messages = [
        ({"role": "user", "summary": {}}, [{"type": "text", "text": "look"}, injected, image]),
        ({"role": "assistant"}, [{"type": "step-start"}, reasoning, tool]),
        ({"role": "user"}, [{"type": "compaction"}]),
        ({"role": "assistant", "summary": True}, [{"type": "text", "text": "SUMMARY"}]),
        ({"role": "user"}, [{"type": "text", "text": "rewound prompt"}]),
    ]
    messages = [
        {"info": {"id": f"m{number}"} | time | fields, "parts": parts}
        for number, (fields, parts) in enumerate(messages, 1)
    ]
    return {"info": info | {"directory": "/work/app"}, "messages": messages}


def write_opencode_database(path):
    """Store both exports. The session of version 2 is a subagent of the other."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(path)) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
            CREATE TABLE session (id, parent_id, title, directory, revert, time_updated);
            CREATE TABLE session_v2 AS SELECT * FROM session;
            CREATE TABLE message (id, session_id, time_created, time_updated, data);
            CREATE TABLE part (id, message_id, data);
            CREATE TABLE session_message (id, session_id, type, seq, time_updated, data);
            CREATE TABLE session_part (message_id, ordinal, data);
        """)

        def insert_row(table, *values):
            values = [json.dumps(value) if isinstance(value, dict) else value for value in values]
            database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(values))})", values)

        columns = "Named", "/work/app", {"messageID": "m5"}, START_MS
        insert_row("session", "ses_1", None, *columns)
        insert_row("session_v2", "ses_2", "ses_1", *columns)
        for index, message in enumerate(build_opencode_export(1)["messages"]):
            message_id = message["info"].pop("id")
            insert_row("message", message_id, "ses_1", index, START_MS, message["info"])
            for part_index, part in enumerate(message["parts"]):
                insert_row("part", f"p{part_index}", message_id, part)
        for index, message in enumerate(build_opencode_export(2)["messages"]):
            message_id, role = message.pop("id"), message.pop("type")
            for ordinal, part in enumerate(message.pop("content", [])):
                insert_row("session_part", message_id, ordinal, part)
            insert_row("session_message", message_id, "ses_2", role, index, START_MS, message)
        database.commit()
    return path
