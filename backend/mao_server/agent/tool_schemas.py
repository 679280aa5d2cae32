"""Tool definitions. A class's name, docstring and fields are sent to the model as its schema."""

from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from mao_protocol import limits
from mao_protocol.events import Question
from mao_protocol.objects import TodoStatus
from mao_protocol.tools import LOCAL_TOOL_TYPES, ToolArguments, remove_client_constraints
from mao_protocol.wire import encode_json, to_snake_case
from mao_server.providers.base import ToolDefinition

type ToolTypes = frozendict[str, type[Struct]]
TodoContent = Annotated[str, Meta(min_length=1, max_length=limits.SUMMARY_CHARS)]
_OMITTED_KEYS = ("title", "additionalProperties")


class NewTodo(ToolArguments):
    content: TodoContent
    status: TodoStatus = "pending"


class TodoId(ToolArguments):
    id: int


class TodoChange(TodoId):
    status: TodoStatus | None = None
    content: TodoContent | None = None


class TaskCreate(ToolArguments):
    """Add to the todo list that the user sees. Use it to plan work of several steps."""

    items: list[NewTodo]


class TaskUpdate(ToolArguments):
    """Change todos as the work moves on. Only one is in_progress at a time."""

    items: list[TodoChange]


class TaskDelete(ToolArguments):
    """Remove todos. The rest are numbered again."""

    items: list[TodoId]


class TaskList(ToolArguments):
    """Show the todo list with its ids."""


class AskUserQuestions(ToolArguments):
    """Ask the user to decide something, with 2 to 4 options for each question."""

    questions: Annotated[list[Question], Meta(min_length=1, max_length=4)]


class SpawnSubagent(ToolArguments):
    """Hand a task to an assistant and wait for its answer. It sees only `task`, so say it all.

    Only a coder can change files or run commands.
    """

    agent_type: Literal["researcher", "reviewer", "coder"]
    task: Annotated[str, Meta(min_length=1)]


@cache
def get_tool_types(execution_mode: str, session_type: str) -> ToolTypes:
    tool_types: list[type[Struct]] = []
    if execution_mode == "LOCAL":
        tool_types += map(remove_client_constraints, LOCAL_TOOL_TYPES.values())
    if session_type != "SUBAGENT":
        tool_types += [TaskCreate, TaskUpdate, TaskDelete, TaskList, AskUserQuestions]
    if session_type == "NORMAL":
        tool_types.append(SpawnSubagent)
    return frozendict((to_snake_case(tool_type.__name__), tool_type) for tool_type in tool_types)


@cache
def build_tool_definition(tool_type: type[Struct]) -> ToolDefinition:
    (root,), definitions = msgspec.json.schema_components([tool_type], ref_template="{name}")
    schema = _inline_references(root, definitions)
    name, description = to_snake_case(tool_type.__name__), schema.pop("description")
    return ToolDefinition(name, description, msgspec.Raw(encode_json(schema)))


def _inline_references(node: Any, definitions: dict[str, Any]) -> Any:
    """Several providers reject `$ref`, `additionalProperties`, and an `enum` without a `type`."""
    if isinstance(node, list):
        return [_inline_references(item, definitions) for item in node]
    if not isinstance(node, dict):
        return node
    if "$ref" in node:
        return _inline_references(definitions[node["$ref"]], definitions)
    if "anyOf" in node:  # an optional field
        non_null = next(option for option in node["anyOf"] if option != {"type": "null"})
        return _inline_references(non_null, definitions)
    inlined = {
        k: _inline_references(v, definitions) for k, v in node.items() if k not in _OMITTED_KEYS
    }
    return inlined | {"type": "string"} if "enum" in node else inlined
