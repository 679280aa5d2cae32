import asyncio
import json
from dataclasses import replace

import pytest

from mao_protocol import events
from mao_protocol.commands import Answer
from mao_protocol.step import NO_OUTCOME_RESULT
from mao_protocol.tools import LOCAL_TOOL_TYPES
from mao_server.agent import loop
from mao_server.errors import TurnError
from tests.support.model import IMAGE_URL, build_tool_call, embed_replies, generate_marker

TODO_TOOLS = {"task_create", "task_update", "task_delete", "task_list"}


def get_tool_results(conversation):
    return [
        json.loads(message.content) for message in conversation.history if message.role == "TOOL"
    ]


def create_tool_stub(result):
    async def run_tool(tool_name, arguments):
        return result if isinstance(result, str) else json.dumps(result)

    return run_tool


@pytest.mark.parametrize(
    ("mode", "session_type", "expected_tools"),
    [
        ("CLOUD", "NORMAL", {*TODO_TOOLS, "ask_user_questions", "spawn_subagent"}),
        ("LOCAL", "SIDE_TASK", {*LOCAL_TOOL_TYPES, *TODO_TOOLS, "ask_user_questions"}),
        ("LOCAL", "SUBAGENT", set(LOCAL_TOOL_TYPES)),
        ("CLOUD", "SUBAGENT", set()),
    ],
)
async def test_tool_set_depends_on_mode_and_session_type(
    conversation, model, mode, session_type, expected_tools
):
    conversation.session.execution_mode, conversation.session.session_type = mode, session_type
    await conversation.send_message(marker := generate_marker())
    definitions = model.get_requests(marker)[0].get("tools", [])
    assert {tool["function"]["name"] for tool in definitions} == expected_tools
    assert "$ref" not in json.dumps(definitions)


async def test_cloud_session_rejects_local_tool_call(conversation):
    await conversation.send_message(
        embed_replies("go", {"calls": [build_tool_call("shell", command="ls")]})
    )
    assert conversation.local_calls == []
    assert "There is no tool 'shell'" in get_tool_results(conversation)[0]["error"]


@pytest.mark.parametrize(
    ("name", "arguments", "error"),
    [
        ("shell", '{"command": "rm', "invalid"),
        ("shell", "[1]", "Expected `object`"),
        ("shell", "", "missing required field `command`"),
        ("no such/tool", "{}", "There is no tool"),
        ("", "{}", "There is no tool"),
        ("task_update", '{"items":[{"id":7}]}', "no todo 7"),
        ("task_create", '{"items":[{"content":"a","status":"x"}]}', "status"),
    ],
)
async def test_invalid_call_returns_error_and_turn_continues(
    local_conversation, name, arguments, error
):
    step = {"calls": [{"name": name, "arguments": arguments}]}
    assert await local_conversation.send_message(embed_replies("go", step)) == "Done."
    assert error in get_tool_results(local_conversation)[0]["error"]
    assert local_conversation.get_events(events.ToolCallResult)[0].status == "error"
    assert local_conversation.local_calls == []


async def test_null_and_quoted_arguments_are_normalized(local_conversation):
    await local_conversation.send_message(
        embed_replies(
            "go", {"calls": [build_tool_call("read_file", path="a", limit="5", offset=None)]}
        )
    )
    assert local_conversation.local_calls == [("read_file", '{"path":"a","limit":5}')]


async def test_reads_run_concurrently_and_cancel_leaves_valid_history(local_conversation):
    all_started = asyncio.Barrier(3)

    async def run_tool(tool_name, arguments):
        await all_started.wait()
        return "{}" if "quick" in arguments else await asyncio.Future()

    local_conversation.handle_local_tool = run_tool
    calls = [build_tool_call("read_file", path=path) for path in ("slow", "quick", "slow")]
    turn_task = asyncio.create_task(
        local_conversation.send_message(embed_replies("go", {"calls": calls}))
    )
    await local_conversation.wait_for_event(events.ToolCallResult)
    turn_task.cancel()
    await asyncio.wait([turn_task])
    assert [message.content for message in local_conversation.history[2:]] == [
        NO_OUTCOME_RESULT,
        "{}",
        NO_OUTCOME_RESULT,
    ]
    assert (
        await local_conversation.send_message(embed_replies("next", {"text": "valid"})) == "valid"
    )
    assert len(local_conversation.local_calls) == 3


