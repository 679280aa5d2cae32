"""Listing and search."""

import json

import pytest

from mao_protocol import limits
from tests.support.api import ApiResponseError


def get_ids(rows):
    return [row["id"] for row in rows]


async def import_conversation(user, *texts, **document):
    roles = ("USER", "ASSISTANT")
    messages = [{"role": roles[index % 2], "content": text} for index, text in enumerate(texts)]
    return (await user.import_session(messages=messages, **document))["id"]


async def search_sessions(user, keyword, **query):
    return (await user.get("/sessions/search", keyword=keyword, **query))["items"]


async def test_pagination_returns_each_session_once_with_equal_timestamps(user):
    times = [f"2026-01-0{day}T00:00:00+08:00" for day in (2, 1, 2, 2, 3, 1, 2)]
    created = [
        (time, (await user.import_session(session={"updatedAt": time}))["id"]) for time in times
    ]
    expected = [session_id for _, session_id in sorted(created, reverse=True)]
    assert get_ids(await user.get("/sessions")) == expected
    listed_ids, cursor = [], ""
    while True:
        page = await user.get("/sessions", limit=2, cursor=cursor)
        assert page["total"] == 7
        listed_ids += get_ids(page["items"])
        if not page["hasMore"]:
            break
        cursor = page["nextCursor"]
    assert listed_ids == expected


async def test_list_applies_filters_and_reports_any_unfiltered(user):
    async def get_page(**query):
        return await user.get("/sessions", limit=20, **query)

    assert (await get_page())["anyUnfiltered"] is False
    paths = "/w_", "/w_/sub", "/w_2", "/wx/sub", "/"
    created = [
        (await user.create_session(executionMode="LOCAL", workspace=path))["id"] for path in paths
    ]
    assert get_ids((await get_page(workspaceWithin="/w_/"))["items"]) == [created[1], created[0]]
    assert get_ids((await get_page(workspaceWithin="/w_", excludeId=created[1]))["items"]) == [
        created[0]
    ]
    assert (await get_page(workspaceWithin="/"))["total"] == 5
    empty_page = await get_page(executionMode="CLOUD")
    assert (empty_page["total"], empty_page["anyUnfiltered"]) == (0, True)
    assert (await get_page(executionMode="CLOUD", keyword="absent"))["anyUnfiltered"] is False


async def test_total_is_capped_at_1000(user, run_sql):
    await run_sql(
        "INSERT INTO session (owner, agent, title) SELECT $1, 1, 't' FROM generate_series(1, 1001)",
        user.id,
    )
    page = await user.get("/sessions", limit=1000)
    assert (len(page["items"]), page["total"], page["totalCapped"]) == (100, 1000, True)


async def test_list_order_changes_on_message_but_not_on_rename_or_mark_read(user):
    first, second = [(await user.create_session())["id"] for _ in range(2)]
    await (await user.open_socket()).run_turn(first, "hello")
    assert get_ids(await user.get("/sessions")) == [first, second]
    await user.patch(f"/sessions/{second}", json={"title": "renamed"})
    await user.put(f"/sessions/{first}/read")
    assert [(s["id"], s["unread"]) for s in await user.get("/sessions")] == [
        (first, False),
        (second, False),
    ]
    await user.put(f"/sessions/{second}/archive")
    assert get_ids(await user.get("/sessions")) == [first]
    assert get_ids(await user.get("/sessions", status="ARCHIVED")) == [second]
    await user.put(f"/sessions/{second}/unarchive")
    assert get_ids(await user.get("/sessions")) == [first, second]


TEXTS = [
    "修复baseUrl登录问题",
    "100% sure",
    "snake_case",
    "C:\\temp",
    "ÉCOLE Привет",
    "录登 snakeXcase",
]
EXPECTED_INDEXES = {
    "登录": [0],
    "登": [5, 0],
    "baseurl": [0],
    "L登": [0],
    "登录问题": [0],
    " BASEURL ": [0],
    "%": [1],
    "_": [2],
    "e_c": [2],
    "\\": [3],
    "é": [4],
    "пр": [4],
    "'; --": [],
    "\0": [],
}


async def test_keywords_are_literal_and_ignore_case_in_titles_and_messages(user, user_factory):
    created = [await import_conversation(user, text) for text in TEXTS]
    await import_conversation(user_factory(), " ".join(TEXTS))
    for keyword, indexes in EXPECTED_INDEXES.items():
        expected = [created[index] for index in indexes]
        assert get_ids(await user.get("/sessions", keyword=keyword)) == expected, keyword
        assert get_ids(await search_sessions(user, keyword)) == expected, keyword


