"""The REPL's `UserInterface`: shows updates, and opens panels for questions and approvals."""

from collections.abc import Callable
from dataclasses import dataclass

from mao_agent.local.approval import Approval, ApprovalAnswer, Decision
from mao_agent.output.i18n import _
from mao_agent.output.theme import BOLD, DIM, WARNING
from mao_agent.output.title import format_title
from mao_agent.output.width import truncate_text
from mao_agent.repl.input_box import InputBox
from mao_agent.repl.panels.confirm import ApprovalPanel, ConfirmPanel
from mao_agent.repl.panels.questions import QuestionPanel
from mao_agent.repl.printer import Printer
from mao_agent.repl.screen import Screen
from mao_agent.session import updates
from mao_agent.session.registry import SessionRegistry
from mao_protocol.commands import Answer
from mao_protocol.events import FileChange, Frame, Question
from mao_protocol.transcript import AnswerText, ReasoningText, TranscriptItem


@dataclass
class ReplInterface:
    _screen: Screen
    _printer: Printer
    _input_box: InputBox
    _get_registry: Callable[[], SessionRegistry]
    _link_history: Callable[[int], None]
    _is_demo: bool
    _is_banner_printed: bool = False

    def show_update(self, session_id: int, update: updates.Update | TranscriptItem) -> None:
        if isinstance(update, updates.SessionOpened | updates.MessageSent):
            self._link_history(session_id)
        if isinstance(update, updates.SessionOpened | updates.NewSessionOpened):
            self.print_banner()
            self._input_box.load_draft()
        elif isinstance(update, updates.MessagesReturned):
            for message in update.messages:
                self._input_box.restore_text(message.text)
                self._get_registry().foreground.draft.images += message.images
        self._printer.print_update(session_id, update)
        if isinstance(update, AnswerText | ReasoningText | updates.StatusChanged):
            self._screen.schedule_redraw()
        else:
            self._screen.request_redraw()

    def show_subagent_change(self, frame: Frame) -> None:
        """Print the edits of the foreground session's subagents, whose transcripts are hidden."""
        if isinstance(frame.event, FileChange):
            registry = self._get_registry()
            if any(
                s.id == frame.session_id for s in registry.list_subagents(registry.foreground.id)
            ):
                heading = _(
                    "Subagent #{id} changed {path}", id=frame.session_id, path=frame.event.path
                )
                self._printer.print_text(heading, BOLD, "tool")
                self._printer.tools.print_change(frame.event)

    def print_banner(self) -> None:
        """Print the lines that depend on the mode, once."""
        if self._is_banner_printed:
            return
        self._is_banner_printed, attached = True, self._get_registry().foreground
        if self._is_demo:
            text = _("Demo: the model is scripted. Try /resume, /side TEXT and /promote.")
            self._printer.print_text(text, WARNING, "banner")
        if attached.mode == "LOCAL":
            text = _("LOCAL: tools run in {path}", path=attached.workspace or "")
        else:
            text = _("CLOUD: file access needs --local.")
        self._printer.print_text(text, DIM, "banner")

    async def ask_questions(
        self, session_id: int, questions: list[Question]
    ) -> list[Answer] | None:
        if not questions:
            return []
        is_foreground = session_id == self._get_registry().foreground.id
        panel = QuestionPanel(questions, "" if is_foreground else self._get_label(session_id))
        answers = await self._screen.panels.open_panel(panel)
        if session_id == self._get_registry().foreground.id:
            for answer in answers or []:
                text = ", ".join(filter(None, [*answer.selected_labels, answer.custom_input]))
                self._printer.print_text(f"{answer.question} → {text}", DIM)
        return answers

    async def request_approval(self, approval: Approval) -> ApprovalAnswer:
        label = self._get_label(approval.session_id)
        panel = ApprovalPanel(approval, label, self._printer.print_lines)
        return await self._screen.panels.open_panel(panel) or Decision.NO

    async def request_confirmation(self, question: str, detail: str) -> bool:
        panel = ConfirmPanel(question, detail, is_unsolicited=True)
        return bool(await self._screen.panels.open_panel(panel))

    def _get_label(self, session_id: int) -> str:
        """Name a session in a panel's title."""
        name = _("session #{id}", id=session_id)
        if not (attached := self._get_registry().sessions.get(session_id)):
            return name
        if attached.session.session_type == "SIDE_TASK":
            name = _("side task #{id}", id=session_id)
        return f"{name} · {truncate_text(format_title(attached.view.title), 40)}"
