"""Prints updates to the scrollback, and renders the rows that are not final yet."""

from mao_agent.config.options import Options
from mao_agent.output.i18n import N_, _
from mao_agent.output.markdown.stream import MarkdownRenderer
from mao_agent.output.recap import render_omission_note, render_recap, render_user_message
from mao_agent.output.run_errors import format_run_error
from mao_agent.output.styled import StyledLine, prefix_rows, wrap_text
from mao_agent.output.theme import ANSWER_PREFIX, BOLD, DIM, ERROR, INDENT, SUCCESS, WARNING
from mao_agent.output.title import format_title
from mao_agent.output.tools import render_file_changes
from mao_agent.output.width import get_text_width, truncate_text
from mao_agent.repl.screen import Screen
from mao_agent.repl.tool_printer import ToolPrinter
from mao_agent.session import updates
from mao_protocol import transcript
from mao_protocol.objects import Message
from mao_protocol.phases import Phase
from mao_protocol.run import RunState
lazy from mao_agent.local.shell import RunningCommand

_LEVEL_STYLES = {"info": DIM, "warn": WARNING, "error": ERROR}
_SIDE_TASK_OUTCOMES = {
    Phase.COMPLETED: (SUCCESS, N_("Side task #{id} finished")),
    Phase.FAILED: (ERROR, N_("Side task #{id} failed")),
    Phase.CANCELLED: (DIM, N_("Side task #{id} cancelled")),
}
_PROMPT_ROWS = 3


class _TextStream:
    """An answer or its reasoning. Deltas are buffered and rendered once per frame."""

    def __init__(self, is_reasoning: bool) -> None:
        self.is_reasoning = is_reasoning
        self.deltas: list[str] = []
        self.has_printed = False
        self._markdown = MarkdownRenderer()

    def take_final_rows(self, width: int, *, is_last: bool = False) -> list[StyledLine]:
        rows = self._markdown.feed_delta("".join(self.deltas), width - 2)
        self.deltas = []
        rows = self._decorate_rows(rows + self._markdown.close(width - 2) if is_last else rows)
        self.has_printed |= bool(rows)
        return rows

    def render_preview(self, width: int) -> list[StyledLine]:
        return self._decorate_rows(self._markdown.render_preview(width - 2))

    def _decorate_rows(self, rows: list[StyledLine]) -> list[StyledLine]:
        marker = ANSWER_PREFIX
        if self.is_reasoning:
            marker = (DIM, "○ ")
            rows = [[(f"{DIM} italic", s[1]) if s[1] else s for s in row] for row in rows]
        marker = INDENT if self.has_printed else marker
        return prefix_rows(rows, marker)


