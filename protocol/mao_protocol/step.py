"""One model call and its tool calls, reduced from events by both the client and the server."""

from typing import Any

import msgspec
from msgspec.structs import replace

from mao_protocol import events
from mao_protocol.objects import FileChange, FunctionCall, Message, ToolCall
from mao_protocol.wire import encode_json, parse_json_object

_CHUNK_SIZE = 4096
NOT_STARTED_RESULT = '{"error":"The run ended before this call started. It had no effect."}'
NO_OUTCOME_RESULT = '{"error":"The run ended before this call reported. Its outcome is unknown."}'


class ChunkedText(msgspec.Struct, frozen=True):
    """Immutable text in fixed-size chunks, so that appending does not copy the prefix."""

    chunks: tuple[str, ...] = ()
    tail: str = ""

    def __add__(self, delta: str) -> ChunkedText:
        tail = self.tail + delta
        if len(tail) < _CHUNK_SIZE:
            return ChunkedText(self.chunks, tail)
        starts = range(0, len(tail) + 1, _CHUNK_SIZE)
        *new_chunks, tail = (tail[start : start + _CHUNK_SIZE] for start in starts)
        return ChunkedText((*self.chunks, *new_chunks), tail)

    def __len__(self) -> int:
        return len(self.chunks) * _CHUNK_SIZE + len(self.tail)

    def __str__(self) -> str:
        return self.get_suffix(0)

    def get_suffix(self, offset: int) -> str:
        index = min(offset // _CHUNK_SIZE, len(self.chunks))
        return "".join((*self.chunks[index:], self.tail))[offset - index * _CHUNK_SIZE :]


class ToolCallState(msgspec.Struct, frozen=True):
    id: str
    name: str
    arguments: str = ""
    result: events.ToolCallResult | None = None
    changes: tuple[FileChange, ...] = ()
    extra_content: dict[str, Any] | None = None

    @property
    def summary(self) -> str | None:
        return self.result.summary if self.result else None

    def build_tool_call(self) -> ToolCall:
        function = FunctionCall(self.name, self.arguments)
        return ToolCall(self.id, function, summary=self.summary, extra_content=self.extra_content)

    def build_result_message(self) -> Message:
        content = self.result.result if self.result else NO_OUTCOME_RESULT
        return Message("TOOL", content, tool_call_id=self.id)


class ModelStep(msgspec.Struct, frozen=True):
    thinking: ChunkedText = ChunkedText()
    text: ChunkedText = ChunkedText()
    calls: tuple[ToolCallState, ...] = ()
    provider_state: dict[str, Any] | None = None  # follows the last delta

    def apply_event(self, event: events.Event) -> ModelStep:
        match event:
            case events.ContentDelta():
                return ModelStep(self.thinking, self.text + event.delta, self.calls)
            case events.ThinkingDelta():
                return ModelStep(self.thinking + event.delta, self.text, self.calls)
            case events.LlmStreamReset():
                return ModelStep()
            case events.ProviderState():
                return replace(self, provider_state=event.state)
            case events.ToolCallStart() if not self._find_call(event.tool_call_id):
                call = ToolCallState(event.tool_call_id, event.tool_name, event.arguments or "")
                call = replace(call, extra_content=event.extra_content)
                return replace(self, calls=(*self.calls, call))
            case events.ToolCallArgsDelta(arguments=arguments):
                return self._update_call(event.tool_call_id, arguments=arguments)
            case events.ToolCallResult():
                return self._update_call(event.tool_call_id, result=event)
            case events.FileChange() if existing := self._find_call(event.tool_call_id):
                fields = {name: getattr(event, name) for name in FileChange.__struct_fields__}
                fields["patch_truncated"] = bool(event.patch_truncated)
                changes = (*existing.changes, FileChange(**fields))
                return self._update_call(existing.id, changes=changes)
        return self

    def _find_call(self, call_id: str) -> ToolCallState | None:
        return next((call for call in self.calls if call.id == call_id), None)

    def _update_call(self, call_id: str, **fields: object) -> ModelStep:
        calls = (replace(call, **fields) if call.id == call_id else call for call in self.calls)
        return replace(self, calls=tuple(calls))

    def build_messages(self, *, is_interrupted: bool, token_count: int = 0) -> list[Message]:
        """Return messages that are valid model input, wherever the step was interrupted."""
        calls = [call for call in self.calls if call.result or is_json_object(call.arguments)]
        if is_interrupted and not (calls or self.text or self.thinking):
            return []
        tool_calls = [call.build_tool_call() for call in calls]
        fields = {"interrupted": is_interrupted, "providerState": self.provider_state}
        metadata = {name: value for name, value in fields.items() if value}
        assistant_message = Message(
            "ASSISTANT",
            str(self.text),
            thinking_content=str(self.thinking) or None,
            tool_calls=encode_json(tool_calls).decode() if tool_calls else None,
            file_changes=[change for call in calls for change in call.changes] or None,
            metadata=encode_json(metadata).decode() if metadata else None,
            token_count=token_count,
        )
        return [assistant_message, *(call.build_result_message() for call in calls)]


def is_json_object(arguments: str) -> bool:
    return parse_json_object(arguments) is not None


def get_result_status(result: dict[str, Any]) -> str:
    return "error" if result.get("error") or result.get("exit_code") else "success"
