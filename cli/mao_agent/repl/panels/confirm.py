"""Panels that take a letter and Enter: confirmation and tool call approval."""

from collections.abc import Callable
from functools import cache

from mao_agent.local.approval import Approval, ApprovalAnswer, Decision, Denial
from mao_agent.output.excerpts import render_diff, wrap_marked_line
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls, sanitize_line
from mao_agent.output.styled import StyledLine, prefix_rows, wrap_line, wrap_text
from mao_agent.output.theme import BOLD, DIM, WARNING
from mao_agent.repl.panels.base import CLOSE_KEYS, Panel
from mao_agent.session.decisions import list_decisions, parse_instruction


class ConfirmPanel(Panel[bool]):
    def __init__(self, question: str, detail: str = "", *, is_unsolicited: bool = False) -> None:
        super().__init__()
        self._question, self._detail, self.is_unsolicited = question, detail, is_unsolicited

    @property
    def shortcuts(self) -> dict[str, str]:
        return {"y": _("Yes"), "n": _("No")}

    def handle_key(self, key: str) -> bool:
        if is_handled := key in (*self.shortcuts, *CLOSE_KEYS):
            self.set_result(key == "y")
        return is_handled

    def render_title(self) -> StyledLine:
        return [(BOLD, sanitize_line(self._question))]

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        return wrap_text(self._detail, width) if self._detail else []

    def render_footer(self, width: int) -> StyledLine:
        return [(WARNING, " · ".join([_("y yes · n no"), _("then Enter")]))]


class ApprovalPanel(Panel[ApprovalAnswer]):
    """`requester` labels the side task or subagent; it is empty for the foreground session.

    A request that is too tall for the panel is passed in full to `print_lines`.
    """

    is_unsolicited = True

    def __init__(
        self, approval: Approval, requester: str, print_lines: Callable[[list[StyledLine]], None]
    ) -> None:
        super().__init__()
        self._approval, self._requester, self._print_lines = approval, requester, print_lines
        self._is_printed = False
        self._get_request_rows = cache(self._render_request)

    @property
    def shortcuts(self) -> dict[str, str]:
        labels = {
            "y": _("Yes"),
            "n": _("No"),
            "a": _("Allow until you leave"),
            "w": _("Allow in this workspace permanently"),
        }
        return {letter: labels[letter] for letter in list_decisions(self._approval)}

    def handle_key(self, key: str) -> bool:
        decisions = list_decisions(self._approval) | dict.fromkeys(CLOSE_KEYS, Decision.NO)
        if is_handled := key in decisions:
            self.set_result(decisions[key])
        return is_handled

    def describe_reply(self, reply: str) -> str | None:
        if parse_instruction(reply) is not None:
            return _("No · Enter sends your instruction")
        return super().describe_reply(reply)

    def handle_reply(self, reply: str) -> None:
        if (instruction := parse_instruction(reply)) is not None:
            self.set_result(Denial(instruction))
        else:
            super().handle_reply(reply)

    def render_title(self) -> StyledLine:
        question = _("Approve {tool}?", tool=sanitize_line(self._approval.tool))
        return [(f"{BOLD} {WARNING}", question), ("", self._requester and f" · {self._requester}")]

    def _render_request(self, width: int) -> list[StyledLine]:
        """Prefix each command line with `$`, to distinguish it from a wrapped row."""
        approval, rows = self._approval, []
        for line in escape_controls(approval.subject).expandtabs(4).split("\n"):
            prefix = "$ " if approval.tool == "shell" else ""
            rows += prefix_rows(wrap_line([(BOLD, line)], width - len(prefix)), (DIM, prefix))
        if approval.directory:
            location = _("in {directory}", directory=escape_controls(str(approval.directory)))
            rows += wrap_text(location, width, DIM)
        rows += wrap_text(approval.reason, width, WARNING) if approval.reason else []
        for diff_line in render_diff(approval.diff or ""):
            rows += wrap_marked_line(diff_line, width)
        return rows

    def render_body(self, width: int, height: int) -> list[StyledLine]:
        rows = self._get_request_rows(width)
        if len(rows) <= height:
            return rows
        if not self._is_printed:
            self._is_printed = True
            self._print_lines([self.render_title(), *rows])
        return [*rows[: min(height - 1, 3)], [(WARNING, _("… all of it is printed above"))]]

    def render_footer(self, width: int) -> StyledLine:
        hints = [_("y yes · n no")]
        hints += [_("a always")] * self._approval.is_repeatable
        hints += [_("w permanently here")] * self._approval.is_storable
        hints += [_("n TEXT instructs the model"), _("then Enter")]
        return [(WARNING, " · ".join(hints))]
