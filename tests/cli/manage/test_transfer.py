import asyncio
import json
import resource
import stat
import time
from html import escape
from pathlib import Path

import asyncpg
import pytest
from markdown_it import MarkdownIt

from mao_agent.client.rest import RestClient
from mao_agent.client.rest_transport import create_unreachable_error
from mao_agent.commands.manage.transfer import _localize_timestamps
from mao_protocol.objects import Message
from mao_protocol.wire import decode_json, encode_json
from tests.support.model import build_tool_call, embed_replies, generate_marker

JSON_FLAGS = "--output-format", "json"
TOOL_CALLS = [{"id": name, "function": {"name": "shell", "arguments": "{}"}} for name in "ab"]
FILE_CHANGE = {"path": "a_b.py", "linesAdded": 1, "diffMode": "PATCH", "patchContent": "+x\n"}
ROUND_MESSAGES = [
    {"role": "USER", "content": "你好 😀\r\n", "images": ["data:image/png;base64,AAAA"]},
    {
        "role": "ASSISTANT",
        "content": "```py\nleft open",
        "thinkingContent": "hm",
        "toolCalls": json.dumps(TOOL_CALLS),
        "fileChanges": [FILE_CHANGE],
        "createdAt": "2024-02-29T23:59:59.123456+08:00",
    },
    {"role": "TOOL", "content": '{"output":"```"}', "toolCallId": "a"},
    {"role": "TOOL", "content": "\n```\n# not a heading", "toolCallId": "b"},
]
# Fields that an import does not preserve.
VOLATILE_FIELDS = {
    "id",
    "parentSessionId",
    "phase",
    "unread",
    "treeUnread",
    "elapsedMs",
    "contextTokens",
    "usage",
}


def strip_volatile_fields(value):
    if isinstance(value, dict):
        return {
            key: strip_volatile_fields(item)
            for key, item in value.items()
            if key not in VOLATILE_FIELDS
        }
    return [strip_volatile_fields(item) for item in value] if isinstance(value, list) else value


def import_and_export(run_cli, file):
    return run_cli(
        "session", "export", run_cli("session", "import", file, *JSON_FLAGS).json["id"]
    ).json


@pytest.fixture
async def small_session_id(user):
    side = {
        "format": "mao-session/1",
        "session": {"title": "aside"},
        "messages": ROUND_MESSAGES[:1],
    }
    session = await user.import_session(
        session={"title": "<b>*登录*</b>"},
        messages=ROUND_MESSAGES,
        todos=[{"content": "one", "status": "completed"}],
        sideTasks=[side],
    )
    return session["id"]


async def test_export_import_round_trip_preserves_session(run_cli, user):
    settings = {"executionMode": "LOCAL", "workspace": "/srv/项目", "permissionLevel": "SMART"}
    root = (
        await user.import_session(session=settings | {"summary": "s"}, messages=ROUND_MESSAGES * 60)
    )["id"]
    socket = await user.open_socket()
    plan = {"calls": [build_tool_call("task_create", items=[{"content": "a"}, {"content": "b"}])]}
    await socket.run_turn(root, embed_replies("plan", plan, {"reasoning": "so", "text": "planned"}))
    forked = await socket.create_side_task(root, "fork", contextMode="fork")
    await socket.read_until_run_end(forked)
    await socket.read_until_run_end(
        await socket.create_side_task(forked, "nested", contextMode="summary")
    )
    await socket.read_until_run_end(archived := await socket.create_side_task(root, "fresh"))
    await user.put(f"/sessions/{archived}/archive")

    assert run_cli("session", "export", root, "-o", "a.json") == (0, "", "")
    assert stat.S_IMODE(Path("a.json").stat().st_mode) == 0o600
    exported = json.loads(Path("a.json").read_bytes())
    assert exported["messages"] == await user.fetch_history(root)
    assert len(exported["messages"]) == 244
    assert [side["session"]["status"] for side in exported["sideTasks"]] == ["ACTIVE", "ARCHIVED"]
    assert "planned" in exported["sideTasks"][0]["sideTasks"][0]["session"]["inheritedSummary"]
    assert strip_volatile_fields(import_and_export(run_cli, "a.json")) == strip_volatile_fields(
        exported
    )


