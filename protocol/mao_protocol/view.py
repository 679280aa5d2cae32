"""Client-side state of one session, reduced from frames.

`apply_frame` ignores duplicate and stale frames, and those of other sessions. When
`is_history_required` is True, the caller fetches history and passes it to `repair_run` first.
"""

from collections.abc import Sequence
from itertools import dropwhile, takewhile

import msgspec
from msgspec.structs import replace

from mao_protocol import events
from mao_protocol.commands import Cursor
from mao_protocol.objects import Message, Todo
from mao_protocol.phases import BUSY_PHASES, TERMINAL_PHASES, Phase
from mao_protocol.run import RunState

_MAX_PREVIOUS_RUNS = 64


class SessionView(msgspec.Struct, frozen=True):
    session_id: int
    phase: Phase = Phase.IDLE
    title: str = ""
    todos: tuple[Todo, ...] = ()
    context_tokens: int | None = None
    context_window: int | None = None  # as the model's server reported it
    last_message_id: int = 0
    run: RunState | None = None  # the latest; it may have ended
    questions: tuple[events.AskUserQuestions, ...] = ()
    previous_run_ids: tuple[str, ...] = ()  # frames of these runs are stale

    @property
    def live_run(self) -> RunState | None:
        return self.run if self.run and self.run.is_live else None

    @property
    def cursor(self) -> Cursor | None:
        """The position from which to resume the stream, or None if it cannot be resumed."""
        run = self.run
        return Cursor(run.id, run.seq) if run and run.seq and not run.has_gap else None

    def apply_frame(self, frame: events.Frame) -> SessionView:
        event = frame.event
        if frame.session_id != self.session_id:
            return self
        if isinstance(event, events.SessionSnapshot):
            return self._apply_snapshot(event, frame.seq)
        if isinstance(event, events.SessionTitleUpdated):
            return replace(self, title=event.title)
        view = self._start_run(event) if self._is_run_start(event) else self
        run = view.live_run
        if run is None or not _is_new_in_run(frame, run):
            return view if event.execution_id else view._apply_event(event)
        run = replace(run.apply_event(event), seq=frame.seq or run.seq)
        return view._apply_event(event).replace_run(run)

    def replace_run(self, run: RunState) -> SessionView:
        questions = self.questions if run.is_live else ()
        return replace(self, run=run, phase=run.phase, questions=questions)

    def is_history_required(self, frame: events.Frame) -> bool:
        """Return True if frames were missed, so that history must be fetched before `frame`."""
        event, run = frame.event, self.live_run
        if frame.session_id != self.session_id:
            return False
        if isinstance(event, events.SessionSnapshot):
            is_empty = event.phase is Phase.IDLE and event.last_message_id is None
            is_outdated = event.last_message_id != self.last_message_id and not is_empty
            return not event.resumed and (run is not None or is_outdated)
        if run is None:
            return False
        if self._is_run_start(event):
            return True
        is_step_end = isinstance(event, events.ThinkingStart) or bool(_get_final_phase(event))
        return run.has_gap and is_step_end and _is_new_in_run(frame, run)

    def is_snapshot_required(self, event: events.Event) -> bool:
        """Call after applying `event`. A cursor replay omits rewinds, redos and merges."""
        if isinstance(event, events.SessionSnapshot) and event.resumed and not self.live_run:
            return event.last_message_id not in (None, self.last_message_id)
        return isinstance(event, events.HistoryChanged)

    def find_rewound_history(
        self, event: events.Event, history: Sequence[Message]
    ) -> list[Message] | None:
        """If this view's last message was undone, return what is left of `history` before it."""
        if not isinstance(event, events.SessionSnapshot) or event.last_message_id is None:
            return None
        kept = [message for message in history if message.id <= self.last_message_id]
        is_rewound = event.last_message_id < self.last_message_id or (
            kept and kept[-1].id != self.last_message_id
        )
        return kept if is_rewound and not self.live_run else None

    def rewind_to(self, history: Sequence[Message]) -> SessionView:
        last_id = history[-1].id if history else 0
        return replace(self, last_message_id=last_id, context_tokens=None)

    def repair_run(self, frame: events.Frame, history: Sequence[Message]) -> SessionView:
        """Restore the live run's steps from `history`, and end the run if `frame` implies so."""
        event, run = frame.event, self.live_run
        if run is None:
            return self
        history, start_id = truncate_history(event, history), run.after_message_id
        run_history = list(takewhile(lambda row: row.id <= start_id or row.role != "USER", history))
        run = run.restore_steps([message for message in run_history if message.id > start_id])
        phase = _get_final_phase(event)
        if phase or _is_from_other_run(event, run):
            has_later_run = isinstance(event, events.SessionSnapshot) and run_history != history
            if phase is None or has_later_run:
                phase = Phase.COMPLETED  # the frame is of a later run; check against history
            if phase is Phase.COMPLETED and not (run_history and _is_final_answer(run_history[-1])):
                phase = Phase.FAILED
            run = run.mark_ended(phase)
        return self.mark_messages_seen(run_history).replace_run(run)

    def get_missed_messages(self, event: events.Event, history: Sequence[Message]) -> list[Message]:
        """Return the messages of `history` that this view lacks at the snapshot `event`."""
        if not isinstance(event, events.SessionSnapshot):
            return []
        history = truncate_history(event, history)
        messages = [message for message in history if message.id > self.last_message_id]
        if event.last_message_id is not None:
            return messages
        # Mao reports neither the message ids of an answer nor where a live run's stored steps end.
        messages = list(dropwhile(lambda message: message.role != "USER", messages))
        while event.phase in BUSY_PHASES and messages and messages[-1].role != "USER":
            messages.pop()
        return messages

    def mark_messages_seen(self, messages: Sequence[Message]) -> SessionView:
        ids = [self.last_message_id, *(message.id for message in messages)]
        return replace(self, last_message_id=max(ids))

    def _is_run_start(self, event: events.Event) -> bool:
        if isinstance(event, events.UserMessageSaved):
            if event.message_id <= self.last_message_id:
                return False
        elif not (isinstance(event, events.SessionStatus) and event.phase in BUSY_PHASES):
            return False
        run_id = get_run_id(event)
        if not run_id or run_id in self.previous_run_ids:
            return False
        return not (run := self.run) or (run.id != run_id and bool(run.id or not run.is_live))

    def _start_run(self, event: events.Event) -> SessionView:
        run = RunState(get_run_id(event) or "", self.last_message_id)
        if isinstance(event, events.UserMessageSaved):
            run = RunState(run.id, event.message_id, event.content, has_started=False)
        run_ids = (*self.previous_run_ids[-_MAX_PREVIOUS_RUNS:], self.run.id) if self.run else ()
        return replace(self, previous_run_ids=run_ids, questions=()).replace_run(run)

    def _apply_snapshot(self, event: events.SessionSnapshot, seq: int | None) -> SessionView:
        if event.resumed:
            return self
        view = replace(
            self,
            todos=self.todos if event.todos is None else tuple(event.todos),
            context_tokens=event.context_tokens or self.context_tokens,
            last_message_id=event.last_message_id or self.last_message_id,
            questions=(),  # the server resends the open ones
        )
        if event.phase not in BUSY_PHASES:
            ended_run = view.run and replace(view.run, seq=0)  # the snapshot supersedes its cursor
            return replace(view, phase=event.phase, run=ended_run)
        view = view if view.live_run else view._start_run(event)
        assert view.run
        has_gap = seq is None  # a server without cursors does not replay the run's frames
        run = replace(view.run, phase=event.phase, seq=seq or 0, has_gap=has_gap, has_started=True)
        return view.replace_run(run)

    def _apply_event(self, event: events.Event) -> SessionView:
        match event:
            case events.TodoUpdated():
                return replace(self, todos=tuple(event.todos))
            case events.ContextWindow():
                tokens = event.actual or event.estimated
                return replace(self, context_tokens=tokens, context_window=event.limit)
            case events.UserMessageSaved(last_id) | events.MessagesStored(last_id):
                return replace(self, last_message_id=max(last_id, self.last_message_id))
            case events.AskUserQuestions() | events.AskUserQuestionsCancelled() if self.live_run:
                requests = [item for item in self.questions if item.request_id != event.request_id]
                requests += [event] if isinstance(event, events.AskUserQuestions) else []
                return replace(self, questions=tuple(requests))
        return self


