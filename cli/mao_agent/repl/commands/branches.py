"""`/rewind`, `/undo`, `/redo`, `/fork`, and the confirmation of a merge."""

import re

from mao_agent.errors import CliError
from mao_agent.output.i18n import _, ngettext
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.theme import DIM, SUCCESS
from mao_agent.output.width import truncate_text
from mao_agent.repl.commands.context import CommandContext, report_cancelled
from mao_agent.repl.panels.confirm import ConfirmPanel
from mao_agent.repl.panels.rounds import RoundPicker, format_preview
from mao_agent.session.branches import BranchChange
from mao_protocol.branches import Round, RoundList

_MAX_LISTED_ROUNDS = 4
_PANEL_OVERHEAD_ROWS = 12  # border, question, footer, input box and status bar


async def rewind_session(context: CommandContext, argument: str) -> bool:
    number = _parse_round_number(argument, "/rewind")
    round_list = await _list_rounds(context)
    if number is None:
        number = await context.screen.panels.open_panel(RoundPicker(round_list.rounds))
    if number is None:
        return report_cancelled(context)
    return await _confirm_rewind(context, round_list, number)


async def undo_round(context: CommandContext, argument: str) -> bool:
    if argument:
        raise CliError(_("/undo takes no argument. /rewind N goes back to before round N."))
    round_list = await _list_rounds(context)
    return await _confirm_rewind(context, round_list, len(round_list.rounds))


async def redo_rounds(context: CommandContext, argument: str) -> bool:
    if argument:
        raise CliError(_("/redo takes no argument."))
    round_list = await context.branches.list_rounds()
    change = await context.branches.plan_redo(round_list)
    question = ngettext("Redo {count} round?", "Redo {count} rounds?", len(change.rounds))
    lines = _describe_rounds(change.rounds, len(round_list.rounds) + 1)
    if not await _confirm_change(context, question, lines, change):
        return report_cancelled(context)
    await context.branches.apply_change(change)
    text = ngettext("Restored {count} round.", "Restored {count} rounds.", len(change.rounds))
    context.printer.print_text(text, SUCCESS)
    return True


async def fork_session(context: CommandContext, argument: str) -> bool:
    source_id = context.get_foreground().id
    fork = await context.branches.fork_session(_parse_round_number(argument, "/fork"))
    text = _("Forked session #{id} to session #{new}.", id=source_id, new=fork.id)
    context.printer.print_text(text, SUCCESS)
    if fork.execution_mode == "LOCAL":
        context.printer.print_text(_("Both use the same files, which are unchanged."), DIM)
    await context.side_tasks.open_session(fork.id)
    return True


async def confirm_merge(context: CommandContext, task_id: int) -> bool:
    """Merge if confirmed. Return False if declined."""
    change, preview = await context.branches.plan_merge(task_id)
    ids = {"id": task_id, "parent": preview.parent_session_id}
    if preview.is_merged and not (change.file_plan and change.file_plan.writes):
        context.printer.print_text(_("Side task #{id} is already merged.", id=task_id), DIM)
        return True
    question = _("Merge side task #{id} into session #{parent}?", **ids)
    answer = _("Answer: {text}", text=sanitize_line(preview.answer[:500]))
    if not await _confirm_change(context, question, [] if preview.is_merged else [answer], change):
        return False
    await context.branches.apply_change(change)
    context.printer.print_text(_("Merged side task #{id} into session #{parent}.", **ids), SUCCESS)
    if context.get_foreground().id == task_id:
        await context.side_tasks.open_parent()
    return True


async def _list_rounds(context: CommandContext) -> RoundList:
    if not (round_list := await context.branches.list_rounds()).rounds:
        raise CliError(_("This session has no rounds."))
    return round_list


async def _confirm_rewind(context: CommandContext, round_list: RoundList, number: int) -> bool:
    change = await context.branches.plan_rewind(round_list, number)
    question = ngettext("Undo {count} round?", "Undo {count} rounds?", len(change.rounds))
    if not await _confirm_change(
        context, question, _describe_rounds(change.rounds, number), change
    ):
        return report_cancelled(context)
    await context.branches.apply_rewind(change)
    text = ngettext(
        "Undid {count} round. /redo restores it.",
        "Undid {count} rounds. /redo restores them.",
        len(change.rounds),
    )
    context.printer.print_text(text, SUCCESS)
    return True


async def _confirm_change(
    context: CommandContext, question: str, summary_lines: list[str], change: BranchChange
) -> bool:
    """A file list that is too tall for the panel is printed above it."""
    lines = [
        truncate_text(line, min(context.screen.column_count, 110) - 4) for line in summary_lines
    ]
    file_lines = change.describe_files()
    if (
        len(lines) + len(file_lines) > context.screen.row_count - _PANEL_OVERHEAD_ROWS
        and file_lines
    ):
        context.printer.print_text("\n".join(file_lines))
        file_lines = [_("The file changes are printed above.")]
    detail = "\n".join([*lines, *(file_lines or [_("No files change.")])])
    return bool(await context.screen.panels.open_panel(ConfirmPanel(question, detail)))


def _describe_rounds(rounds: list[Round], first_number: int) -> list[str]:
    lines = [f"{n}  {format_preview(item)}" for n, item in enumerate(rounds, first_number)]
    if len(lines) > _MAX_LISTED_ROUNDS:
        lines[_MAX_LISTED_ROUNDS - 2 : -1] = ["…"]
    return lines


def _parse_round_number(argument: str, command: str) -> int | None:
    if not argument:
        return None
    if not re.fullmatch(r"\d{1,9}", argument) or int(argument) == 0:
        raise CliError(_("{command} takes a round number, counted from 1.", command=command))
    return int(argument)