def test_import_accepts_other_encodings_and_formatting(run_cli, small_session_id):
    exported = run_cli("session", "export", small_session_id).json
    text = json.dumps(exported, ensure_ascii=False, indent="\t", sort_keys=True)
    for content in (
        text.replace("\n", "\r\n").encode("utf-8-sig"),
        text.encode("utf-16"),
        json.dumps(exported).encode(),
    ):
        Path("saved.json").write_bytes(content)
        assert strip_volatile_fields(
            import_and_export(run_cli, "saved.json")
        ) == strip_volatile_fields(exported)


def test_import_accepts_minimal_document_and_null_fields(run_cli):
    message = {"role": "user", "content": "First line\nmore", "tokenCount": None}
    document = {"format": "mao-session/1", "messages": [message], "todos": None}
    Path("a.json").write_text(json.dumps(document))
    assert run_cli("session", "import", "a.json", *JSON_FLAGS).json["title"] == "First line"


DOCUMENT_PREFIX = '{"format": "mao-session/1",\n'


@pytest.mark.parametrize(
    ("content", "expected_error"),
    [
        (b"", "line 1, column 1"),
        (DOCUMENT_PREFIX + '"messages": [,]}', "line 2, column 14"),
        ((DOCUMENT_PREFIX + '"session": {"title": "登录"}}').encode("gbk"), "line 2 is not UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "object"),
        (
            DOCUMENT_PREFIX + '"messages": [{"role": "USER", "content": "a"}], "messages": []}',
            "twice",
        ),
        (DOCUMENT_PREFIX + '"session": {"elapsedMs": NaN}}', "session.elapsedMs"),
        ('{"messages": []}', "format"),
        ('{"format": "mao-session/2"}', "format"),
        (DOCUMENT_PREFIX + '"messages": [{"role": "USER", "text": "hi"}]}', "messages[0]"),
        (DOCUMENT_PREFIX + '"messages": [{"role": "USER", "content": 1}]}', "messages[0].content"),
        (
            DOCUMENT_PREFIX
            + f'"sideTasks": [{DOCUMENT_PREFIX} "messages": [{{"role": "X", "content": ""}}]}}]}}',
            "sideTasks[0].messages[0].role",
        ),
    ],
    ids=lambda value: value[-24:] if isinstance(value, str) else "bytes",
)
async def test_import_rejects_invalid_file_with_error_location(
    run_cli, user, content, expected_error
):
    Path("x.json").write_bytes(content if isinstance(content, bytes) else content.encode())
    result = run_cli("session", "import", "x.json")
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.startswith("x.json was not imported: ")
    assert expected_error in result.stderr
    assert await user.get("/sessions") == []


def test_file_errors_are_reported_and_keep_existing_export(run_cli, small_session_id):
    assert "No such file" in run_cli("session", "import", "missing.json").stderr
    assert (
        "Cannot write"
        in run_cli("session", "export", small_session_id, "-o", "missing/a.json").stderr
    )
    Path("kept.json").write_text("earlier export")
    assert run_cli("session", "export", 999999999, "-o", "kept.json").exit_code == 1
    assert Path("kept.json").read_text() == "earlier export"


def test_markdown_export_isolates_each_message(run_cli, small_session_id):
    run_cli("session", "export", small_session_id, "-o", "a.md")
    html = MarkdownIt().render(Path("a.md").read_text())
    assert html.startswith("<h1>&lt;b&gt;*登录*&lt;/b&gt;</h1>")
    assert html.count("<h1>") == 1
    assert '<code class="language-py">left open\n</code>' in html
    assert "a_b.py (+1 -0)" in html
    assert "<li>[x] one</li>" in html
    assert "<h2>aside</h2>" in html


async def test_markdown_export_escapes_html_and_images(run_cli, user):
    contents = ["<!-- open", "a <b>tag</b>", "![x](http://host.invalid/x)", "**bold** and `<code>`"]
    session = await user.import_session(
        messages=[{"role": "ASSISTANT", "content": text} for text in contents]
    )
    html = MarkdownIt().render(
        run_cli("session", "export", session["id"], "--format", "markdown").stdout
    )
    assert not any(tag in html for tag in ("<!--", "<b>", "<img"))
    assert "a &lt;b&gt;tag" in html
    assert "<strong>bold</strong> and <code>&lt;code&gt;</code>" in html


@pytest.mark.parametrize(
    ("role", "text"),
    [
        ("USER", "[INFO]: started"),
        ("USER", "see __init__.py"),
        ("USER", "1. first"),
        ("USER", "plain words, 好"),
        ("ASSISTANT", "[INFO]: started"),
        ("ASSISTANT", "a | b\n--|--\n`x | <img src=y>`"),
    ],
)
async def test_markdown_export_shows_text_as_written(run_cli, user, role, text):
    session = await user.import_session(
        session={"title": "t"}, messages=[{"role": role, "content": text}]
    )
    markdown = run_cli("session", "export", session["id"], "--format", "markdown").stdout
    assert escape(text, quote=False) in MarkdownIt().enable("table").render(markdown)


async def test_markdown_export_unescapes_tool_results(run_cli, user):
    result = json.dumps({"exit_code": 0, "output": 'one\n"two"\n'})
    messages = [*ROUND_MESSAGES[:2], {"role": "TOOL", "content": result, "toolCallId": "a"}]
    session = await user.import_session(messages=messages)
    markdown = run_cli("session", "export", session["id"], "--format", "markdown").stdout
    assert 'exit_code: 0\noutput:\none\n"two"\n```' in markdown


async def test_export_and_import_store_forked_history_once(run_cli, user, run_sql):
    text = generate_marker()
    messages = [{"role": role, "content": text} for role in ("USER", "ASSISTANT") * 60]
    source = await user.import_session(messages=messages, session={"title": "t"})
    socket = await user.open_socket()
    for _ in range(3):
        await socket.create_side_task(source["id"], "aside", contextMode="fork")
        await socket.read_until_run_end()
    run_cli("session", "export", source["id"], "-o", "a.json")
    assert Path("a.json").read_text().count(f'"content": "{text}"') == 120

    copy = run_cli("session", "import", "a.json", *JSON_FLAGS).json
    [(body_count,)] = await run_sql("SELECT count(*) FROM body WHERE content = $1", text)
    assert body_count == 240
    side_tasks = await user.get(f"/sessions/{copy['id']}/side-tasks")
    history = run_cli("session", "export", side_tasks[0]["id"]).json["messages"]
    assert [m.get("inherited", False) for m in history] == [True] * 120 + [False] * 2


@pytest.mark.parametrize(
    ("count", "expected"),
    [(5, "only 4 messages"), (2, "separates a tool call"), (10**9, "share more than")],
)
def test_import_rejects_invalid_shared_message_count(run_cli, count, expected):
    side_task = {"format": "mao-session/1", "sharedMessageCount": count}
    document = {"format": "mao-session/1", "messages": ROUND_MESSAGES, "sideTasks": [side_task]}
    Path("a.json").write_text(json.dumps(document))
    assert expected in run_cli("session", "import", "a.json").stderr


async def test_import_outlasts_request_timeout_and_retry_makes_no_duplicate(
    run_cli, user, database_url, monkeypatch
):
    Path("a.json").write_text(json.dumps({"format": "mao-session/1", "messages": ROUND_MESSAGES}))
    original_import = RestClient.import_session

    def lose_response(api, *arguments):
        original_import(api, *arguments)
        raise create_unreachable_error(api.server.url, ConnectionResetError())

    with monkeypatch.context() as patch:
        patch.setattr(RestClient, "import_session", lose_response)
        assert "Cannot reach" in run_cli("session", "import", "a.json").stderr

    # The repeated request waits for this lock, which outlasts the timeout.
    connection = await asyncpg.connect(database_url)
    await connection.execute("BEGIN; LOCK idempotency_key")
    release = asyncio.create_task(connection.execute("SELECT pg_sleep(0.6); COMMIT"))
    await asyncio.sleep(0)
    result = run_cli("session", "import", "a.json", "--timeout-ms", "200")
    await release
    await connection.close()
    assert (result.exit_code, len(await user.get("/sessions"))) == (0, 1)
    run_cli("session", "import", "a.json")
    assert len(await user.get("/sessions")) == 2


def test_naive_timestamps_get_local_time_zone():
    message = decode_json('{"role": "USER", "createdAt": "2027-01-02T21:32"}', Message)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "CST-8")
        time.tzset()
        encoded = encode_json(_localize_timestamps(message))
    time.tzset()
    assert b'"2027-01-02T21:32:00+08:00"' in encoded


def test_failed_write_keeps_existing_export(run_cli, small_session_id):
    Path("kept.json").write_text("earlier export")
    original_limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, original_limit[1]))  # as if the disk were full
    try:
        result = run_cli("session", "export", small_session_id, "-o", "kept.json")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, original_limit)
    assert "Cannot write" in result.stderr
    assert Path("kept.json").read_text() == "earlier export"
    assert not list(Path().glob(".mao-*"))
