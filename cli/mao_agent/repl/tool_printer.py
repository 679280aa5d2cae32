"""Prints tool calls with bounded diffs and output, and keeps what it omitted for Ctrl+O."""

from collections import deque
from collections.abc import Callable, Mapping

from mao_agent.config.options import Options
from mao_agent.output.excerpts import render_diff, render_excerpt, render_output
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import StyledLine, truncate_line
from mao_agent.output.theme import BOLD, DIM, ERROR, INDENT, WARNING
from mao_agent.output.tools import get_call_subject, render_call_output, render_call_summary
from mao_agent.repl.screen import Screen
from mao_protocol import events, objects
from mao_protocol.step import ToolCallState
lazy from mao_agent.local.shell import RunningCommand

_DIFF_ROWS = 20
_FAILURE_ROWS = 10
_USER_COMMAND_ROWS = 30
_LIVE_OUTPUT_ROWS = 5
_MAX_TRUNCATED_BLOCKS = 50


class ToolPrinter:
    def __init__(
        self, screen: Screen, options: Options, print_lines: Callable[[list[StyledLine], str], None]
    ) -> None:
        self._screen, self._options, self._print_lines = screen, options, print_lines
        self.pending_calls: dict[str, ToolCallState] = {}
        self._truncated_blocks = deque[tuple[str, list[StyledLine]]](maxlen=_MAX_TRUNCATED_BLOCKS)

    def render_pending_rows(self, commands: list[RunningCommand]) -> list[StyledLine]:
        """Running commands come last, because the live region drops its first rows."""
        width, running = self._screen.column_count, {command.command for command in commands}
        waiting = (c for c in self.pending_calls.values() if get_call_subject(c) not in running)
        rows = [render_call_summary(call, width) for call in waiting]
        for command, output in commands:
            rows.append([(DIM, "○ "), (BOLD, "shell"), ("", f" {sanitize_line(command)}")])
            tail = "\n".join(output.get_last_lines(_LIVE_OUTPUT_ROWS))
            rows += [[INDENT, *line] for line in render_output(tail, DIM)]
        return rows

    def print_call(self, call: ToolCallState) -> None:
        self.pending_calls.pop(call.id, None)
        width = self._screen.column_count
        self._print_lines([render_call_summary(call, width)], "tool")
        lines = render_call_output(call, width, is_verbose=self._options.verbose_tools)
        title = f"{call.name} {get_call_subject(call)}"
        self.print_block(title, lines, _FAILURE_ROWS, from_end=True)

    def print_change(self, change: objects.FileChange | events.FileChange) -> None:
        lines = render_diff(change.patch_content or "")
        if change.patch_truncated:
            lines += render_output(_("The rest of this diff was too large to keep."), WARNING)
        self.print_block(change.path, lines, _DIFF_ROWS, from_end=False)

    def print_command_result(self, command: str, result: Mapping[str, object]) -> None:
        lines = render_output(str(result["output"]))
        if result.get("error") or result["exit_code"]:
            outcome = result.get("error") or _("exit {code}", code=result["exit_code"])
            lines += render_output(str(outcome), ERROR)
        self.print_block(f"!{command}", lines, _USER_COMMAND_ROWS, from_end=True, block_type="note")

    def print_truncated_block(self) -> bool:
        """Print the latest truncated block in full, once. Return False if there is none."""
        if not self._truncated_blocks:
            return False
        title, lines = self._truncated_blocks.pop()
        width = self._screen.column_count
        heading = truncate_line([(BOLD, sanitize_line(title))], width)
        self._print_lines([heading, *render_excerpt(lines, width, None).rows], "")
        return True

    def print_block(
        self,
        title: str,
        lines: list[StyledLine],
        max_rows: int,
        *,
        from_end: bool,
        block_type: str = "tool",
    ) -> None:
        limit = None if self._options.verbose_tools else max_rows
        excerpt = render_excerpt(lines, self._screen.column_count, limit, from_end=from_end)
        if excerpt.is_truncated:
            self._truncated_blocks.append((title, lines))
        self._print_lines(excerpt.rows, block_type)
