"""The side-task panel."""

from collections.abc import Callable
from typing import Literal

from mao_agent.output.i18n import N_, _
from mao_agent.output.recap import render_markdown
from mao_agent.output.states import WAITING_STATES, format_state
from mao_agent.output.styled import StyledLine, get_line_width, pad_line, wrap_line
from mao_agent.output.theme import BOLD, DIM, ERROR, SUCCESS, WARNING
from mao_agent.output.title import format_title
from mao_agent.output.width import fit_text, get_text_width
from mao_agent.repl.panels.base import CLOSE_KEYS, ListSelection, Panel
from mao_agent.session.side_tasks import get_busy_reason
from mao_protocol.inbox import get_inbox_state
from mao_protocol.objects import ChildSession
from mao_protocol.phases import BUSY_PHASES, Phase

type Action = Literal["open", "read", "promote", "merge", "cancel", "discard"]
_KEY_ACTIONS: dict[str, Action] = {
    "enter": "open",
    "r": "read",
    "p": "promote",
    "m": "merge",
    "c": "cancel",
    "d": "discard",
}
_PHASE_LABELS = {
    Phase.IDLE: (DIM, N_("idle")),
    Phase.RUNNING: (SUCCESS, N_("running")),
    Phase.RESUMING: (SUCCESS, N_("resuming")),
    Phase.WAITING_APPROVAL: (WARNING, N_("Waiting for approval")),
    Phase.CANCELLING: (DIM, N_("cancelling")),
    Phase.COMPLETED: (DIM, N_("done")),
    Phase.FAILED: (ERROR, N_("failed")),
    Phase.CANCELLED: (DIM, N_("cancelled")),
}


def format_phase(phase: Phase) -> str:
    return _(_PHASE_LABELS[phase][1])


class SideTaskPanel(Panel[tuple[Action, ChildSession]]):
    """`get_latest` returns a task's current state, so that rows update while the panel is open."""

    delayed_shortcuts = ("r", "m", "p", "d")  # all but "r" only open a confirmation

    def __init__(
        self,
        tasks: list[ChildSession],
        get_latest: Callable[[ChildSession], ChildSession],
        answers: dict[int, str] | None = None,
    ) -> None:
        super().__init__()
        self._tasks, self._get_latest = tasks, get_latest
        self._answers = answers or {}  # by task id, for the tasks that the user chose to read
        self.selection = ListSelection()
        self.error_message = ""

    @property
    def _selected_task(self) -> ChildSession:
        return self._get_latest(self._tasks[self.selection.index])

    @property
    def shortcuts(self) -> dict[str, str]:
        return {
            "r": _("Read the answer"),
            "m": _("Merge"),
            "p": _("Promote"),
            "c": _("Cancel the run"),
            "d": _("Discard"),
        }

    def handle_key(self, key: str) -> bool:
        self.error_message = ""
        if key in CLOSE_KEYS:
            self.set_result(None)
        elif action := _KEY_ACTIONS.get(key):
            self.error_message = _validate_action(action, self._selected_task.phase)
            if not self.error_message:
                self.set_result((action, self._selected_task))
        else:
            return self.selection.handle_key(key, len(self._tasks))
        return True

    def render_title(self) -> StyledLine:
        return [(BOLD, _("Side tasks")), (DIM, f" ({len(self._tasks)})")]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        tasks = [self._get_latest(task) for task in self._tasks]
        titles = [format_title(task.title) for task in tasks]
        answer = self._answers.get(self._selected_task.id)
        list_height = height if answer is None else min(height // 3, 3)
        indexes = self.selection.get_visible_range(len(tasks), list_height)
        statuses = {index: _render_status(tasks[index], is_compact=width < 50) for index in indexes}
        id_width = max(len(f"#{task.id}  ") for task in tasks)
        title_width = width - 4 - id_width - max(map(get_line_width, statuses.values()))
        title_width = min(title_width, max(map(get_text_width, titles)))
        rows = []
        for index, status in statuses.items():
            id_cell = pad_line([(DIM, f"#{tasks[index].id}")], id_width)
            title = fit_text(titles[index], title_width)
            rows.append(self.selection.render_row(index, [*id_cell, ("", f"{title}  "), *status]))
        if answer is not None:
            rows += [[], *_render_answer(answer, width, height - len(rows) - 1)]
        return rows

    def render_footer(self, width: int) -> StyledLine:
        if self.error_message:
            return [(WARNING, self.error_message)]
        if self._selected_task.phase in BUSY_PHASES:
            return [(DIM, _("Enter open · c cancel · Esc close · promote once it has ended"))]
        return [(DIM, _("Enter open · r read · m merge · p promote · d discard · Esc close"))]


def _validate_action(action: Action, phase: Phase) -> str:
    if action == "cancel" and phase not in BUSY_PHASES:
        return _("It is not running.")
    return (get_busy_reason(phase) or "") if action not in ("open", "cancel") else ""


def _render_answer(answer: str, width: int, height: int) -> list[StyledLine]:
    excerpt = answer[: 4 * width * height]
    lines = render_markdown(excerpt, width, highlight=False) or [[(DIM, _("It has no answer."))]]
    rows = [row for line in lines for row in wrap_line(line, width) or [[]]]
    if len(rows) <= height and excerpt == answer:
        return rows
    return [*rows[: max(height - 1, 0)], [(DIM, _("… Enter opens the whole answer"))]]


def _render_status(task: ChildSession, *, is_compact: bool) -> StyledLine:
    if (state := get_inbox_state(task)) in WAITING_STATES:
        return [(WARNING, format_state(state))]
    phase = task.phase
    unread_label = " ○" + ("" if is_compact else " " + _("unread"))
    label = _("merged") if task.is_merged else format_phase(phase)
    return [(_PHASE_LABELS[phase][0], label), (WARNING, unread_label * task.unread)]
