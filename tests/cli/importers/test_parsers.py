import json
import os
import random
import sqlite3
import tracemalloc
from compression import zstd
from contextlib import closing
from datetime import UTC, datetime

import pytest

from mao_agent.importers import jsonl
from mao_agent.importers.discovery import Inventory
from mao_agent.importers.messages import MessageAssembler
from mao_protocol.export import parse_export
from mao_protocol.import_chunks import Compaction
from mao_protocol.objects import SessionExport
from mao_protocol.step import NO_OUTCOME_RESULT
from mao_protocol.wire import encode_json
from tests.support import agent_files
from tests.support.agent_files import (
    CLAUDE_ID,
    IMAGE,
    build_claude_chain,
    build_claude_record,
    build_codex_header,
    build_codex_item,
    build_codex_message,
    write_records,
)

RECORD_BUILDERS = (
    agent_files.build_claude_records,
    agent_files.build_codex_records,
    agent_files.build_pi_records,
)


def list_sources(path):
    (inventory := Inventory()).add_path(path)
    return inventory.sources


def read_source(source):
    transcript, assembler = source.read_transcript(), MessageAssembler()
    messages = list(assembler.iter_messages(transcript.iter_entries()))
    return transcript, messages, assembler.compaction


def read_file(path):
    [source] = list_sources(path).values()
    return read_source(source)


def list_texts(messages):
    return [f"{message.role[0]}:{message.content}" for message in messages]


def list_calls(message):
    return [(call.function.name, call.function.arguments) for call in message.parsed_tool_calls]


def test_claude_code(tmp_path):
    path = write_records(tmp_path / "a.jsonl", agent_files.build_claude_records())
    transcript, messages, compaction = read_file(path)
    assert list_texts(messages) == [
        *("U:fix 登录", "A:", f'T:{{"output":"","data_uri":"{IMAGE}"}}'),
        *('T:{"error":"no such file"}', "U:also lint", "A:fixed", "U:/ship now", "A:shipped"),
    ]
    assert (transcript.title, transcript.workspace) == ("Login fix", "/work/app")
    assert (messages[0].images, messages[1].thinking_content) == ([IMAGE], "hm")
    assert messages[0].created_at == datetime(2026, 1, 1, 0, 0, 4, tzinfo=UTC)
    assert list_calls(messages[1]) == [("Bash", '{"command":"one"}'), ("Bash", '{"command":"two"}')]
    assert compaction == Compaction("SUMMARY", 6)


def read_records(tmp_path, records):
    _, messages, compaction = read_file(write_records(tmp_path / "a.jsonl", records))
    return list_texts(messages), compaction


def test_claude_code_keeps_what_precedes_a_command_whose_parent_is_the_first_caveat(tmp_path):
    records = [
        build_claude_record("caveat", None, "user", "Caveat: The messages below", isMeta=True),
        build_claude_record("q1", "caveat", "user", "q1"),
        build_claude_record("a1", "q1", "assistant", "a1"),
        build_claude_record("in", "caveat", "user", "<bash-input>ls</bash-input>"),
        build_claude_record("out", "in", "user", "<bash-stderr>denied</bash-stderr>"),
    ]
    assert read_records(tmp_path, records)[0] == ["U:q1", "A:a1", "U:!ls", "A:", "T:denied"]


def test_claude_code_merges_only_adjacent_records_with_one_response_id(tmp_path):
    """An editor extension writes the history again under new ids, and a proxy may reuse an id."""
    records = [
        build_claude_record("q", None, "user", "q1"),
        build_claude_record("a", "q", "assistant", "a1"),
        *build_claude_chain("q1", "a1", "q2", "a2"),
    ]
    for record in records:
        record["message"]["id"] = "same"
    assert read_records(tmp_path, records)[0] == ["U:q1", "A:a1", "U:q2", "A:a2"]


def test_claude_code_keeps_the_preserved_segment_but_not_the_instruction_of_a_summary(tmp_path):
    metadata = {"preservedSegment": {"headUuid": "q2", "anchorUuid": "summary", "tailUuid": "a2"}}
    boundary = {"uuid": "cut", "parentUuid": None, "logicalParentUuid": "a1"}
    summary = "SUMMARY\nContinue the conversation from where it left off without asking."
    records = [
        *build_claude_chain("q1", "a1", "q2", "a2"),
        {"type": "system", "compactMetadata": metadata} | boundary,
        build_claude_record("summary", "cut", "user", summary, isCompactSummary=True),
        build_claude_record("q3", "summary", "user", "q3"),
    ]
    texts = ["U:q1", "A:a1", "U:q2", "A:a2", "U:q3"]
    assert read_records(tmp_path, records) == (texts, Compaction("SUMMARY", 2))


