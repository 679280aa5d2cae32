"""Converts successive states of a run into transcript items, each emitted exactly once."""

import msgspec

from mao_protocol.objects import FileChange
from mao_protocol.run import RunState
from mao_protocol.step import ChunkedText, ModelStep, ToolCallState, is_json_object


class TranscriptItem(msgspec.Struct, frozen=True):
    pass


class PromptText(TranscriptItem, frozen=True):
    """The user message that started the run."""

    text: str


class ReasoningText(TranscriptItem, frozen=True):
    text: str


class AnswerText(TranscriptItem, frozen=True):
    text: str


class StepRestarted(TranscriptItem, frozen=True):
    """The text emitted for this model call is invalid; the new text follows from its start."""


class ToolCallStarted(TranscriptItem, frozen=True):
    call: ToolCallState


class ToolCallEnded(TranscriptItem, frozen=True):
    call: ToolCallState


class FileChanged(TranscriptItem, frozen=True):
    change: FileChange


class StepEnded(TranscriptItem, frozen=True):
    pass


class RunEnded(TranscriptItem, frozen=True):
    run: RunState


class _TextTracker:
    """Tracks one growing text. After a rewind, emits nothing while the text repeats itself."""

    def __init__(self) -> None:
        self.emitted = ChunkedText()
        self._previous_text = ""
        self._offset = 0

    def rewind_offset(self) -> None:
        self._previous_text, self._offset = str(self.emitted), 0

    def read_delta(self, text: ChunkedText) -> str | None:
        """Return the new suffix of `text`, or None if `text` differs from what was emitted."""
        if len(text) <= self._offset:
            return ""
        unread_text, overlap = text.get_suffix(self._offset), len(self.emitted) - self._offset
        if overlap and not self._previous_text.startswith(unread_text[:overlap], self._offset):
            return None
        self._offset = len(text)
        self.emitted += unread_text[overlap:]
        return unread_text[overlap:]


class _StepReader:
    def __init__(self) -> None:
        self.thinking, self.text = _TextTracker(), _TextTracker()
        self.started_ids: set[str] = set()
        self.ended_ids: set[str] = set()
        self.change_counts: dict[str, int] = {}  # by call id

    def read_step(self, step: ModelStep, is_closed: bool) -> list[TranscriptItem]:
        reasoning, answer = self.thinking.read_delta(step.thinking), self.text.read_delta(step.text)
        is_truncated = is_closed and len(step.text) < len(self.text.emitted)
        if reasoning is None or answer is None or is_truncated:
            self.thinking, self.text = _TextTracker(), _TextTracker()
            return [StepRestarted(), *self.read_step(step, is_closed)]
        items: list[TranscriptItem] = [ReasoningText(reasoning)] if reasoning else []
        if answer:
            items.append(AnswerText(answer))
        for call in step.calls:
            if call.id not in self.started_ids and (call.result or _has_complete_arguments(call)):
                self.started_ids.add(call.id)
                items.append(ToolCallStarted(call))
            if call.id not in self.ended_ids and call.result:
                self.ended_ids.add(call.id)
                items.append(ToolCallEnded(call))
            if call.result and len(call.changes) > (count := self.change_counts.get(call.id, 0)):
                self.change_counts[call.id] = len(call.changes)
                items += map(FileChanged, call.changes[count:])
        return items


class Transcript:
    """Tracks emitted items, so that a stream reset, resubscription or repair repeats none."""

    def __init__(self, displayed_run: RunState | None = None) -> None:
        """Skip the prompt of `displayed_run`, and all of its items if it has ended."""
        self._start_run(displayed_run)
        self._has_ended = not (displayed_run and displayed_run.is_live)

    def _start_run(self, run: RunState | None) -> None:
        self._run_key = run and (run.id, run.after_message_id)
        self._revision = self._step_count = 0
        self._reader = _StepReader()
        self._has_ended = False

    def read_items(self, run: RunState | None) -> list[TranscriptItem]:
        if run is None:
            return []
        items: list[TranscriptItem] = []
        if (run.id, run.after_message_id) != self._run_key:
            self._start_run(run)
            if run.prompt:
                items.append(PromptText(run.prompt))
        if self._has_ended:
            return items
        if run.revision != self._revision:
            self._revision = run.revision
            self._reader.thinking.rewind_offset()
            self._reader.text.rewind_offset()
        for step in run.steps[self._step_count :]:
            items += [*self._reader.read_step(step, is_closed=True), StepEnded()]
            self._step_count, self._reader = self._step_count + 1, _StepReader()
        reader = self._reader
        if not run.is_live:
            self._has_ended = True
            has_output = bool(reader.thinking.emitted or reader.text.emitted or reader.started_ids)
            return [*items, *[StepEnded()] * has_output, RunEnded(run)]
        if self._step_count > len(run.steps):  # the replay repeats stored steps
            return items
        return items + reader.read_step(run.step, is_closed=False)


def _has_complete_arguments(call: ToolCallState) -> bool:
    return call.arguments.rstrip().endswith("}") and is_json_object(call.arguments)
