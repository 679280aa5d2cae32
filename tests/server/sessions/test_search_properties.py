"""Search results equal those of a brute-force search, whichever queries produce them."""

import random
from contextlib import suppress
from itertools import product

from mao_server.db.engine import open_pools
from mao_server.sessions import search_matches
from mao_server.sessions.search import search_messages
from tests.support.api import ApiResponseError

WORD_WEIGHTS = {"plum": 30, "Kiwi": 10, "登录": 6, "go": 4, "Straße": 2, "quince": 1, "filler": 30}
QUERIES = ["plum", "KIWI", "登录", "go", "strasse", "quince", "absent", "plum 登", "kiwi go"]
SELECT_SESSIONS = """
    SELECT id, title, status,
        ARRAY(
            SELECT (message.id, content) FROM message JOIN body ON body.id = message.body
            WHERE message.session = session.id AND position > inherited_through AND role <> 'TOOL'
            ORDER BY position DESC
        ) AS messages,
        ARRAY(
            SELECT (rewind.id, content)
            FROM rewind, unnest(roles, bodies) item (role, body) JOIN body ON body.id = item.body
            WHERE rewind.session = session.id AND role <> 'TOOL' ORDER BY rewind.id DESC
        ) AS undone_messages
    FROM session WHERE owner = $1 AND deleted_at IS NULL ORDER BY updated_at DESC, id DESC
"""


def generate_text(generator):
    return " ".join(generator.choices(list(WORD_WEIGHTS), list(WORD_WEIGHTS.values()), k=2))


def generate_document(generator, inherited_messages=()):
    messages = [message | {"inherited": True} for message in inherited_messages]
    for _ in range(generator.randint(1, 3)):
        calls = '[{"id": "c", "function": {"name": "shell"}}]'
        messages += [
            {"role": "USER", "content": generate_text(generator)},
            {"role": "ASSISTANT", "content": generate_text(generator), "toolCalls": calls},
            {"role": "TOOL", "content": " ".join(WORD_WEIGHTS), "toolCallId": "c"},
        ]
    time = f"2026-01-0{generator.randint(1, 9)}T00:00:00Z"
    session = {"title": generate_text(generator), "updatedAt": time}
    return {"format": "mao-session/1", "session": session, "messages": messages}


async def create_sessions(user, generator, root_count):
    for _ in range(root_count):
        document = generate_document(generator)
        side_tasks = [
            generate_document(generator, document["messages"])
            for _ in range(generator.randint(0, 2))
        ]
        root_id = (await user.import_session(**document, sideTasks=side_tasks))["id"]
        ids = [root_id, *(task["id"] for task in await user.get(f"/sessions/{root_id}/side-tasks"))]
        for action in generator.choices(["fork", "rewind", "archive", "delete"], [3, 4, 1, 1], k=2):
            path, round_number = f"/sessions/{generator.choice(ids)}", generator.randint(1, 3)
            with suppress(ApiResponseError):  # the session is deleted, or lacks that round
                if action == "archive":
                    await user.put(f"{path}/archive")
                elif action == "delete":
                    await user.delete(path)
                else:
                    await user.post(f"{path}/{action}", json={"round": round_number})


def iterate_expected_hits(sessions, query, include_titles):
    def is_match(text):
        return all(term in text.casefold() for term in query.casefold().split())

    def find_id(messages):
        return next((row_id for row_id, content in messages if is_match(content)), None)

    for session in sessions:
        message_id = find_id(session["messages"])
        rewind_id = None if message_id else find_id(session["undone_messages"])
        if message_id or rewind_id or (include_titles and is_match(session["title"])):
            yield session["id"], message_id, rewind_id


async def fetch_all_hits(owner_id, status, keyword, terms):
    pages = [await search_messages(owner_id, status, keyword, terms, None)]
    while cursor := pages[-1].next_cursor:
        pages.append(await search_messages(owner_id, status, keyword, terms, cursor))
    return [(hit.id, hit.message_id, hit.rewind_id) for page in pages for hit in page.items]


async def test_search_equals_brute_force(user, user_factory, database_url, run_sql, monkeypatch):
    generator = random.Random(1)
    await create_sessions(user, generator, 30)
    await create_sessions(user_factory(), generator, 2)
    sessions = await run_sql(SELECT_SESSIONS, user.id)
    hits = []
    async with open_pools(database_url):
        for limits, status, query in product(
            [(1, 1), (2, 25), (500, 100)], ["ACTIVE", "ARCHIVED"], QUERIES
        ):
            monkeypatch.setattr(search_matches, "_FIRST_BODY_LIMIT", limits[0])
            monkeypatch.setattr(search_matches, "_FIRST_SESSION_LIMIT", limits[1])
            include_titles = " " in query or generator.random() < 0.5
            arguments = (None, query) if include_titles else (query, None)
            scope = [session for session in sessions if session["status"] == status]
            expected = list(iterate_expected_hits(scope, query, include_titles))
            assert await fetch_all_hits(user.id, status, *arguments) == expected, (limits, query)
            hits += expected
    hit_kinds = {(bool(message_id), bool(rewind_id)) for _, message_id, rewind_id in hits}
    assert hit_kinds == {(True, False), (False, True), (False, False)}
