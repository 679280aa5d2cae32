"""Which sessions `/resume` lists and accepts: ids, keywords, the picker, mode and workspace."""

import pytest

from mao_agent.session.updates import SessionOpened
from tests.cli.session.switching_helpers import (
    FIRST_STATE,
    LIST_ROUTE,
    FakePicker,
    for_both_servers,
    get_error_text,
    get_state,
)


@pytest.mark.parametrize("argument", ["2", "#2", "２", " ＃２ ", "002", '"2024"', "“2024”"])
async def test_resume_accepts_id_formats_and_quoted_number(mock, start_client, argument):
    client = await start_client(mock.url)
    await client.chat.finder.select_session(argument, FakePicker())
    assert client.session_id == 2


@for_both_servers
async def test_d2_e3_other_mode_is_neither_listed_nor_opened(mock, start_client, local_options):
    cloud, local_client, picker = (
        await start_client(mock.url),
        await start_client(mock.url, **local_options),
        FakePicker(),
    )
    await cloud.chat.finder.select_session("", picker)
    assert sorted(picker.row_ids) == [1, 2, 3]
    assert "mao-agent resume 5" in await get_error_text(cloud.switch_session(5))
    assert "CLOUD mode, and this process in LOCAL" in await get_error_text(
        local_client.switch_session(1)
    )


@for_both_servers
async def test_d3_e4_only_sessions_inside_workspace_are_listed_and_opened(
    mock, start_client, local_options, workspace
):
    client, picker = await start_client(mock.url, **local_options), FakePicker(6)
    await client.chat.finder.select_session("", picker)
    assert picker.row_ids == [5, 6, 11, 12]
    assert picker.candidates.total == 4
    for outside in 7, 8, 9, 10:
        assert f"not inside {workspace}" in await get_error_text(client.switch_session(outside))
    assert f"is {workspace}2," in await get_error_text(client.switch_session(7))
    assert "is not a directory" in await get_error_text(client.switch_session(11))
    assert client.session_id == 6


@for_both_servers
async def test_d6_d7_picker_gets_newest_twenty_from_one_request(start_mock, start_client):
    rows = "".join(f"  - {{id: {n}, title: t, age: {n * 7 % 31}h}}\n" for n in range(1, 31))
    mock = start_mock(f"sessions:\n{rows}")
    client, picker = await start_client(mock.url, resume=9), FakePicker(4)
    assert await client.chat.finder.select_session("", picker)
    assert picker.row_ids == sorted({*range(1, 31)} - {9}, key=lambda n: n * 7 % 31)[:20]
    assert (picker.candidates.total, client.session_id) == (29, 4)
    [request] = mock.get_journal().get_requests(*LIST_ROUTE)
    assert (request.query["status"], request.query["limit"]) == ("ACTIVE", "20")


async def test_d10_e2_open_session_is_not_attached_again(mock, start_client):
    client = await start_client(mock.url, resume=1)
    mark = mock.get_journal_length()
    assert await get_error_text(client.switch_session(1)) == "Already in session #1"
    assert not mock.get_journal(mark).sent("subscribe", "unsubscribe")


@for_both_servers
async def test_d12_e14_one_hit_switches_and_several_open_picker(mock, start_client):
    client, picker = await start_client(mock.url), FakePicker()
    assert not await client.chat.finder.select_session("second", picker)
    assert sorted(picker.row_ids) == [2, 3]
    assert await client.chat.finder.select_session("FIRST", FakePicker())
    assert client.session_id == 1
    assert mock.get_journal().get_requests(*LIST_ROUTE)[-1].query["keyword"] == "FIRST"


async def test_resume_without_argument_opens_picker_for_single_candidate(start_mock, start_client):
    client, picker = (
        await start_client(start_mock("sessions: [{id: 1, title: t}]").url),
        FakePicker(),
    )
    await client.chat.finder.select_session("", picker)
    assert picker.row_ids == [1]


@pytest.mark.parametrize("argument", ["999", "0", "9" * 17, "9" * 5000])
async def test_e5_unknown_or_out_of_range_id_is_not_found(mock, start_client, argument):
    client = await start_client(mock.url, resume=1)
    assert (
        await get_error_text(client.chat.finder.select_session(argument, FakePicker()))
        == "Session not found."
    )
    assert get_state(client) == FIRST_STATE


async def test_e10_closing_picker_changes_nothing(mock, start_client):
    client = await start_client(mock.url, resume=1)
    assert not await client.chat.finder.select_session("", FakePicker(None))
    assert get_state(client) == FIRST_STATE


@for_both_servers
@pytest.mark.parametrize(
    ("others", "argument", "expected_prefix"),
    [
        ("", "", "没有可切换的会话。直接发消息继续当前会话。"),
        (", {title: t, mode: LOCAL, workspace: /ws}", "", "最近会话都与当前进程模式或工作区不匹配"),
        (", {title: t}", "xxx", "没有匹配「xxx」的会话"),
    ],
    ids=["e11", "e12", "e13"],
)
async def test_e11_e12_e13_empty_result_reports_cause(
    start_mock, start_client, monkeypatch, others, argument, expected_prefix
):
    monkeypatch.setenv("MAO_LANG", "zh")
    client = await start_client(
        start_mock(f"sessions: [{{id: 1, title: open}}{others}]").url, resume=1
    )
    message = await get_error_text(client.chat.finder.select_session(argument, FakePicker()))
    assert message.startswith(expected_prefix)
    assert ("/search xxx" in message) == bool(argument)


async def test_archived_session_and_side_task_open_with_their_status_and_type(mock, start_client):
    client = await start_client(mock.url)
    await client.switch_session(4)
    await client.switch_session(20)
    archived, side = (opened.session for opened in client.get_updates(SessionOpened))
    assert (archived.status, side.session_type, side.parent_session_id) == (
        "ARCHIVED",
        "SIDE_TASK",
        2,
    )
