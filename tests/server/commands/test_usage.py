"""Stored usage, its reports and metrics, and the log line of a failed run."""

import json
import subprocess
import sys

import pytest

from mao_protocol.objects import Usage
from mao_server.providers.base import ModelUsage
from mao_server.providers.prices import PriceCatalog
from tests.support.admin import run_successful_command
from tests.support.api import get_frame_data
from tests.support.command import run_mao_agent
from tests.support.model import build_tool_call, embed_replies, generate_marker
from tests.support.observability import sum_metric, wait_for_log_lines

REPLY = {"count": 10, "promptTokens": 1000, "cachedTokens": 400, "reasoningTokens": 4}
# gpt-4o costs $2.50 for 1M input tokens, $1.25 if they are cached, and $10 for 1M output tokens.
CALL_COST = (600 * 2.5 + 400 * 1.25 + 14 * 10) / 1e6


async def test_each_model_call_is_counted_once(
    fresh_database, start_server, user_factory, model, monkeypatch, tmp_path
):
    model_options = "--model", "gpt-4o", "--base-url", model.url, "--default"
    run_successful_command(fresh_database, "model", "add", "priced", *model_options)
    user = user_factory(server := start_server(fresh_database))
    windows = {row["name"]: row["contextWindowTokens"] for row in await user.get("/models/active")}
    assert windows["priced"] == 128_000
    monkeypatch.setenv("HOME", str(tmp_path))
    options = "--base-url", user.url, f"--token={user.token}"

    subagent = build_tool_call("spawn_subagent", agent_type="coder", task=embed_replies("x", REPLY))
    prompt = embed_replies("go", {"calls": [subagent], "promptTokens": 1000}, REPLY)
    arguments = "-p", prompt, "--output-format", "json", *options
    command = sys.executable, "-m", "mao_agent", *arguments
    result = json.loads(subprocess.check_output(command, stdin=subprocess.DEVNULL, cwd=tmp_path))
    session_id = result["sessionId"]
    usage = (await user.get(f"/sessions/{session_id}"))["usage"]
    assert (usage["callCount"], usage["inputTokens"], usage["cachedTokens"]) == (3, 3000, 800)
    first_cost = (1000 * 2.5 + (usage["outputTokens"] - 28) * 10) / 1e6
    assert (
        result["usage"]["costUsd"] == usage["costUsd"] == pytest.approx(first_cost + 2 * CALL_COST)
    )
    assert (
        f"${usage['costUsd']:.4f}" in run_mao_agent("session", "show", session_id, *options).stdout
    )

    socket, gate = await user.open_socket(), generate_marker()
    side_id = await socket.create_side_task(
        session_id, embed_replies("y", REPLY), contextMode="fork"
    )
    await socket.read_until_run_end(side_id)
    promoted = await user.post(f"/sessions/{side_id}/promote-side-task")
    assert "usage" not in await user.get(f"/sessions/{promoted['id']}")
    await user.delete(f"/sessions/{session_id}", purge=1)

    held_reply = {"count": 10, "gate": gate, "gateAfter": 5}
    await socket.send_message(promoted["id"], embed_replies("z", held_reply), modelId=1)
    await socket.read_until(
        lambda f: (f["type"], f.get("sessionId")) == ("content_delta", promoted["id"])
    )
    await socket.send_frame("cancel", sessionId=promoted["id"])
    [status] = get_frame_data(
        (await socket.read_until_run_end(promoted["id"]))[-1:], "session_status"
    )
    model.release_gate(gate)
    assert (status["phase"], status["usage"]["costUsd"]) == ("CANCELLED", None)

    priced, unpriced = json.loads(
        run_successful_command(fresh_database, "usage", "--json", "--since=1d")
    )
    assert (priced["user"], priced["model"], priced["callCount"]) == (user.name, "gpt-4o", 4)
    assert (priced["reasoningTokens"], priced["costUsd"]) == (
        12,
        pytest.approx(usage["costUsd"] + CALL_COST),
    )
    assert (unpriced["estimatedCallCount"], unpriced["costUsd"]) == (1, None)
    assert unpriced["inputTokens"] > 0
    assert f"${priced['costUsd']:.4f} + unknown" in run_successful_command(fresh_database, "usage")
    assert await sum_metric(server, "mao_tokens_total", model="gpt-4o", type="input") == 4000
    assert await sum_metric(server, "mao_runs_total", outcome="cancelled") == 1


async def test_failed_run_is_logged_once_and_counted(server, user):
    labels = {"outcome": "failed", "reason": "answer_cut_off"}
    previous_count = await sum_metric(server, "mao_runs_total", **labels)
    session, socket = await user.create_session(), await user.open_socket()
    await socket.run_turn(session["id"], embed_replies("hi", REPLY | {"finishReason": "length"}))
    [line] = await wait_for_log_lines(server, event="run_failed", session=session["id"])
    assert (line["reason"], line["user"]) == ("answer_cut_off", user.id)
    assert await sum_metric(server, "mao_runs_total", **labels) == previous_count + 1
    assert (await user.get(f"/sessions/{session['id']}"))["usage"]["inputTokens"] == 1000


async def test_missing_key_variable_is_named_only_in_log(server, user, model, run_sql):
    [(model_id,)] = await run_sql(
        """INSERT INTO model (name, base_url, vendor_id, api_key_env, context_window)
        VALUES ('keyless', $1, 'keyless', 'TEAM_KEY', 8000) RETURNING id""",
        model.url,
    )
    session, socket = await user.create_session(), await user.open_socket()
    await socket.send_message(session["id"], "hi", modelId=model_id)
    error = (await socket.read_until_type("error"))[-1]["data"]
    await run_sql("DELETE FROM model WHERE id = $1", model_id)
    assert (error["reason"], "_KEY" in error["message"]) == ("no_model_key", False)
    await wait_for_log_lines(server, event="model_key_missing", variable="TEAM_KEY")


async def test_price_is_unknown_unless_host_or_vendor_determines_it():
    """No request goes to these URLs: they are only matched against the bundled data."""
    catalog, usage = PriceCatalog(), ModelUsage(input_tokens=1000, output_tokens=100)
    for url, model, expected_cost in (
        ("https://api.anthropic.com", "claude-sonnet-4-5", 0.0045),
        ("http://gateway.invalid/v1", "anthropic/claude-sonnet-4-5", 0.0045),
        ("https://api.openai.com/v1", "no-such-model", None),
        ("https://api.githubcopilot.com", "gpt-4o", None),  # listed without a price
        ("https://gpu.invalid/v1", "deepseek-r1", None),  # open weights, so possibly self-hosted
    ):
        assert (await catalog.fetch_quote(url, model, usage)).cost_usd == expected_cost, model
    await catalog.close()


@pytest.mark.parametrize(
    ("cost", "known_cost", "expected"),
    [(None, 0, "?"), (None, 2, "$2.00 + ?"), (0, 0, "$0.00"), (1e-6, 1e-6, "<$0.0001")],
)
def test_only_zero_cost_is_formatted_as_zero(cost, known_cost, expected):
    assert Usage(cost_usd=cost, known_cost_usd=known_cost).format_cost("?") == expected
