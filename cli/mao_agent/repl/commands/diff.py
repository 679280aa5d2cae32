"""`/diff`."""

from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError
from mao_agent.output.excerpts import render_diff
from mao_agent.output.i18n import _
from mao_agent.output.styled import StyledLine, wrap_line
from mao_agent.output.theme import BOLD, DIM, ERROR, SUCCESS, WARNING
from mao_agent.repl.commands.context import CommandContext
lazy from mao_agent.local.checkpoints.diffs import FileDiff, read_session_diff

_MAX_FILE_ROWS = 200


async def show_diff(context: CommandContext, argument: str) -> None:
    attached, printer = context.get_foreground(), context.printer
    if argument:
        raise CliError(_("/diff takes no argument."))
    diffs, is_incomplete = list[FileDiff](), False
    if attached.is_stored or attached.mode != "LOCAL":
        if not (workspace := attached.find_tool_directory()):
            raise CliError(_("This session works on no files on this machine."))
        diffs, is_incomplete = await run_in_thread(
            lambda: read_session_diff(workspace, attached.checkpoint_owner)
        )
    for diff in diffs:
        label, lines = diff.change.label, render_diff(diff.patch)
        block_type = f"diff {label}"  # a blank line separates the files
        printer.print_lines(
            wrap_line(_render_heading(diff), context.screen.column_count), block_type
        )
        printer.tools.print_block(
            label, lines, _MAX_FILE_ROWS, from_end=False, block_type=block_type
        )
    if is_incomplete:
        printer.print_text(_("Some file changes have no checkpoint, and are not shown."), WARNING)
    elif not diffs:
        printer.print_text(_("This session has changed no files."), DIM)


def _render_heading(diff: FileDiff) -> StyledLine:
    change, heading = diff.change, [(BOLD, diff.change.label)]
    for marker, style in ("+", SUCCESS), ("-", ERROR):
        if line_count := diff.patch.count(f"\n{marker}"):
            heading.append((style, f" {marker}{line_count}"))
    remarks = [_("added")] if not change.before else [] if change.after else [_("deleted")]
    return heading + [(DIM, f" · {remark}") for remark in remarks + diff.remarks]
