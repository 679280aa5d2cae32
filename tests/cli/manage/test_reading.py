"""`session show --transcript` and the query syntax of `search`."""

import re

JSON_FLAGS = "--output-format", "json"


async def test_transcript_numbers_rounds_and_marks_inherited_ones(run_cli, user):
    paragraph = "word " * 60 + "end"
    messages = [
        {"role": "USER", "content": "first\x1b]0;title\x07", "inherited": True},
        {"role": "ASSISTANT", "content": paragraph, "thinkingContent": "hidden", "inherited": True},
        {"role": "USER", "content": "second"},
    ]
    side_task = {"format": "mao-session/1", "session": {"title": "aside"}, "messages": messages}
    parent = await user.import_session(sideTasks=[side_task])
    [child] = await user.get(f"/sessions/{parent['id']}/side-tasks")
    command = "session", "show", child["id"], "--transcript"
    assert re.sub(r" · \d{4}-.*", "", run_cli(*command).stdout).splitlines() == [
        *(f"#{child['id']} aside", "", "── Round 1 · inherited", "❯ first", "○ reasoning · 1 line"),
        *("", f"⏺ {paragraph}", "", "── Round 2", "❯ second"),
    ]
    assert "│ hidden" in run_cli(*command, "--verbose-tools").stdout
    assert len(run_cli(*command, *JSON_FLAGS).json["messages"]) == 3


async def test_search_takes_words_phrases_and_a_limit(run_cli, user):
    for _index in range(22):
        await user.import_session(messages=[{"role": "USER", "content": "Slow query on invoices"}])
    for arguments, expected_count in (
        (["invoices", "slow"], 20),
        (["invoices", "slow query", "-n", 21], 21),
        (['"slow query" invoices', "-n", 99], 22),
        (["slow invoices"], 0),
        (["slow", "--archived"], 0),
    ):
        result = run_cli("search", *arguments, *JSON_FLAGS)
        assert len({hit["id"] for hit in result.json}) == expected_count
        assert ("-n N" in result.stderr) == (expected_count in (20, 21))
