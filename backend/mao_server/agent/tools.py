"""Runs the tool calls of one step. An invalid call gets an error result; the turn continues."""

import asyncio
from contextlib import suppress
from typing import Any

import msgspec

from mao_protocol.events import FileChange, ToolCallResult, ToolCallStart
from mao_protocol.permissions import is_order_required
from mao_protocol.step import get_result_status
from mao_protocol.tools import LOCAL_TOOL_TYPES, decode_arguments
from mao_protocol.wire import encode_json, parse_json_object, sanitize_text
from mao_server.agent.runtime import AgentRuntime
from mao_server.agent.todos import InvalidToolCallError, TodoArguments, TodoTools
from mao_server.agent.tool_schemas import AskUserQuestions, SpawnSubagent, ToolTypes
from mao_server.providers.base import ModelToolCall


async def run_tool_calls(
    calls: list[ModelToolCall], tool_types: ToolTypes, runtime: AgentRuntime
) -> None:
    todo_tools = TodoTools(runtime)
    tasks: dict[asyncio.Task[None], str] = {}

    async def run_call(call: ModelToolCall, predecessors: list[asyncio.Task[None]]) -> None:
        # Concurrent requests could reach the client in any order, and would time out in its queue.
        for task in predecessors:
            await task
        try:
            result = await _dispatch_call(call, tool_types, runtime, todo_tools)
        except InvalidToolCallError as error:
            result = {"error": str(error)}
        _emit_result(call, result, runtime)

    for call in calls:
        runtime.emit_event(ToolCallStart(call.id, call.name, call.arguments, call.provider_data))
    try:
        async with asyncio.TaskGroup() as group:
            for call in calls:
                earlier = [
                    task for task, name in tasks.items() if is_order_required(name, call.name)
                ]
                tasks[group.create_task(run_call(call, earlier))] = call.name
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None  # the caller matches on the original exception type


async def _dispatch_call(
    call: ModelToolCall, tool_types: ToolTypes, runtime: AgentRuntime, todo_tools: TodoTools
) -> dict[str, Any]:
    if call.name not in tool_types:
        names = ", ".join(tool_types) or "none"
        raise InvalidToolCallError(f"There is no tool {call.name!r}. The tools are: {names}.")
    try:
        fields = decode_arguments(call.arguments)
        # Not strict, because models often quote numbers.
        arguments = msgspec.convert(fields, tool_types[call.name], strict=False)
    except msgspec.DecodeError as error:
        message = f"{call.name} was not run, because its arguments are invalid: {error}"
        raise InvalidToolCallError(message) from None
    if call.name in LOCAL_TOOL_TYPES:
        normalized = {k: v for k, v in msgspec.to_builtins(arguments).items() if k in fields}
        result = await runtime.run_local_tool(call.name, encode_json(normalized).decode(), call.id)
        return _parse_result(result)
    if isinstance(arguments, SpawnSubagent):
        result = await runtime.run_subagent(arguments.agent_type, arguments.task, call.id)
        return _parse_result(result)
    if isinstance(arguments, AskUserQuestions):
        answers = await runtime.ask_questions(arguments.questions)
        return {"error": "The user did not answer."} if answers is None else {"answers": answers}
    assert isinstance(arguments, TodoArguments)
    return await todo_tools.run_call(arguments)


def _parse_result(result: str) -> dict[str, Any]:
    fields = parse_json_object(result := sanitize_text(result))
    return {"result": result} if fields is None else fields


def _emit_result(call: ModelToolCall, result: dict[str, Any], runtime: AgentRuntime) -> None:
    diff = result.pop("file_change_diff", None)  # shown to the user, not sent to the model
    result_json = encode_json(result).decode()
    runtime.emit_event(ToolCallResult(call.id, result_json, get_result_status(result), call.name))
    if isinstance(change := result.get("file_change"), dict):
        fields = change | (diff if isinstance(diff, dict) else {}) | {"tool_call_id": call.id}
        # The edit is already applied, so a malformed `file_change` only loses the diff.
        with suppress(msgspec.ValidationError):
            runtime.emit_event(msgspec.convert(fields, FileChange))
