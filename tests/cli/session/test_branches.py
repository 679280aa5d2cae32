"""A client follows rewinds and redos, also those that happen while it is offline."""

import pytest

from mao_agent.errors import CliError
from mao_agent.session.updates import HistoryRewound, MessagesMissed
from mao_protocol.branches import RedoRequest, RewindRequest
from tests.cli.session.test_recovery import start_outage


def get_last_contents(client, update_type):
    return [update.messages[-1].content for update in client.get_updates(update_type)]


@pytest.mark.parametrize("has_cursor", [False, True])
async def test_rewind_during_an_outage_is_shown_after_reconnect(mock, start_client, has_cursor):
    client = await start_client(mock.url, resume=2)
    if has_cursor:
        await client.run_turn("work")
    await start_outage(mock, client)
    client.rest.rewind_session(2, RewindRequest(3), "rewind")
    mock.release_gate("back")
    await client.wait_until(lambda: client.get_updates(HistoryRewound))
    assert get_last_contents(client, HistoryRewound) == ["B"]
    assert client.chat.foreground.last_reply == "B"
    client.rest.redo_rewind(2, RedoRequest(), "redo")
    await client.wait_until(lambda: client.get_updates(MessagesMissed))
    assert client.get_updates(MessagesMissed)[0].messages[0].content == "c"


async def test_rewind_returns_images_and_next_round_streams(mock, start_client):
    client = await start_client(mock.url)
    client.send_message("work", ["data:image/png;base64,AAAA"])
    await client.wait_for_run()
    branches = client.chat.branches
    await branches.apply_rewind(await branches.plan_rewind(await branches.list_rounds(), 1))
    assert client.updates[-1].messages[0].images == ("data:image/png;base64,AAAA",)
    assert [update.messages for update in client.get_updates(HistoryRewound)] == [[]]
    assert (await client.run_turn("work")).answer_text.endswith("All is done")


async def test_rewind_is_refused_if_another_client_added_a_round(mock, start_client):
    client, other_client = [await start_client(mock.url, resume=2) for _ in range(2)]
    branches = client.chat.branches
    change = await branches.plan_rewind(await branches.list_rounds(), 4)
    await other_client.run_turn("work")
    with pytest.raises(CliError, match="changed since the preview"):
        await branches.apply_rewind(change)
    assert len(client.rest.list_rounds(2).rounds) == 5
    assert client.returned_texts == []