@pytest.mark.parametrize(
    ("text", "keyword"),
    [
        ("η οδος μας", "ΟΔΟΣ"),
        ("Η ΟΔΟΣ ΜΑΣ", "οδος"),
        ("die Straße", "STRASSE"),
        ("İSTANBUL", "istanbul"),
        ("ışık", "IŞIK"),
        ("ＡＢＣ登录", "ａｂｃ"),
        ("修复Login页面", "复lOGIN页"),
        ("cafe\u0301 menu", "CAFÉ"),
        ("\u304b\u3099っこう", "がっこう"),
        ("Fuß", "SS"),
    ],
)
async def test_keyword_matches_other_case_and_normal_form_in_any_script(user, text, keyword):
    session_id = await import_conversation(user, text)
    await import_conversation(user, "修复 login 页面")
    assert get_ids(await user.get("/sessions", keyword=keyword)) == [session_id]
    [hit] = await search_sessions(user, keyword)
    assert (hit["id"], hit["snippet"]) == (session_id, text)


async def test_terms_match_in_any_order_within_one_message_or_title(user):
    async def search_terms(terms):
        hits = (await user.get("/sessions/search", terms=terms))["items"]
        return [(hit["id"], "messageId" in hit) for hit in hits]

    titled = await import_conversation(user, "hi", session={"title": "Slow query on invoices"})
    said = await import_conversation(user, "hi", "The invoices page is slow: 登录 too")
    await import_conversation(user, "slow", "invoices")
    assert await search_terms("slow invoices") == [(said, True), (titled, False)]
    assert await search_terms("登录  INVOICES") == [(said, True)]
    assert await search_terms('"query on" slow') == [(titled, False)]
    assert await search_terms("“slow invoices”") == []
    assert await search_sessions(user, "slow invoices") == []
    with pytest.raises(ApiResponseError, match="terms: must not be blank"):
        await search_terms('""')


async def test_terms_snippet_has_whole_words_around_match_after_expanding_characters(user):
    await import_conversation(user, "hi", "Straße " * 200 + "needle" + " elephant" * 20)
    [hit] = (await user.get("/sessions/search", terms="needle"))["items"]
    words = hit["snippet"].removeprefix("…").removesuffix("…").split()
    assert set(words) == {"Straße", "needle", "elephant"}


@pytest.mark.parametrize("repeat_count", [1, 30], ids=["a rare word", "a common word"])
async def test_search_pages_return_each_session_once(user, repeat_count):
    created = [await import_conversation(user, *["plum"] * repeat_count) for _ in range(41)]
    pages = [await user.get("/sessions/search", terms="plum")]
    while cursor := pages[-1].get("nextCursor"):
        pages.append(await user.get("/sessions/search", terms="plum", cursor=cursor))
    assert [len(page["items"]) for page in pages] == [20, 20, 1]
    assert [hit["id"] for page in pages for hit in page["items"]] == created[::-1]


@pytest.mark.parametrize("newer_count", [90, 150, 450], ids="{} newer sessions".format)
@pytest.mark.parametrize("repeat_count", [30, 90], ids="{} matches in each".format)
async def test_search_finds_common_word_that_only_old_sessions_contain(
    user, run_sql, newer_count, repeat_count
):
    created = [await import_conversation(user, *["quince"] * repeat_count) for _ in range(25)]
    await run_sql(
        "INSERT INTO session (owner, agent, title, message_count)"
        " SELECT $1, 1, 't', 1 FROM generate_series(1, $2)",
        user.id,
        newer_count,
    )
    first_page = await user.get("/sessions/search", keyword="quince")
    last_page = await user.get(
        "/sessions/search", keyword="quince", cursor=first_page["nextCursor"]
    )
    assert get_ids(first_page["items"] + last_page["items"]) == created[::-1]
    assert "nextCursor" not in last_page


async def test_search_finds_keyword_in_message_40_with_snippet(user):
    session_id = await import_conversation(
        user, *["filler"] * 39, "a" * 30 + "Needle" + "b" * 30, "more"
    )
    [hit] = await search_sessions(user, "needle")
    assert (hit["id"], hit["snippet"]) == (session_id, "…" + "a" * 25 + "Needle" + "b" * 25 + "…")
    assert (await search_sessions(user, "more"))[0]["snippet"] == "more"


