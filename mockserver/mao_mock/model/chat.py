"""The Chat Completions request, to which each API's is converted, and history validation."""

import json
from typing import Any, Literal

import msgspec


class FunctionCall(msgspec.Struct):
    name: str
    arguments: str


class ToolCall(msgspec.Struct):
    id: str
    function: FunctionCall


class Message(msgspec.Struct):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[dict[str, Any]] | None = None
    tool_calls: list[ToolCall] | None = None
    tool_call_id: str | None = None
    reasoning_content: str | None = None
    reasoning_details: list[dict[str, Any]] | None = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "\n".join(str(part["text"]) for part in self.content if "text" in part)
        return self.content or ""


class ChatRequest(msgspec.Struct):
    model: str
    messages: list[Message]
    stream: bool = False

    def get_current_turn(self) -> tuple[str, int]:
        """Return the last user message and the number of model calls that follow it."""
        call_count = 0
        for index in reversed(range(len(self.messages))):
            message = self.messages[index]
            # A tool's image is sent in a user message directly after the tool results.
            follows_tool = self.messages[index - 1].role == "tool"
            if message.role == "user" and not (follows_tool and isinstance(message.content, list)):
                return message.text, call_count
            call_count += message.role == "assistant"
        return "", call_count

    def estimate_tokens(self) -> int:
        texts = [message.text for message in self.messages]
        texts += [call.function.arguments for m in self.messages for call in m.tool_calls or ()]
        return sum(len(text.encode()) for text in texts) // 4 + 4 * len(self.messages)


def check_history(messages: list[Message], *, needs_reasoning: bool) -> None:
    """Raise ValueError naming the first message that a strict provider would reject."""
    seen_ids: set[str] = set()
    pending_ids: set[str] = set()
    for index, message in enumerate(messages):
        json_path = f"messages[{index}]"
        if message.role == "tool":
            if message.tool_call_id not in pending_ids:
                raise ValueError(f"{json_path} matches no pending tool call.")
            pending_ids.remove(message.tool_call_id)
            continue
        if pending_ids:
            raise ValueError(f"{json_path} comes before the results of {sorted(pending_ids)}.")
        if not (message.content or message.tool_calls):
            raise ValueError(f"{json_path} is empty.")
        has_reasoning = message.reasoning_content or message.reasoning_details
        if message.tool_calls and needs_reasoning and not has_reasoning:
            raise ValueError(f"{json_path} has tool calls but no reasoning_content.")
        for call in message.tool_calls or ():
            if not call.id or call.id in seen_ids:
                raise ValueError(f"{json_path} has a missing or repeated tool call id.")
            if not call.function.name or not _is_json_object(call.function.arguments):
                raise ValueError(f"{json_path} has a tool call without a name or a JSON object.")
            seen_ids.add(call.id)
            pending_ids.add(call.id)
    if pending_ids:
        raise ValueError(f"The tool calls {sorted(pending_ids)} have no results.")
    if not messages or messages[-1].role == "assistant":
        raise ValueError("The last message is missing or has the role `assistant`.")


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
