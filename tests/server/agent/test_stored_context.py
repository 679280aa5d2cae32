"""The model's context as the real server stores and loads it."""

import json
import re
from functools import partial
from itertools import product

from tests.support.api import get_frame_data, join_text_deltas
from tests.support.model import build_tool_call, embed_replies, generate_marker
from tests.support.server import fetch_rows

OK_REPLY = {"text": "ok"}
HIGH_USAGE = {"promptTokens": 120_000}


def get_last_messages(model, marker):
    return model.get_requests(marker)[-1]["messages"]


async def test_compaction_persists_and_forks_but_promotion_discards_it(user, model):
    socket, session_id = await user.open_socket(), (await user.create_session())["id"]
    await socket.run_turn(session_id, embed_replies("OLDEST", OK_REPLY | HIGH_USAGE))
    assert get_frame_data(
        await socket.run_turn(session_id, embed_replies("second", OK_REPLY)), "compaction_end"
    )
    frames = await socket.run_turn(
        session_id, embed_replies(third_marker := generate_marker(), OK_REPLY)
    )
    assert not get_frame_data(frames, "compaction_start")
    assert len(await user.fetch_history(session_id)) == 6

    side_id = await socket.create_side_task(
        session_id, embed_replies(fork_marker := generate_marker(), OK_REPLY), contextMode="fork"
    )
    await socket.read_until_run_end(side_id)
    for messages in get_last_messages(model, third_marker), get_last_messages(model, fork_marker):
        assert "# Summary of the earlier part" in messages[0]["content"]
        assert messages[1]["content"].startswith("second")

    promoted = await user.post(f"/sessions/{side_id}/promote-side-task")
    await socket.run_turn(promoted["id"], embed_replies(last_marker := generate_marker(), OK_REPLY))
    system, first, *_ = get_last_messages(model, last_marker)
    assert "# Summary" not in system["content"]
    assert first["content"].startswith("OLDEST")


async def test_round_compacted_midway_continues_and_forks(user, model):
    socket, session_id, marker = (
        await user.open_socket(),
        (await user.create_session())["id"],
        generate_marker(),
    )
    step = {"calls": [build_tool_call("task_list")]}
    frames = await socket.run_turn(session_id, embed_replies(marker, step, step | HIGH_USAGE))
    assert get_frame_data(frames, "compaction_end")
    assert frames[-1]["data"]["phase"] == "COMPLETED"
    later_marker = generate_marker()
    assert (
        join_text_deltas(await socket.run_turn(session_id, embed_replies(later_marker, OK_REPLY)))
        == "ok"
    )
    system_prompt = get_last_messages(model, later_marker)[0]["content"]
    assert f"An earlier request of the user:\n{marker}" in system_prompt
    assert "current request" not in system_prompt

    first_id = (await user.fetch_history(session_id))[0]["id"]
    text = embed_replies(fork_marker := generate_marker(), OK_REPLY)
    side_id = await socket.create_side_task(
        session_id, text, contextMode="fork", forkFromMessageId=first_id
    )
    assert join_text_deltas(await socket.read_until_run_end(side_id)) == "ok"
    assert "tool" not in [message["role"] for message in get_last_messages(model, fork_marker)]
    assert "# Summary" not in get_last_messages(model, fork_marker)[0]["content"]


async def test_thought_signature_is_resent_before_and_after_promotion(user, model):
    marker, signed_reply = (
        generate_marker(),
        {"calls": [build_tool_call("task_list")] * 2, "quirks": ["signed_calls"]},
    )
    socket = await user.open_socket()
    side_id = await socket.create_side_task(
        (await user.create_session())["id"], embed_replies(marker, signed_reply, OK_REPLY)
    )
    await socket.read_until_run_end(side_id)
    promoted = await user.post(f"/sessions/{side_id}/promote-side-task")
    await socket.run_turn(promoted["id"], "go on")
    _, live_request, promoted_request = model.get_requests(marker)
    for request in live_request, promoted_request:
        first, second = request["messages"][2]["tool_calls"]
        assert first["extra_content"] == {"google": {"thought_signature": f"signed-{first['id']}"}}
        assert "extra_content" not in second


async def test_reasoning_is_resent_in_later_turns_and_after_promotion(user):
    strict_reply = OK_REPLY | {"quirks": ["needs_reasoning"]}
    tool_reply = {"reasoning": "hm", "calls": [build_tool_call("task_list")]}
    socket = await user.open_socket()
    side_id = await socket.create_side_task(
        (await user.create_session())["id"], embed_replies("go", tool_reply, strict_reply)
    )
    assert join_text_deltas(await socket.read_until_run_end(side_id)) == "ok"
    assert (
        join_text_deltas(await socket.run_turn(side_id, embed_replies("later", strict_reply)))
        == "ok"
    )
    promoted = await user.post(f"/sessions/{side_id}/promote-side-task")
    assert (
        join_text_deltas(
            await socket.run_turn(promoted["id"], embed_replies("promoted", strict_reply))
        )
        == "ok"
    )


async def test_signed_reasoning_survives_restart_fork_promotion_and_import(
    fresh_database, start_server, user_factory, model
):
    api_names = {"openai-compatible": "chat", "openai": "responses", "anthropic": "messages"}
    set_provider = partial(fetch_rows, fresh_database, "UPDATE model SET provider = $1")
    user, marker = user_factory(server := start_server(fresh_database)), generate_marker()
    socket, session_id = await user.open_socket(), (await user.create_session())["id"]
    signed_reply = {"reasoning": "hm", "quirks": ["reasoning_details"]}
    replies = signed_reply | {"calls": [build_tool_call("task_list")]}, signed_reply | OK_REPLY
    for provider_name in api_names:
        await set_provider(provider_name)
        await socket.run_turn(session_id, embed_replies(marker, *replies))
    server.kill()

    user = user.with_server(start_server(fresh_database))
    socket = await user.open_socket()
    side_id = await socket.create_side_task(session_id, "aside", contextMode="fork")
    await socket.read_until_run_end(side_id)
    promoted_id = (await user.post(f"/sessions/{side_id}/promote-side-task"))["id"]
    imported = await user.import_session(messages=await user.fetch_history(promoted_id))
    for target_id, provider_name in product((session_id, promoted_id, imported["id"]), api_names):
        await set_provider(provider_name)
        assert (
            join_text_deltas(await socket.run_turn(target_id, embed_replies("go", OK_REPLY)))
            == "ok"
        )
        request = json.dumps(model.get_requests(marker)[-1])
        assert re.findall(r"signed-by-(\w+)", request) == [api_names[provider_name]] * 2


async def test_signed_reasoning_is_stored_but_not_streamed(user):
    socket, session_id = await user.open_socket(), (await user.create_session())["id"]
    reply = OK_REPLY | {"reasoning": "hm", "quirks": ["reasoning_details"]}
    frames = await socket.run_turn(session_id, embed_replies("hi", reply))
    assert "signed-by" not in json.dumps(frames)
    sequence_numbers = [frame["seq"] for frame in frames if frame.get("seq")]
    assert sequence_numbers == list(range(1, len(sequence_numbers) + 1))
    assert "signed-by" in (await user.fetch_history(session_id))[-1]["metadata"]
