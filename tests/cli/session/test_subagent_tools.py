import pytest

from tests.support.model import build_tool_call, embed_replies, generate_marker

WRITE_CALLS = [
    build_tool_call("write_file", path="written", content="x"),
    build_tool_call("shell", command="touch touched"),
]


@pytest.mark.parametrize("agent_type", ["researcher", "reviewer", "coder"])
async def test_only_coder_is_offered_and_can_call_tools_that_write(
    start_client, user, model, local_options, workspace, agent_type
):
    model.add_rule(task := generate_marker(), {"calls": WRITE_CALLS}, {"text": "Tried."})
    spawn_call = build_tool_call("spawn_subagent", agent_type=agent_type, task=task)
    client = await start_client(user.url, user.token, yolo=True, **local_options)
    await client.run_turn(embed_replies("delegate", {"calls": [spawn_call]}, {"text": "Done."}))
    request = next(r for r in model.get_requests(task) if r["messages"][1]["content"] == task)
    names = {tool["function"]["name"] for tool in request["tools"]}
    can_write = agent_type == "coder"
    assert (names != {"read_file", "glob_search", "grep_search"}) == can_write
    assert [(workspace / name).exists() for name in ("written", "touched")] == [can_write] * 2