def test_claude_code_shows_a_channel_message_but_not_that_of_a_peer(tmp_path):
    records = build_claude_chain('<channel source="chat">\nhi\n</channel>', "a1", "peer", "a2")
    records[0] |= {"isMeta": True, "origin": {"kind": "channel"}}
    records[2] |= {"isMeta": True, "origin": {"kind": "peer"}}
    assert read_records(tmp_path, records)[0] == ["U:hi", "A:a1", "A:a2"]


def test_claude_code_reads_persisted_output_only_from_its_directory(tmp_path):
    directory = tmp_path / CLAUDE_ID / "tool-results"
    directory.mkdir(parents=True)
    (directory / "full.txt").write_text("all of it")
    (tmp_path / "other.txt").write_text("unrelated")
    (directory / "link.txt").symlink_to(tmp_path / "other.txt")
    for name, is_read in ("full", True), ("link", False), ("missing", False):
        preview = f"<persisted-output>\nSaved to: /old/home/tool-results/{name}.txt\n"
        records = [
            build_claude_record("a", None, "assistant", agent_files.build_claude_call("one")),
            build_claude_record("r", "a", "user", agent_files.build_claude_result("one", preview)),
        ]
        messages = read_file(write_records(tmp_path / f"{CLAUDE_ID}.jsonl", records))[1]
        assert messages[1].content == ("all of it" if is_read else preview)


def test_codex(tmp_path):
    write_records(tmp_path / "session_index.jsonl", [{"id": "thread", "thread_name": "Named"}])
    path = write_records(tmp_path / "archived_sessions/a.jsonl", agent_files.build_codex_records())
    transcript, messages, compaction = read_file(path)
    assert list_texts(messages) == [
        *("U:look", "A:", 'T:{"exit_code":2,"output":"boom\\n"}', "T:patched", "A:done"),
        "U:<skill> is a tag that I typed",
    ]
    assert (transcript.title, transcript.is_archived) == ("Named", True)
    assert (messages[0].images, messages[1].thinking_content) == ([IMAGE], "hm")
    assert list_calls(messages[1])[1] == ("apply_patch", '{"input":"*** patch"}')
    assert compaction == Compaction("SUMMARY", 5)


def test_codex_shows_only_what_the_user_typed_and_the_model_answered(tmp_path):
    shell_command = (
        "<user_shell_command>\n<command>\nls\n</command>\n<result>\nExit code: 0\n"
        "Duration: 0.1 seconds\nOutput:\na.txt\n</result>\n</user_shell_command>"
    )
    user_texts = [
        "# Context from my IDE setup:\n\n## Open tabs:\n- a\n\n## My request for Codex:\nlook",
        "Warning: apply_patch was requested via shell. Use the apply_patch tool instead",
        "<heartbeat>tick</heartbeat>",
        shell_command,
    ]
    records = [
        build_codex_header("thread"),
        *(build_codex_message("user", text) for text in user_texts),
        build_codex_item("agent_message", author="child", content=[{"text": "report"}]),
        build_codex_message("assistant", "SUMMARY") | {"metadata": {"compaction_output": True}},
    ]
    expected = ["U:look", "U:!ls", "A:", 'T:{"exit_code":0,"output":"a.txt"}']
    assert read_records(tmp_path, records)[0] == expected


def test_codex_keeps_a_subagents_task_a_tool_search_and_a_generated_image(tmp_path):
    records = [
        build_codex_header("child", parent_thread_id="thread"),
        build_codex_item("agent_message", author="root", content=[{"text": "draw"}]),
        build_codex_item("tool_search_call", call_id="one", arguments={"query": "paint"}),
        build_codex_item("tool_search_output", call_id="one", tools=[{"name": "brush"}]),
        build_codex_item("image_generation_call", id="two", revised_prompt="a cat", result="AAAA"),
    ]
    messages = read_file(write_records(tmp_path / "a.jsonl", records))[1]
    assert list_texts(messages) == [
        *("U:draw", "A:", 'T:[{"name":"brush"}]', "A:", f'T:{{"output":"","data_uri":"{IMAGE}"}}')
    ]
    assert list_calls(messages[1]) + list_calls(messages[3]) == [
        *(("tool_search", '{"query":"paint"}'), ("image_generation", '{"input":"a cat"}'))
    ]


