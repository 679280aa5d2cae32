"""Parsing of tool arguments. Tool error messages are written for the model."""

from typing import Any

import msgspec

from mao_protocol.tools import LOCAL_TOOL_TYPES, Count, LocalToolArguments, Shell, decode_arguments

# A character takes at most 7 bytes when escaped twice, so a result stays under Mao's 900 KiB.
MAX_RESULT_CHARS = 100_000

Result = dict[str, Any]


class ToolCallError(Exception):
    def __init__(self, message: str, fields: Result | None = None) -> None:
        super().__init__(message)
        self.fields = fields or {}


class ShellCall(Shell):
    timeout_ms: Count = 0  # clamped to the maximum instead of rejected
    yield_time_ms: Count = 0  # how long Mao's server waits for the result
    # Mao's server declares these too. Each command runs to completion, so they have no effect.
    action: str = "exec"
    session_id: str = ""
    input: str = ""
    is_async: bool = msgspec.field(default=False, name="async")
    keep_session: bool = False


_TOOL_TYPES = LOCAL_TOOL_TYPES | {"shell": ShellCall}


def parse_call(tool: str, arguments: str) -> LocalToolArguments:
    if tool not in _TOOL_TYPES:
        tool_names = ", ".join(_TOOL_TYPES)
        raise ToolCallError(f"This client has no tool {tool[:200]!r}. It has {tool_names}.")
    try:
        fields = decode_arguments(arguments)
        has_session = fields.get("session_id") or fields.get("input")
        if tool == "shell" and (fields.get("action", "exec") != "exec" or has_session):
            raise ToolCallError(
                "This client has no shell sessions: each call runs one command to completion."
                " Send `command` and optionally `workdir`; omit `action`, `session_id` and `input`."
            )
        # Not strict, because models often quote numbers and booleans.
        return msgspec.convert(fields, _TOOL_TYPES[tool], strict=False)
    except msgspec.DecodeError as error:
        raise ToolCallError(f"Invalid arguments, so {tool} was not run: {error}") from None