class Printer:
    def __init__(self, screen: Screen, options: Options) -> None:
        self._screen, self._options = screen, options
        self._stream: _TextStream | None = None
        self.tools = ToolPrinter(screen, options, self.print_lines)

    @property
    def is_streaming(self) -> bool:
        return bool(self._stream and self._stream.has_printed)

    def print_text(self, text: str, style: str = "", block_type: str = "note") -> None:
        self.print_lines(wrap_text(text, self._screen.column_count, style), block_type)

    def print_lines(self, lines: list[StyledLine], block_type: str = "") -> None:
        self._flush_stream()
        self._screen.print_lines(lines, block_type)

    def render_pending_rows(self, commands: list[RunningCommand]) -> list[StyledLine]:
        """Print the rows that have become final, and return those that may still change."""
        self._flush_stream()
        width, stream = self._screen.column_count, self._stream
        rows = stream.render_preview(width) if stream else []
        if rows and rows[0] and not (self.is_streaming and self._screen.is_last_block("text")):
            rows.insert(0, [])
        call_rows = self.tools.render_pending_rows(commands)
        if call_rows and (rows or not self._screen.is_last_block("tool")):
            rows.append([])
        return rows + call_rows

    def print_update(
        self, session_id: int, update: updates.Update | transcript.TranscriptItem
    ) -> None:
        match update:
            case transcript.AnswerText(text):
                self._append_delta(text, is_reasoning=False)
            case transcript.ReasoningText(text) if self._options.thinking:
                self._append_delta(text, is_reasoning=True)
            case transcript.PromptText(text) | updates.MessageSent(text):
                self.print_lines(render_user_message(text, self._screen.column_count))
            case transcript.StepEnded():
                self.end_stream()
            case transcript.StepRestarted():
                self.end_stream()
                self.tools.pending_calls.clear()
                self.print_text(_("That answer broke off and starts again."), WARNING)
            case transcript.ToolCallStarted(call):
                self.end_stream()
                self.tools.pending_calls[call.id] = call
            case transcript.ToolCallEnded(call):
                self.tools.print_call(call)
            case transcript.FileChanged(change):
                self.tools.print_change(change)
            case transcript.RunEnded(run):
                self._print_run_end(run)
            case updates.SessionOpened():
                self._print_session(update)
            case updates.NewSessionOpened(running_id):
                self._print_new_session(running_id)
            case updates.MessagesMissed(messages):
                self.print_lines(render_recap(messages, self._screen.column_count, show_all=True))
            case updates.HistoryRewound(messages):
                self._print_rewind(messages)
            case updates.Notice(text, level):
                self.print_text(text, _LEVEL_STYLES[level])
            case updates.MessagesReturned(error=error) if error:
                self.print_text(str(error), ERROR)
            case updates.SideTaskEnded(title, phase):
                style, text = _SIDE_TASK_OUTCOMES[phase]
                self._print_side_task(style, _(text, id=session_id), title)
            case updates.SideTaskWaiting(title):
                self._print_side_task(WARNING, _("Side task #{id} needs you", id=session_id), title)
            case updates.SideTaskPromoted(task_id, new_id):
                text = _("Promoted side task #{id} to session #{new}.", id=task_id, new=new_id)
                self.print_text(text, SUCCESS)

    def end_stream(self) -> None:
        self._flush_stream(is_last=True)
        self._stream = None

    def _append_delta(self, text: str, is_reasoning: bool) -> None:
        if not (self._stream and self._stream.is_reasoning == is_reasoning):
            self.end_stream()
            self._stream = _TextStream(is_reasoning)
        self._stream.deltas.append(text)

    def _flush_stream(self, *, is_last: bool = False) -> None:
        if (stream := self._stream) and (stream.deltas or is_last):
            has_gap = not stream.has_printed and self._screen.is_last_block("text")
            if rows := stream.take_final_rows(self._screen.column_count, is_last=is_last):
                self._screen.print_lines([[], *rows] if has_gap else rows, "text")

    def _print_run_end(self, run: RunState) -> None:
        self.end_stream()
        for call in list(self.tools.pending_calls.values()):
            self.tools.print_call(call)
        self.print_lines(render_file_changes(run.file_changes, self._screen.column_count))
        if run.phase == Phase.FAILED:
            self._print_failure(run.error, run.reason)
        elif run.phase == Phase.CANCELLED:
            self.print_text(_("Run cancelled."), WARNING)
        elif not (run.answer_text.strip() or run.tool_calls):
            self.print_text(_("The model's answer was empty."), WARNING)

    def _print_failure(self, error: str | None, reason: str | None = None) -> None:
        self.print_text(text := format_run_error(error, reason), ERROR)
        if "/retry" not in text:
            self.print_text(_("/retry runs it again."), DIM)

    def _print_rewind(self, messages: list[Message]) -> None:
        text = _("Rewound; the last round is now") if messages else _("Rewound to the start")
        starts = [index for index, message in enumerate(messages) if message.role == "USER"]
        recap = render_recap(messages[max(starts, default=0) :], self._screen.column_count, 0)
        self.print_lines([[(DIM, "── "), (BOLD, text), (DIM, " ──")], *recap])

    def _print_side_task(self, style: str, text: str, title: str) -> None:
        title = self._fit_title(title, f"▸ {text} ·  · /side")
        row = [(style, f"▸ {text}"), (DIM, f"{title and ' · '}{title} · /side")]
        self.print_lines([row], "note")

    def _fit_title(self, title: str, other_text: str) -> str:
        width = self._screen.column_count - get_text_width(other_text)
        return truncate_text(format_title(title), width)

    def _print_new_session(self, running_id: int | None) -> None:
        self.end_stream()
        self.tools.pending_calls.clear()
        self.print_lines([[(DIM, "── "), (BOLD, _("New session")), (DIM, " ──")]])
        if running_id:
            text = _("Session #{id} keeps running; /inbox returns to it.", id=running_id)
            self.print_text(text, DIM)

    def _print_session(self, opened: updates.SessionOpened) -> None:
        self.end_stream()
        self.tools.pending_calls.clear()
        session, width = opened.session, self._screen.column_count
        name = _("Switched to session #{id}", id=session.id)
        name = name if opened.is_switch else _("Session #{id}", id=session.id)
        title = self._fit_title(session.title, f"── {name} ·  ──")
        rows = [[(DIM, "── "), (BOLD, f"{name}{title and ' · '}{title}"), (DIM, " ──")]]
        if parent_id := session.parent_session_id:
            hint = _("A side task of #{id}: /back returns, /promote keeps it.", id=parent_id)
            rows += wrap_text(hint, width, DIM)
        if session.status == "ARCHIVED":
            rows += wrap_text(_("This session is archived."), width, WARNING)
        rows += render_omission_note(opened.omitted_round_count, width)
        is_full = self._options.replay_full and not opened.is_switch
        height = self._screen.row_count - len(rows) - _PROMPT_ROWS  # keeps the divider visible
        self.print_lines(rows + render_recap(opened.recap, width, height, show_all=is_full))
        if session.phase == Phase.FAILED and not opened.is_running:
            self._print_failure(session.last_error, session.last_error_reason)
        if opened.is_running:
            text = _("This session is still running; following its output. /cancel stops it.")
            self.print_text(text, DIM)