def test_codex_follows_the_base_of_an_undo_and_omits_a_subagents_copied_history(tmp_path):
    def write_rollout(name, header, texts, first_ordinal=0):
        records = [header, *(build_codex_message("user", text) for text in texts)]
        records = [record | {"ordinal": n} for n, record in enumerate(records, first_ordinal)]
        return write_records(tmp_path / "sessions" / name, records)

    original = write_rollout("01/r-a.jsonl", build_codex_header("a"), ["kept", "undone"])
    (compressed := original.with_suffix(".jsonl.zst")).write_bytes(
        zstd.compress(original.read_bytes())
    )
    original.unlink()
    header = build_codex_header("a", history_base={"thread_id": "a", "end_ordinal_exclusive": 2})
    write_rollout("02/r-a_b.jsonl", header | {"timestamp": "2026-01-02T00:00:00Z"}, ["new"], 2)
    header = build_codex_header("c", parent_thread_id="a", subagent_history_start_ordinal=2)
    write_rollout("02/r-c.jsonl", header, ["copied", "task"])
    sources = list_sources(tmp_path)
    assert list_texts(read_source(sources["codex:a"])[1]) == ["U:kept", "U:new"]
    assert list_texts(read_source(sources["codex:c"])[1]) == ["U:task"]
    assert sources["codex:c"].parent_origin == "codex:a"
    compressed.unlink()
    assert "is missing" in read_source(sources["codex:a"])[0].warnings[0]


def test_pi(tmp_path):
    path = write_records(tmp_path / "a.jsonl", agent_files.build_pi_records())
    transcript, messages, compaction = read_file(path)
    assert list_texts(messages) == ["U:look", "A:", "T:a.txt", "U:next"]
    assert (transcript.title, transcript.workspace) == ("Named", "/work/app")
    assert (messages[0].images, messages[1].thinking_content) == ([IMAGE], "hm")
    assert compaction == Compaction("SUMMARY", 3)


def test_pi_shows_a_skill_as_typed_and_an_older_copy_is_reported(tmp_path):
    records = agent_files.build_pi_records()[:3]
    records[2]["message"]["content"] = '<skill name="ship" location="a">\nrules\n</skill>\n\nnow'
    path = write_records(tmp_path / "a.jsonl", records)
    os.utime(older := write_records(tmp_path / "b.jsonl", records[:2]), (0, 0))
    (inventory := Inventory()).add_path(tmp_path)
    assert list_texts(read_source(inventory.sources[f"pi:{agent_files.PI_ID}"])[1]) == [
        "U:/skill:ship now"
    ]
    assert inventory.skipped_files == [(older, f"{path} is a newer copy of this session")]


def test_pi_shows_file_arguments_as_typed(tmp_path):
    records = agent_files.build_pi_records()[:3]
    files = '<file name="/a.txt">\ncontent\n</file>\n<file name="/b.png"></file>\n'
    records[2]["message"]["content"] = f"{files}explain"
    assert read_records(tmp_path, records)[0] == ["U:@/a.txt @/b.png explain"]


def test_pi_sessions_of_two_projects_may_have_one_custom_id(tmp_path):
    header, *records = agent_files.build_pi_records()
    for day in 1, 2:
        fields = {"id": "main", "timestamp": f"2026-01-0{day}T00:00:00Z"}
        write_records(tmp_path / f"project{day}/main.jsonl", [header | fields, *records])
    assert len(list_sources(tmp_path)) == 2


def test_a_compaction_boundary_between_a_call_and_its_result_keeps_both(tmp_path):
    records = agent_files.build_pi_records()[:5]
    records.append({"type": "compaction", "summary": "SUMMARY", "firstKeptEntryId": "r1"})
    expected = ["U:look", "A:", "T:a.txt"], Compaction("SUMMARY", 1)
    assert read_records(tmp_path, records) == expected


def test_a_linked_directory_is_read_once(tmp_path):
    write_records(tmp_path / "elsewhere/a.jsonl", build_claude_chain("q1"))
    (root := tmp_path / "projects").mkdir()
    for name, target in ("one", "elsewhere"), ("two", "elsewhere"), ("cycle", "projects"):
        (root / name).symlink_to(tmp_path / target)
    (inventory := Inventory()).add_path(root)
    assert (len(inventory.sources), inventory.skipped_files, inventory.failed_files) == (1, [], [])


def test_opencode_shows_a_shell_command_as_the_users(tmp_path):
    export = agent_files.build_opencode_export(1)
    text = "The following tool was executed by the user"
    export["messages"][0]["parts"] = [{"type": "text", "text": text, "synthetic": True}]
    (path := tmp_path / "a.json").write_text(json.dumps(export))
    assert list_texts(read_file(path)[1]) == ["U:!ls", "A:", "T:a.txt"]


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "sqlite"])
def test_opencode(tmp_path, version, encoding):
    if encoding == "sqlite":
        path = agent_files.write_opencode_database(tmp_path / "a ?#%.db")
    else:
        path = tmp_path / "a.json"
        export = agent_files.build_opencode_export(version)
        path.write_text(json.dumps(dict(reversed(export.items())), indent=2), encoding)
    content = path.read_bytes()
    transcript, messages, compaction = read_source(list_sources(path)[f"opencode:ses_{version}"])
    assert list_texts(messages) == ["U:look", "A:", "T:a.txt"]
    assert (transcript.title, transcript.workspace) == ("Named", "/work/app")
    assert (messages[0].images, messages[1].thinking_content) == ([IMAGE], "hm")
    assert list_calls(messages[1]) == [("bash", '{"command":"ls"}')]
    assert compaction == Compaction("SUMMARY", 3)
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], content)