@pytest.mark.parametrize("repeat_count", [1, 2100], ids=["a rare word", "a common word"])
async def test_search_excludes_tool_inherited_and_deleted_content(user, repeat_count):
    def build_side_task(**message):
        return {"format": "mao-session/1", "messages": [{"role": "USER", **message}]}

    calls = '[{"id": "c", "function": {"name": "shell"}}]'
    await user.import_session(
        messages=[
            {"role": "ASSISTANT", "content": "", "thinkingContent": "kiwi", "toolCalls": calls},
            {"role": "TOOL", "content": "kiwi", "toolCallId": "c"},
        ]
    )
    await user.delete(f"/sessions/{await import_conversation(user, 'kiwi')}")
    archived = await import_conversation(user, "kiwi", session={"status": "ARCHIVED"})
    side_tasks = [
        build_side_task(content="kiwi", inherited=True),
        build_side_task(content="a kiwi of its own"),
    ]
    parent = await import_conversation(user, *["kiwi"] * repeat_count, sideTasks=side_tasks)
    side_task_hit, parent_hit = await search_sessions(user, "KIWI")
    assert (side_task_hit["snippet"], side_task_hit["parentSessionId"]) == (
        "a kiwi of its own",
        parent,
    )
    assert parent_hit["id"] == parent
    assert get_ids(await search_sessions(user, "kiwi", status="ARCHIVED")) == [archived]


async def test_round_pagination_returns_all_messages_in_order(user):
    roles = ["ASSISTANT", *["USER", "ASSISTANT"] * 5]
    messages = [{"role": role, "content": str(index)} for index, role in enumerate(roles)]
    path = f"/sessions/{(await user.import_session(messages=messages))['id']}/messages"
    newest_page = await user.get(path, roundLimit=3)
    older_page = await user.get(
        path, roundLimit=2, beforeMessageId=newest_page["nextBeforeMessageId"]
    )
    assert [int(m["content"]) for m in older_page["messages"] + newest_page["messages"]] == list(
        range(11)
    )
    assert (len(newest_page["messages"]), newest_page["hasMore"], older_page["hasMore"]) == (
        6,
        True,
        False,
    )
    with pytest.raises(ApiResponseError, match="beforeMessageId"):
        await user.get(path, beforeMessageId=10**12)


async def test_brief_rounds_keep_text_and_omit_payloads(user):
    payload = "BULK"
    calls = json.dumps([{"id": "c", "function": {"name": "shell", "arguments": payload}}])
    changes = [{"path": "a.py", "patchContent": payload, "afterContent": payload}]
    tool_fields = {"thinkingContent": payload, "toolCalls": calls, "fileChanges": changes}
    session = await user.import_session(
        messages=[
            {"role": "USER", "content": "asked", "images": [payload, payload]},
            {"role": "ASSISTANT", "content": "answered", **tool_fields},
            {"role": "TOOL", "content": payload, "toolCallId": "c"},
        ]
    )
    messages = (await user.get(f"/sessions/{session['id']}/messages", brief=1))["messages"]
    assert [message["content"] for message in messages] == ["asked", "answered", ""]
    assert (messages[0]["images"], messages[1]["fileChanges"][0]["path"]) == (["", ""], "a.py")
    assert payload not in json.dumps(messages)


@pytest.mark.parametrize(
    ("message_count", "content_length", "expected_lengths"),
    [(7, 3 * limits.MIB, [3, 3, 1]), (limits.MESSAGES_PER_PAGE + 2, 1, [5000, 2])],
    ids=["bytes", "messages"],
)
async def test_page_of_one_large_round_is_bounded(
    user, message_count, content_length, expected_lengths
):
    messages = [{"role": "ASSISTANT", "content": "", "thinkingContent": "x" * content_length}]
    messages = [messages[0] | {"role": "USER"}, *messages * (message_count - 1)]
    path = f"/sessions/{(await user.import_session(messages=messages))['id']}/messages"
    pages = [await user.get(path)]
    while pages[-1]["hasMore"]:
        pages.append(await user.get(path, beforeMessageId=pages[-1]["nextBeforeMessageId"]))
    assert [len(page["messages"]) for page in pages] == expected_lengths
    assert pages[-1]["messages"][0]["role"] == "USER"