async def test_only_reads_overlap(local_conversation):
    log = []

    async def run_tool(tool_name, arguments):
        log.append(f"+{tool_name}")
        await asyncio.sleep(0)
        log.append(f"-{tool_name}")
        return "{}"

    local_conversation.handle_local_tool = run_tool
    calls = [
        build_tool_call("shell", command="cp a a.bak"),
        build_tool_call("read_file", path="a"),
        build_tool_call("glob_search", pattern="*"),
        build_tool_call("write_file", path="a", content=""),
    ]
    await local_conversation.send_message(embed_replies("go", {"calls": calls}))
    assert " ".join(log) == (
        "+shell -shell +read_file +glob_search -read_file -glob_search +write_file -write_file"
    )


async def test_call_with_unknown_argument_is_not_run(local_conversation):
    calls = [
        build_tool_call("shell", command="rm x", dry_run=True),
        build_tool_call("task_create", items=[{"content": "a", "dry_run": True}]),
    ]
    await local_conversation.send_message(embed_replies("go", {"calls": calls}))
    results = [message.content for message in local_conversation.history if message.role == "TOOL"]
    assert ["unknown field `dry_run`" in result for result in results] == [True, True]
    assert local_conversation.local_calls == []


async def test_runtime_exception_propagates_unwrapped(local_conversation):
    async def raise_lookup_error(tool_name, arguments):
        raise LookupError

    local_conversation.handle_local_tool = raise_lookup_error
    with pytest.raises(LookupError):
        await local_conversation.send_message(
            embed_replies("go", {"calls": [build_tool_call("shell", command="ls")]})
        )


async def test_turn_stops_at_step_limit(conversation, monkeypatch):
    monkeypatch.setattr(loop, "STEP_LIMIT", 3)
    with pytest.raises(TurnError, match="after 3 model calls"):
        await conversation.send_message(
            embed_replies("go", *[{"calls": [build_tool_call("task_list")]}] * 5)
        )
    assert len(get_tool_results(conversation)) == 3


async def test_diff_is_stored_but_not_sent_to_model(local_conversation, model):
    change = {"path": "a.py", "type": "MODIFIED", "lines_added": 1, "lines_deleted": 2}
    diff = {"diff_mode": "PATCH", "patch_content": "+the patch"}
    local_conversation.handle_local_tool = create_tool_stub(
        {"success": True, "file_change": change, "file_change_diff": diff}
    )
    marker = generate_marker()
    await local_conversation.send_message(
        embed_replies(marker, {"calls": [build_tool_call("write_file", path="a.py", content="x")]})
    )
    (stored_change,) = local_conversation.history[1].file_changes
    assert (stored_change.path, stored_change.lines_deleted, stored_change.patch_content) == (
        "a.py",
        2,
        "+the patch",
    )
    assert "the patch" not in json.dumps(model.get_requests(marker))


@pytest.mark.parametrize(
    ("result", "status"),
    [({"exit_code": 1}, "error"), ({"exit_code": 0}, "success"), ("not JSON\0", "success")],
)
async def test_result_status_follows_exit_code(local_conversation, result, status):
    local_conversation.handle_local_tool = create_tool_stub(result)
    await local_conversation.send_message(
        embed_replies("go", {"calls": [build_tool_call("shell", command="x")]})
    )
    assert local_conversation.get_events(events.ToolCallResult)[0].status == status