def test_opencode_is_read_through_its_write_ahead_log_without_a_checkpoint(tmp_path):
    path = agent_files.write_opencode_database(tmp_path / "opencode.db")
    with closing(sqlite3.connect(path, autocommit=True)) as writer:
        writer.execute("UPDATE session SET title = 'Only in the log'")
        files = [path, tmp_path / "opencode.db-wal"]
        contents = [file.read_bytes() for file in files]
        assert read_source(list_sources(path)["opencode:ses_1"])[0].title == "Only in the log"
        assert [file.read_bytes() for file in files] == contents


def test_an_empty_file_is_skipped_as_having_no_messages(tmp_path):
    (path := tmp_path / "a.jsonl").touch()
    (inventory := Inventory()).add_path(tmp_path)
    assert (inventory.skipped_files, inventory.failed_files) == ([(path, "it has no messages")], [])


def test_invalid_lines_are_reported_but_a_torn_last_line_is_not(tmp_path, monkeypatch):
    monkeypatch.setattr(jsonl, "MAX_LINE_BYTES", 1000)
    records = build_claude_chain("q\ud800", "a")
    records[1:1] = [{"padding": "x" * 3000}]
    records.append(build_claude_record("b", "a", "assistant", agent_files.build_claude_call("one")))
    path = write_records(tmp_path / "a.jsonl", records)
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b'\n{"type":"us')
    transcript, messages, _ = read_file(path)
    assert list_texts(messages) == ["U:q\ufffd", "A:a", "A:", f"T:{NO_OUTCOME_RESULT}"]
    assert [warning[:17] for warning in transcript.warnings] == ["line 2 is invalid"]


def measure_peak_bytes(path, char_count):
    [source] = list_sources(path).values()
    tracemalloc.start()
    try:
        messages = MessageAssembler().iter_messages(source.read_transcript().iter_entries())
        assert sum(len(message.content) for message in messages) == char_count
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_large_file_is_streamed(tmp_path):
    records = build_claude_chain(*map(str, range(300)))
    for record in records:
        record["message"]["content"] = "x" * 100_000
    assert measure_peak_bytes(write_records(tmp_path / "a.jsonl", records), 30_000_000) < 10_000_000


def test_the_messages_of_an_export_are_decoded_one_at_a_time(tmp_path):
    message = {"type": "user", "text": "😀".ljust(100_000)}  # four bytes for each character
    export = {"info": {"id": "ses_1"}, "messages": [message] * 200}
    (path := tmp_path / "a.json").write_text(json.dumps(export))
    assert measure_peak_bytes(path, 20_000_000) < 3 * path.stat().st_size


def mutate_value(value, rng):
    if rng.random() < 0.02:
        return rng.choice([None, True, -1, 10**30, 1e300, "", "one", "\0\ud800", [], [[]], {}])
    if isinstance(value, dict):
        return {key: mutate_value(item, rng) for key, item in value.items() if rng.random() > 0.02}
    if isinstance(value, list):
        items = [mutate_value(item, rng) for item in value]
        return rng.choices(items, k=len(items) + 1) if items and rng.random() < 0.2 else items
    return value


@pytest.mark.parametrize("format_index", range(5))
def test_a_mutated_file_gives_valid_messages_or_a_reason(tmp_path, format_index):
    rng, valid_count = random.Random(format_index), 0
    for _ in range(300):
        if format_index < len(RECORD_BUILDERS):
            records = mutate_value(RECORD_BUILDERS[format_index](), rng)
            records = records if isinstance(records, list) else []
            path, text = tmp_path / "a.jsonl", "\n".join(map(json.dumps, records))
        else:
            export = mutate_value(agent_files.build_opencode_export(format_index - 2), rng)
            path, text = tmp_path / "a.json", json.dumps(export)
        content = bytearray(text.encode())
        if content and rng.random() < 0.3:
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        for source in list_sources(path).values():
            _, messages, compaction = read_source(source)
            parsed = parse_export(encode_json(SessionExport("mao-session/1", None, messages)))
            assert len(parsed.messages) == len(messages)
            if compaction:
                assert all(m.role != "TOOL" for m in messages[compaction.message_count :][:1])
            valid_count += bool(messages)
    assert valid_count > 100
