from hypothesis import given, settings
from hypothesis import strategies as st

from mao_protocol import events
from mao_protocol.objects import Message, Todo
from mao_protocol.phases import Phase
from mao_protocol.transcript import AnswerText, PromptText, RunEnded, StepRestarted, Transcript
from mao_protocol.view import SessionView


def build_frames(*run_events, run_id="r"):
    for event in run_events:
        event.execution_id = run_id
    return [events.Frame(1, event, seq) for seq, event in enumerate(run_events, 1)]


def build_run_frames(*run_events, run_id="r", message_id=1):
    saved = events.UserMessageSaved(message_id, content="question")
    return build_frames(saved, events.SessionStatus(Phase.RUNNING), *run_events, run_id=run_id)


class TranscriptReader:
    def __init__(self, frames=()):
        self.view = SessionView(1)
        self.transcript = Transcript()
        self.items = []
        self.apply_frames(*frames)

    def apply_frames(self, *frames, history=()):
        for frame in frames:
            if self.view.is_history_required(frame):
                self._update_view(self.view.repair_run(frame, history))
            self._update_view(self.view.apply_frame(frame))

    def _update_view(self, view: SessionView):
        self.view = view
        self.items += self.transcript.read_items(view.run)

    @property
    def emitted_text(self):
        items = self.filter_items(AnswerText | StepRestarted)
        return "".join(item.text if isinstance(item, AnswerText) else "|" for item in items)

    def filter_items(self, item_type):
        return [item for item in self.items if isinstance(item, item_type)]


def build_complete_turn(**options):
    return build_run_frames(
        events.ThinkingStart(),
        events.ContentDelta("looking "),
        events.ToolCallStart("c", "task_list", "{}"),
        events.ToolCallResult("c", "{}", "success"),
        events.TodoUpdated([Todo("plan")]),
        events.MessagesStored(options.get("message_id", 1) + 2),
        events.ThinkingStart(),
        events.ContentDelta("the "),
        events.ContentDelta("answer"),
        events.ContextWindow(10, 12),
        events.MessageEnd(1, 2, 3),
        events.SessionStatus(Phase.COMPLETED),
        **options,
    )


def test_turn_is_reduced_into_view():
    reader = TranscriptReader(build_complete_turn())
    view = reader.view
    assert (view.phase, view.todos, view.context_tokens) == ("COMPLETED", (Todo("plan"),), 12)
    assert (view.run.answer_text, view.run.usage.total_tokens) == ("the answer", 3)
    assert (view.cursor.execution_id, view.cursor.seq, view.last_message_id) == ("r", 14, 3)
    assert (reader.emitted_text, reader.items[0]) == ("looking the answer", PromptText("question"))


@settings(derandomize=True, database=None, max_examples=40, deadline=None)
@given(st.randoms(use_true_random=True))
def test_duplicate_stale_and_other_session_frames_are_ignored(random):
    frames = build_complete_turn(run_id="old") + build_complete_turn(run_id="new", message_id=10)
    other_session_frames = [events.Frame(2, frame.event, 99) for frame in frames]
    noisy_reader = TranscriptReader()
    for sent_count, frame in enumerate(frames, 1):
        noisy_reader.apply_frames(
            frame, *random.choices(frames[:sent_count] + other_session_frames, k=3)
        )
    reference_reader = TranscriptReader(frames)
    assert (noisy_reader.view, noisy_reader.items) == (
        reference_reader.view,
        reference_reader.items,
    )


def get_text_after_reset(*deltas):
    frames = build_run_frames(
        events.ContentDelta("one two"),
        events.LlmStreamReset(),
        *map(events.ContentDelta, deltas),
        events.SessionStatus(Phase.COMPLETED),
    )
    return TranscriptReader(frames).emitted_text


def test_text_repeated_after_reset_is_emitted_once():
    assert get_text_after_reset("on", "e t", "wo thr", "ee") == "one two three"


def test_text_changed_after_reset_restarts_step():
    assert get_text_after_reset("one ", "more") == "one two|one more"
    assert get_text_after_reset("one") == "one two|one"


def resubscribe_reader(snapshot, *history):
    reader = TranscriptReader(build_run_frames(events.ContentDelta("half")))
    reader.apply_frames(
        events.Frame(1, snapshot), history=[Message("USER", "question", 1), *history]
    )
    return reader


def test_run_that_ended_while_disconnected_is_completed_from_history():
    reader = resubscribe_reader(
        events.SessionSnapshot(Phase.COMPLETED), Message("assistant", "half done", 2)
    )
    assert (reader.emitted_text, reader.filter_items(RunEnded)[0].run.phase) == (
        "half done",
        "COMPLETED",
    )


def test_run_without_stored_answer_is_marked_failed():
    assert (
        resubscribe_reader(events.SessionSnapshot(Phase.COMPLETED))
        .filter_items(RunEnded)[0]
        .run.phase
        == "FAILED"
    )
    later_messages = Message("USER", "next", 2), Message("ASSISTANT", "another's", 3)
    reader = resubscribe_reader(events.SessionSnapshot(Phase.COMPLETED), *later_messages)
    assert (reader.emitted_text, reader.filter_items(RunEnded)[0].run.phase) == ("half", "FAILED")


def test_no_text_is_emitted_after_gap_without_cursors():
    reader = resubscribe_reader(events.SessionSnapshot(Phase.RUNNING, execution_id="r"))
    reader.apply_frames(events.Frame(1, events.ContentDelta(" tail", execution_id="r")))
    assert (reader.emitted_text, reader.view.cursor) == ("half", None)


def test_error_before_running_phase_fails_run():
    reader = TranscriptReader(
        [
            events.Frame(1, events.UserMessageSaved(1, "r")),
            events.Frame(1, events.Error("no executor")),
        ]
    )
    assert (reader.view.phase, reader.view.run.error) == ("FAILED", "no executor")


def test_questions_close_on_cancellation_or_run_end():
    requests = [events.AskUserQuestions(request_id, []) for request_id in "ab"]
    frames = build_run_frames(
        *requests, events.AskUserQuestionsCancelled("a"), events.SessionStatus(Phase.CANCELLED)
    )
    assert [question.request_id for question in TranscriptReader(frames[:-1]).view.questions] == [
        "b"
    ]
    assert TranscriptReader(frames).view.questions == ()


def test_delta_does_not_copy_previous_chunks():
    reader = TranscriptReader(build_run_frames(events.ContentDelta("x" * 100_000)))
    previous_chunks = reader.view.run.step.text.chunks
    reader.apply_frames(events.Frame(1, events.ContentDelta("y", execution_id="r"), 4))
    assert reader.view.run.step.text.chunks is previous_chunks
    assert reader.items[-1] == AnswerText("y")
