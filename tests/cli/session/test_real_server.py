"""The client against the real server and PostgreSQL."""

import asyncio

import pytest
from websockets.asyncio.client import connect

from mao_agent.errors import CliError
from mao_agent.session.updates import (
    MessagesMissed,
    MessagesReturned,
    Notice,
    SessionOpened,
    SideTaskEnded,
)
from mao_protocol.transcript import AnswerText, PromptText, StepRestarted
from tests.support.model import build_counted_text, build_tool_call, embed_replies, generate_marker


@pytest.fixture
def connect_client(start_client, user):
    return lambda **options: start_client(user.url, user.token, **options)


def build_messages(*texts):
    roles = ["USER", "ASSISTANT"] * len(texts)
    return [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]


async def test_disconnect_after_each_frame_loses_and_duplicates_nothing(
    connect_client, monkeypatch
):
    monkeypatch.setattr("mao_agent.client.websocket._MAX_DELAY_SECONDS", 0)
    sockets = []

    async def record_socket(*args, **options):
        sockets.append(await connect(*args, **options))
        return sockets[-1]

    monkeypatch.setattr("mao_agent.client.websocket._DirectConnect", record_socket)
    client = await connect_client()
    receive_frame, remaining_frames, dropped_connection = client.chat.registry.route_frame, 0, None

    def drop_after_frames(frame):
        """After `remaining_frames` numbered frames, discard the rest of this connection."""
        nonlocal remaining_frames, dropped_connection
        if client.connection_count != dropped_connection:
            receive_frame(frame)
            remaining_frames -= bool(frame.seq)
            if frame.seq and not remaining_frames:
                dropped_connection = client.connection_count
                sockets[-1].transport.abort()

    client.chat.registry.route_frame = drop_after_frames
    turn = embed_replies(
        "go", {"text": ["a ", "b "], "calls": [build_tool_call("task_list")]}, {"count": 3}
    )
    for frame_count in range(1, 20):
        client.clear_updates()
        remaining_frames = frame_count
        run = await client.run_turn(turn)
        assert (client.answer_text, run.phase, len(run.tool_calls)) == (
            "a b " + build_counted_text(3),
            "COMPLETED",
            1,
        )
        assert not client.get_updates(StepRestarted | MessagesMissed)
    assert client.connection_count > 12


async def test_concurrent_clients_both_receive_both_runs(connect_client, user):
    session = (await user.create_session())["id"]
    clients = [await connect_client(resume=session), await connect_client(resume=session)]
    for client, name in zip(clients, "AB", strict=True):
        client.send_message(embed_replies(name, {"text": f"answer {name}.", "paceMs": 5}))
    for client in clients:
        await client.wait_for_run(2)
    history = await user.fetch_history(session)
    assert [message["role"] for message in history] == ["USER", "ASSISTANT"] * 2
    for client in clients:
        assert client.answer_text == history[1]["content"] + history[3]["content"]
        assert len(client.get_updates(PromptText)) == 1


async def test_killed_server_fails_run_and_retry_completes_it(
    start_client, start_server, fresh_database, user_factory, model
):
    server, gate = start_server(fresh_database), generate_marker("gate")
    user = user_factory(server)
    client = await start_client(user.url, user.token)
    client.send_message(embed_replies("go", {"count": 4, "gate": gate, "gateAfter": 2}))
    await client.wait_until(lambda: client.answer_text)
    server.kill()
    client.send_message("typed meanwhile")
    await client.wait_until(
        lambda: client.get_updates(MessagesReturned) or client.chat.foreground.channel.queue
    )
    client.chat.sender.clear_queue()
    start_server(fresh_database, "--port", user.url.rpartition(":")[2])
    await client.connect_socket()
    failed = await client.wait_for_run()
    assert failed.phase == "FAILED"
    assert failed.error
    await client.wait_until(lambda: client.chat.foreground.channel.is_synchronized)
    model.release_gate(gate)
    client.chat.sender.retry_run()
    assert (await client.wait_for_run(2)).answer_text == build_counted_text(4)


async def test_keyword_matches_title_literally(connect_client, user):
    titled = await user.import_session(session={"title": "修复baseUrl登录问题"})
    await user.import_session(session={"title": "100 percent"})
    client = await connect_client()
    for keyword in "登录", "baseurl":
        found = await client.chat.finder.list_candidates(keyword)
        assert [row.id for row in found.rows] == [titled["id"]]
    assert not (await client.chat.finder.list_candidates("100%")).rows