def get_run_id(event: events.Event) -> str | None:
    """Return the run id. In `UserMessageSaved`, Mao sends only the sender's `temp_event_id`."""
    if isinstance(event, events.UserMessageSaved):
        return event.execution_id or event.temp_event_id
    return event.execution_id


def truncate_history(event: events.Event, history: Sequence[Message]) -> list[Message]:
    """Drop the messages newer than the snapshot `event`; they will arrive as frames."""
    last_id = event.last_message_id if isinstance(event, events.SessionSnapshot) else None
    return [message for message in history if last_id is None or message.id <= last_id]


def _is_new_in_run(frame: events.Frame, run: RunState) -> bool:
    event = frame.event
    if isinstance(event, events.Error) and event.code == "side_session_rejected":
        return False
    return not _is_from_other_run(event, run) and (frame.seq is None or frame.seq > run.seq)


def _is_from_other_run(event: events.Event, run: RunState) -> bool:
    return bool(run.id) and get_run_id(event) not in (None, "", run.id)


def _get_final_phase(event: events.Event) -> Phase | None:
    if not isinstance(event, events.SessionStatus | events.SessionSnapshot):
        return None
    if event.phase in BUSY_PHASES:
        return None
    return event.phase if event.phase in TERMINAL_PHASES else Phase.FAILED


def _is_final_answer(message: Message) -> bool:
    is_complete = bool(message.content) and not message.is_interrupted
    return is_complete and message.role == "ASSISTANT" and not message.parsed_tool_calls
