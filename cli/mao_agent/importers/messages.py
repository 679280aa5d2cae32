"""Assembles entries into messages in which every tool call is followed by exactly one result."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import batched

from mao_agent.importers.transcript import (
    Answer,
    Boundary,
    Entry,
    Prompt,
    Summary,
    ToolResult,
    append_paragraph,
)
from mao_protocol.import_chunks import Compaction
from mao_protocol.limits import IMAGES_PER_MESSAGE
from mao_protocol.objects import INTERRUPTED_METADATA, Message
from mao_protocol.step import NO_OUTCOME_RESULT
from mao_protocol.wire import encode_json


class MessageAssembler:
    """`compaction` is the latest one among the entries that have been consumed."""

    def __init__(self) -> None:
        self.compaction: Compaction | None = None
        self._message_count = 0
        self._last_time: datetime | None = None
        self._boundaries: dict[str, int] = {}
        self._answer: Answer | None = None
        self._results: dict[str, ToolResult | None] = {}  # by the pending answer's call ids
        self._deferred_prompts: list[Prompt] = []

    def iter_messages(self, entries: Iterable[Entry]) -> Iterator[Message]:
        for entry in entries:
            if isinstance(entry, ToolResult):
                if entry.call_id in self._results:
                    self._results[entry.call_id] = self._results[entry.call_id] or entry
            elif isinstance(entry, Answer):
                answer = self._answer
                if answer and answer.response_id and answer.response_id == entry.response_id:
                    answer.text = append_paragraph(answer.text, entry.text)
                    answer.thinking = append_paragraph(answer.thinking, entry.thinking)
                    answer.calls += entry.calls
                else:
                    yield from self._flush_step()
                    self._answer = entry
                for call in entry.calls:
                    self._results.setdefault(call.id)
            else:  # may come while a tool call is pending, whose result must not be lost
                if isinstance(entry, Prompt):
                    self._deferred_prompts.append(entry)
                if all(self._results.values()):
                    yield from self._flush_step()
                self._record_position(entry)
        yield from self._flush_step()

    def _record_position(self, entry: Entry) -> None:
        if isinstance(entry, Boundary):
            self._boundaries[entry.id] = self._message_count
        elif isinstance(entry, Summary) and entry.text.strip():
            message_count = self._boundaries.get(entry.boundary_id, self._message_count)
            self.compaction = Compaction(entry.text, message_count)

    def _flush_step(self) -> list[Message]:
        messages = []
        if (answer := self._answer) and (answer.text or answer.thinking or answer.calls):
            messages.append(_build_answer_message(answer))
            for call_id, result in self._results.items():
                messages.append(_build_result_message(call_id, result))
        for prompt in self._deferred_prompts:
            messages += _build_prompt_messages(prompt)
        self._answer, self._results, self._deferred_prompts = None, {}, []
        for message in messages:
            self._last_time = message.created_at = message.created_at or self._last_time
        self._message_count += len(messages)
        return messages


def _build_answer_message(answer: Answer) -> Message:
    calls = answer.calls
    if len(calls) > 1:
        calls = list({call.id: call for call in calls}.values())
    return Message(
        "ASSISTANT",
        answer.text,
        created_at=answer.time,
        thinking_content=answer.thinking or None,
        tool_calls=encode_json(calls).decode() if calls else None,
        metadata=INTERRUPTED_METADATA if answer.is_interrupted else None,
    )


def _build_prompt_messages(prompt: Prompt) -> list[Message]:
    if not prompt.images:
        return [Message("USER", prompt.text, created_at=prompt.time)] if prompt.text.strip() else []
    return [
        Message("USER", "" if index else prompt.text, created_at=prompt.time, images=list(images))
        for index, images in enumerate(batched(prompt.images, IMAGES_PER_MESSAGE, strict=False))
    ]


def _build_result_message(call_id: str, result: ToolResult | None) -> Message:
    """Use the fields `error` and `data_uri` of our own tools' results."""
    if result is None:
        return Message("TOOL", NO_OUTCOME_RESULT, tool_call_id=call_id)
    message = Message("TOOL", result.text, created_at=result.time, tool_call_id=call_id)
    if result.is_error or result.images:
        fields = {"error": result.text or "Failed."} if result.is_error else {"output": result.text}
        if result.images:
            fields["data_uri"] = result.images[0]
            message.images = result.images[1 : IMAGES_PER_MESSAGE + 1] or None
        message.content = encode_json(fields).decode()
    return message
