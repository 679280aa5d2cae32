"""Client-side state of one run, reduced from its events or restored from history."""

from collections.abc import Sequence
from itertools import takewhile

import msgspec
from msgspec.structs import replace

from mao_protocol import events
from mao_protocol.objects import FileChange, Message, Usage
from mao_protocol.phases import BUSY_PHASES, TERMINAL_PHASES, Phase
from mao_protocol.step import ChunkedText, ModelStep, ToolCallState, get_result_status
from mao_protocol.wire import parse_json_object

_EMPTY_STEP = ModelStep()


class RunState(msgspec.Struct, frozen=True):
    id: str  # empty if a snapshot had no `execution_id`
    after_message_id: int  # the run's messages follow this id, up to the next user message
    prompt: str | None = None
    phase: Phase = Phase.RUNNING
    steps: tuple[ModelStep, ...] = ()
    step: ModelStep = _EMPTY_STEP  # the model call in progress
    seq: int = 0
    revision: int = 0  # incremented when text is replaced rather than appended
    has_gap: bool = False  # frames were missed, so text comes from history only
    has_started: bool = True  # False between the stored message and RUNNING
    usage: events.MessageEnd | None = None
    total_usage: Usage | None = None  # includes subagents and summaries; Mao does not send it
    error: str | None = None
    reason: str | None = None  # the stable identifier of `error`, if the server sent one
    retry: events.LlmRetry | None = None
    is_compacting: bool = False

    @property
    def is_live(self) -> bool:
        return self.phase in BUSY_PHASES

    @property
    def tool_calls(self) -> list[ToolCallState]:
        return [call for step in (*self.steps, self.step) for call in step.calls]

    @property
    def file_changes(self) -> list[FileChange]:
        return [change for call in self.tool_calls for change in call.changes]

    @property
    def answer_text(self) -> str:
        """The text after the last tool call."""
        final_steps = takewhile(lambda step: not step.calls, reversed((*self.steps, self.step)))
        return "".join(reversed([str(step.text) for step in final_steps]))

    def apply_event(self, event: events.Event) -> RunState:
        match event:
            case events.SessionStatus(phase=phase) if phase in TERMINAL_PHASES:
                return replace(self.mark_ended(phase), total_usage=event.usage)
            case events.SessionStatus(phase=phase) if phase in BUSY_PHASES:
                return replace(self, phase=phase, has_started=True)
            case events.Error() if not self.has_started:  # Mao sends no status after this error
                return replace(self, reason=event.reason).mark_ended(Phase.FAILED, event.message)
            case events.Error():
                return replace(self, error=event.message, reason=event.reason)
            case events.MessageEnd():
                return replace(self, usage=event)
            case events.LlmRetry():
                return replace(self, retry=event)
            case events.CompactionStart() | events.CompactionEnd():
                return replace(self, is_compacting=isinstance(event, events.CompactionStart))
            case events.HistoryReload():
                return replace(self, has_gap=True)
            case _ if self.has_gap:
                return self
            case events.ThinkingStart() | events.MessagesStored():
                return self._close_step()
            case events.LlmStreamReset():
                return replace(self, step=_EMPTY_STEP, revision=self.revision + 1)
        step = self.step.apply_event(event)
        return self if step is self.step else replace(self, step=step, retry=None)

    def mark_ended(self, phase: Phase, error: str | None = None) -> RunState:
        error = (self.error or error) if phase is Phase.FAILED else None
        run = self._close_step()
        return replace(run, phase=phase, error=error, retry=None, is_compacting=False)

    def restore_steps(self, messages: Sequence[Message]) -> RunState:
        """Return a copy whose steps come from the stored `messages` instead of the stream."""
        steps, revision = _build_steps(messages), self.revision + 1
        return replace(self, steps=steps, step=_EMPTY_STEP, revision=revision, has_gap=True, seq=0)

    def _close_step(self) -> RunState:
        if self.step == _EMPTY_STEP:
            return self
        return replace(self, steps=(*self.steps, self.step), step=_EMPTY_STEP)


def _build_steps(messages: Sequence[Message]) -> tuple[ModelStep, ...]:
    steps: list[ModelStep] = []
    for message in messages:
        if message.role == "ASSISTANT":
            calls = [
                ToolCallState(call.id, call.function.name, call.function.arguments)
                for call in message.parsed_tool_calls
            ]
            if calls:  # history does not record which call changed a file
                calls[-1] = replace(calls[-1], changes=tuple(message.file_changes or ()))
            thinking = ChunkedText() + (message.thinking_content or "")
            steps.append(ModelStep(thinking, ChunkedText() + message.content, tuple(calls)))
        elif steps and message.tool_call_id:
            status = get_result_status(parse_json_object(message.content) or {})
            result = events.ToolCallResult(message.tool_call_id, message.content, status)
            steps[-1] = steps[-1].apply_event(result)
    return tuple(step for step in steps if step != _EMPTY_STEP)