async def test_large_session_among_10000_opens_with_bounded_requests(connect_client, user, run_sql):
    large = await user.import_session(messages=build_messages(*["x" * 100_000] * 200))
    await run_sql(
        "INSERT INTO session (owner, agent, title, created_at, updated_at)"
        " SELECT owner, agent, 'old', '2020-01-01', '2020-01-01'"
        " FROM session, generate_series(1, 9999) WHERE id = $1",
        large["id"],
    )
    client = await connect_client(debug=True)

    async def pick_first_session(candidates):
        assert (len(candidates.rows), candidates.total, candidates.is_capped) == (20, 1000, True)
        return candidates.rows[0].id

    assert await client.chat.finder.select_session("", pick_first_session)
    assert (client.session_id, len(client.get_updates(SessionOpened)[0].recap)) == (large["id"], 6)
    [list_request] = [
        line for line in client.get_texts(Notice) if line.startswith("GET /sessions?")
    ]
    [history_request] = [line for line in client.get_texts(Notice) if "/messages" in line]
    assert "limit=20" in list_request
    assert "roundLimit=3" in history_request


async def test_selected_model_persists_and_removed_model_falls_back_to_default(
    connect_client, user, run_sql, model
):
    name = generate_marker("model")
    await run_sql(
        "INSERT INTO model (name, vendor_id, base_url, context_window) VALUES ($1, $1, $2, 9000)",
        name,
        model.url,
    )
    session = (await user.create_session())["id"]
    await (await connect_client(resume=session)).chat.sender.select_model(name.upper())
    attached = (await connect_client(resume=session)).chat.foreground
    assert (attached.model_name, attached.context_window) == (name, 9000)
    await run_sql("UPDATE model SET removed = true WHERE name = $1", name)
    client = await connect_client(resume=session)
    assert client.get_texts(Notice) == ["This session's model was removed; using scripted."]
    assert (await client.run_turn("hello")).phase == "COMPLETED"


async def test_e5_another_users_session_is_not_found(connect_client, user_factory):
    foreign_session = await user_factory().create_session()
    with pytest.raises(CliError, match="Session not found"):
        await (await connect_client()).switch_session(foreign_session["id"])


async def test_subagent_tools_run_locally_and_subagent_cannot_be_opened(
    connect_client, local_options, workspace
):
    client = await connect_client(**local_options)
    task = embed_replies(
        "child", {"calls": [build_tool_call("write_file", path="made", content="x")]}
    )
    await client.run_turn(
        embed_replies(
            "go", {"calls": [build_tool_call("spawn_subagent", agent_type="coder", task=task)]}
        )
    )
    assert (workspace / "made").read_text() == "x"
    chat = client.chat
    [child] = await asyncio.to_thread(client.rest.list_subagents, client.session_id)
    with pytest.raises(CliError, match=f"subagent of session #{client.session_id}"):
        await client.switch_session(child.id)
    await client.wait_until(lambda: list(chat.registry.sessions) == [client.session_id])


async def test_promotion_notifies_other_client_of_new_session_id(connect_client):
    client = await connect_client()
    await client.run_turn("parent")
    task_id = await client.chat.side_tasks.start_task("aside")
    await client.wait_until(lambda: client.get_updates(SideTaskEnded))
    other = await connect_client(resume=task_id)
    new_id = await client.chat.side_tasks.promote_task(task_id)
    await other.wait_until(lambda: other.get_updates(Notice))
    assert f"/resume {new_id}" in other.get_texts(Notice)[0]
    other.send_message("too late")
    await other.wait_until(lambda: other.returned_texts == ["too late"])
    assert (await client.run_turn("go on")).phase == "COMPLETED"


async def test_repeated_switches_between_two_owned_runs_keep_transcripts_intact(connect_client):
    client = await connect_client()
    await client.run_turn("parent")
    parent, turn = client.session_id, embed_replies("go", {"count": 150, "paceMs": 2})
    task_id = await client.chat.side_tasks.start_task(turn, is_fresh=True)
    client.send_message(turn)
    for target in [task_id, parent] * 8:
        client.clear_updates()
        await client.chat.side_tasks.open_session(target)
        client.clear_updates(before=client.get_updates(SessionOpened)[0])
        await client.wait_until(
            lambda: (
                len(client.get_updates(AnswerText)) > 2
                or not client.chat.foreground.channel.is_busy
            )
        )
        assert build_counted_text(150).startswith(client.answer_text)
    await client.wait_until(lambda: not client.chat.foreground.channel.is_busy)
    assert client.chat.foreground.last_reply == build_counted_text(150)
