import pytest

from tests.contract.conftest import ACCOUNT
from tests.contract.test_rest_contract import capture_error, get_contents, get_titles


@pytest.mark.parametrize(
    ("query", "expected_contents", "expected_earlier_count", "has_next"),
    [
        ({"roundLimit": 1}, ["q3", "a3"], 2, False),
        ({"messageLimit": 1}, ["a3"], 3, False),
        ({"fromRound": 1, "roundLimit": 1}, ["q1", "a1"], 0, True),
        ({"fromRound": 2, "messageLimit": 1}, ["q2"], 1, True),
        ({"fromRound": 3}, ["q3", "a3"], 2, False),
    ],
)
async def test_page_is_numbered(
    context, query, expected_contents, expected_earlier_count, has_next
):
    page = await context.user.get(f"/sessions/{context.ids['main']}/messages", numbered=1, **query)
    assert get_contents(page["messages"]) == expected_contents
    assert (page["earlierRoundCount"], page["roundCount"]) == (expected_earlier_count, 3)
    assert (page["hasMore"], "nextFromMessageId" in page) == (expected_earlier_count > 0, has_next)


async def test_forward_pages_cover_history_once(context):
    path = f"/sessions/{context.ids['main']}/messages"
    first = await context.user.get(path, fromRound=1, messageLimit=3)
    cursor = first["nextFromMessageId"]
    second = await context.user.get(path, fromMessageId=cursor, numbered=1)
    expected = await context.user.fetch_history(context.ids["main"])
    assert first["messages"] + second["messages"] == expected
    assert (second["earlierRoundCount"], "roundCount" in first) == (2, False)
    error = await capture_error(context.user.get(path, fromRound=4))
    assert error == (200, 2001, "invalid_parameter")


async def test_empty_session_has_no_rounds(context):
    path = f"/sessions/{context.ids['inside']}/messages"
    for query in {}, {"fromRound": 1}:
        page = await context.user.get(path, numbered=1, **query)
        assert (page["messages"], page["earlierRoundCount"], page["roundCount"]) == ([], 0, 0)


async def test_search_within_session_finds_nearest_message(context):
    ids = [message["id"] for message in await context.user.fetch_history(context.ids["main"])]
    path = f"/sessions/{context.ids['main']}/messages/search"
    for query, expected_id in (
        ({"keyword": "Q"}, ids[0]),
        ({"keyword": "q", "startMessageId": ids[0]}, ids[2]),
        ({"keyword": "q", "backward": 1}, ids[4]),
        ({"keyword": "q", "backward": 1, "startMessageId": ids[4]}, ids[2]),
        ({"keyword": "a needle"}, ids[3]),
        ({"keyword": "needle", "startMessageId": ids[3]}, None),
        ({"keyword": "%"}, None),
    ):
        assert (await context.user.get(path, **query)).get("messageId") == expected_id
    assert await capture_error(context.user.get(path)) == (200, 2002, "missing_parameter")


async def test_terms_match_in_any_order_and_phrases_literally(context):
    async def search_terms(terms):
        return (await context.user.get("/sessions/search", terms=terms))["items"]

    messages = await context.user.fetch_history(context.ids["main"])
    for terms in "needle a2", '"a needle" has':
        [hit] = await search_terms(terms)
        assert (hit["title"], hit["messageId"]) == (ACCOUNT.sessions[0].title, messages[3]["id"])
    assert await search_terms('"needle a2"') == await search_terms("needle q3") == []
    [hit] = await search_terms("done 100%")
    assert (hit["snippet"], hit.get("messageId")) == ("100% done", None)


async def test_search_paginates_beyond_twenty(context):
    text = "wordy " * 10 + "paged" + " wordy" * 10
    titles = [f"{text} {number}" for number in range(21)]
    for title in titles:
        await context.user.create_session(title=title)
    first = await context.user.get("/sessions/search", terms="paged")
    last = await context.user.get("/sessions/search", terms="paged", cursor=first["nextCursor"])
    assert get_titles(first["items"] + last["items"]) == titles[::-1]
    assert (len(last["items"]), last.get("nextCursor")) == (1, None)
    assert last["items"][0]["snippet"] == f"…{'wordy ' * 6}paged{' wordy' * 6}…"
