"""The panel that asks the agent's questions in sequence."""

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine, get_line_width, wrap_text
from mao_agent.output.theme import BOLD, DIM, WARNING
from mao_agent.output.width import get_text_width
from mao_agent.repl.panels.base import CLOSE_KEYS, CURSOR_SPAN, ListSelection, Panel, apply_edit_key
from mao_protocol.commands import Answer
from mao_protocol.events import Question


class QuestionPanel(Panel[list[Answer]]):
    """The row after a question's options accepts free-form input."""

    is_unsolicited = True

    def __init__(self, questions: list[Question], requester: str) -> None:
        super().__init__()
        self._questions, self._requester = questions, requester
        self._answers: list[Answer] = []
        self._start_question(questions[0])

    def _start_question(self, question: Question) -> None:
        self._question, self._custom_input, self._selection = question, "", ListSelection()
        self._checked_indexes: set[int] = set()
        self.is_editing = not question.options

    def handle_key(self, key: str) -> bool:
        option_count = len(self._question.options)
        if key in CLOSE_KEYS:
            self.set_result(None)
        elif key == "enter":
            self._submit_answer()
        elif key == " " and self._question.multi_select:
            self._checked_indexes ^= {self._selection.index}
        elif len(key) > 1 and self._selection.handle_key(key, option_count + 1):  # not j or k
            self.is_editing = self._selection.index == option_count
        elif self.is_editing:
            self._custom_input = apply_edit_key(self._custom_input, key)
        else:
            return False
        return True

    def insert_text(self, text: str) -> None:
        self._custom_input += text

    def _submit_answer(self) -> None:
        question = self._question
        indexes = self._checked_indexes or (set() if self.is_editing else {self._selection.index})
        text = self._custom_input.strip() if self.is_editing or question.multi_select else ""
        if not (indexes or text):
            return
        labels = [question.options[index].label for index in sorted(indexes)]
        self._answers.append(Answer(question.question, labels, text or None))
        if len(self._answers) == len(self._questions):
            self.set_result(self._answers)
        else:
            self._start_question(self._questions[len(self._answers)])

    def render_title(self) -> StyledLine:
        count = len(self._questions)
        progress = f"{min(len(self._answers) + 1, count)}/{count}" if count > 1 else ""
        parts = filter(None, (progress, sanitize_line(self._question.header), self._requester))
        return [(f"{BOLD} {WARNING}", _("Question")), ("", "".join(f" · {part}" for part in parts))]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        lines = wrap_text(self._question.question, width, BOLD)[: max(height - 2, 1)]
        rows = [self._render_option(index) for index in range(len(self._question.options))]
        rows.append(self._render_custom_input(width))
        for index in self._selection.get_visible_range(len(rows), height - len(lines)):
            lines.append(self._selection.render_row(index, rows[index]))
        if not self.is_editing:  # show a truncated description in full
            description = sanitize_line(self._question.options[self._selection.index].description)
            if get_line_width(rows[self._selection.index]) > width - 2:
                lines += wrap_text(description, width, DIM)
        return lines

    def _render_option(self, index: int) -> StyledLine:
        option = self._question.options[index]
        checkbox = "[x] " if index in self._checked_indexes else "[ ] "
        label = checkbox * self._question.multi_select + sanitize_line(option.label)
        return [("", label), (DIM, f"  {sanitize_line(option.description)}")]

    def _render_custom_input(self, width: int) -> StyledLine:
        text = self._custom_input
        if not self.is_editing:
            return [("", text)] if text else [(DIM, _("Something else…"))]
        text = text[-width:]
        while get_text_width(text) > width - 3:
            text = text[1:]
        return [("", text), CURSOR_SPAN, (DIM, "" if text else _("type your answer"))]

    def render_footer(self, width: int) -> StyledLine:
        toggle_hint = _("Space tick") + " · " if self._question.multi_select else ""
        return [(WARNING, toggle_hint + _("↑↓ move · Enter choose · Esc skip"))]