@pytest.mark.parametrize("has_vision", [True, False])
async def test_images_are_sent_only_to_vision_model(local_conversation, model, has_vision):
    local_conversation.endpoint = replace(local_conversation.endpoint, supports_vision=has_vision)
    local_conversation.handle_local_tool = create_tool_stub(
        {"media_type": "image", "data_uri": IMAGE_URL}
    )
    marker = generate_marker()
    await local_conversation.send_message(
        embed_replies(marker, {"calls": [build_tool_call("read_file", path="a.png")]}),
        images=[IMAGE_URL],
    )
    _, user_message, _, result, image_message = model.get_requests(marker)[-1]["messages"]
    assert result["content"] == '{"media_type":"image"}'
    for message in (user_message, image_message):
        if has_vision:
            assert message["content"][1] == {"type": "image_url", "image_url": {"url": IMAGE_URL}}
        else:
            assert message["content"].endswith("does not take images.]")


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, "unknown variant `image_url`, expected `text`"),
        (400, "messages[1].content must be a string"),
        (404, "No endpoints found that support image input"),
        (422, "This is not a multimodal model"),
        (500, "Vision is not supported"),
    ],
)
async def test_rejected_images_are_replaced_with_placeholder(conversation, model, status, error):
    marker, error_reply = (
        generate_marker(),
        {"status": status, "error": error, "quirks": ["no_vision"]},
    )
    text = embed_replies(
        marker, error_reply | {"calls": [build_tool_call("task_list")]}, {"text": "ok"}
    )
    assert await conversation.send_message(text, images=[IMAGE_URL]) == "ok"
    rejected_content, *later_contents = [
        request["messages"][1]["content"] for request in model.get_requests(marker)
    ]
    assert rejected_content[1]["image_url"] == {"url": IMAGE_URL}
    assert (
        later_contents == [f"{text}\n[An image is left out: this model does not take images.]"] * 2
    )


async def test_todo_indexes_refer_to_list_at_step_start(conversation):
    create_call = build_tool_call(
        "task_create", items=[{"content": c, "status": "in_progress"} for c in "abcd"]
    )
    parallel_calls = [
        build_tool_call("task_delete", items=[{"id": 1}]),
        build_tool_call("task_delete", items=[{"id": 2}]),
        build_tool_call("task_update", items=[{"id": 3, "status": "in_progress"}]),
    ]
    rename_call = build_tool_call("task_update", items=[{"id": 2, "content": "last"}])
    await conversation.send_message(
        embed_replies(
            "plan", {"calls": [create_call]}, {"calls": parallel_calls}, {"calls": [rename_call]}
        )
    )
    assert get_tool_results(conversation)[-1]["todos"] == [
        {"id": 1, "content": "c", "status": "in_progress"},
        {"id": 2, "content": "last", "status": "pending"},
    ]
    assert [todo.content for todo in conversation.todos] == ["c", "last"]


async def test_questions_and_subagents_return_results(conversation):
    question = {"question": "Which?", "options": [{"label": "A"}, {"label": "B"}]}
    question_reply = {"calls": [build_tool_call("ask_user_questions", questions=[question])]}
    await conversation.send_message(embed_replies("unanswered", question_reply))
    conversation.answers = [Answer("Which?", ["B"])]
    subagent_reply = {
        "calls": [build_tool_call("spawn_subagent", agent_type="reviewer", task="this")]
    }
    await conversation.send_message(embed_replies("answered", question_reply, subagent_reply))
    assert get_tool_results(conversation) == [
        {"error": "The user did not answer."},
        {"answers": [{"question": "Which?", "selectedLabels": ["B"]}]},
        {"answer": "reviewer did this"},
    ]


async def test_reasoning_is_resent_with_tool_calls(conversation):
    strict_reply = {"quirks": ["needs_reasoning"], "text": "ok"}
    await conversation.send_message(
        embed_replies(
            "go",
            strict_reply | {"reasoning": "hm", "calls": [build_tool_call("task_list")]},
            strict_reply,
        )
    )
    assert await conversation.send_message(embed_replies("later", strict_reply)) == "ok"


@pytest.mark.parametrize("field_name", ["reasoning_content", "extra_content"])
async def test_rejected_reasoning_field_is_omitted(conversation, model, field_name):
    marker = generate_marker()
    error_reply = {"status": 400, "error": f"'{field_name}' is unsupported", "times": 1}
    first_reply = {
        "reasoning": "hm",
        "calls": [build_tool_call("task_list")],
        "quirks": ["signed_calls"],
    }
    assert (
        await conversation.send_message(
            embed_replies(marker, first_reply, error_reply | {"text": "ok"})
        )
        == "ok"
    )
    answers = [json.dumps(request["messages"][2]) for request in model.get_requests(marker)[1:]]
    assert [field_name in answer for answer in answers] == [True, False]
