"""`/side`, `/promote`, `/merge` and `/back`."""

from mao_agent.client.ids import parse_session_id
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.theme import ACCENT, DIM
from mao_agent.output.title import format_title
from mao_agent.repl.commands.branches import confirm_merge
from mao_agent.repl.commands.context import CommandContext, report_cancelled
from mao_agent.repl.commands.flags import parse_flags
from mao_agent.repl.panels.confirm import ConfirmPanel
from mao_agent.repl.panels.side_tasks import SideTaskPanel
from mao_agent.session.side_tasks import get_busy_reason


async def start_task(context: CommandContext, argument: str) -> bool:
    if not argument:
        return await _run_panel(context)
    flags, text = parse_flags(argument, "fresh", "worktree")
    if not text:
        raise CliError(_("Say what the side task is to do: /side {flags} TEXT", flags=argument))
    prefix = argument.removesuffix(text)
    try:
        text, images = await context.build_message(text)
        if images:
            raise CliError(_("The first message of a side task takes no images."))
        task_id = await context.side_tasks.start_task(text, "fresh" in flags, "worktree" in flags)
    except CliError:
        context.restore_input(f"/side {prefix}{text}")
        raise
    context.link_history(task_id)
    context.printer.print_text("▸ " + _("Side task #{id} started", id=task_id), ACCENT)
    return True


async def open_parent(context: CommandContext, _argument: str) -> None:
    await context.side_tasks.open_parent()


async def promote_task(context: CommandContext, argument: str) -> bool:
    attached = context.get_foreground()
    if (task_id := await _resolve_task_id(context, "/promote", argument)) is None:
        return await _run_panel(context)
    task = attached.view if task_id == attached.id else attached.side_tasks.get(task_id)
    if busy_reason := task and get_busy_reason(task.phase):
        raise CliError(busy_reason)
    has_switched = await _confirm_promotion(context, task_id, task.title if task else "")
    return report_cancelled(context) if has_switched is None else has_switched


async def merge_task(context: CommandContext, argument: str) -> bool:
    await context.branches.prepare_change()
    if (task_id := await _resolve_task_id(context, "/merge", argument)) is None:
        return await _run_panel(context)
    return await confirm_merge(context, task_id) or report_cancelled(context)


async def _resolve_task_id(context: CommandContext, command: str, argument: str) -> int | None:
    """Return None if there is no `argument` and no single default."""
    if not argument:
        return await context.side_tasks.find_default_task()
    if (task_id := parse_session_id(argument)) is None:
        text = _("{command} takes the id of a side task; /side lists them.", command=command)
        raise CliError(text)
    return task_id


async def _confirm_promotion(context: CommandContext, task_id: int, title: str) -> bool | None:
    """Promote if confirmed, and return whether the new session opened. None if declined."""
    question = _("Promote side task #{id} to a session?", id=task_id)
    effect = _("It keeps its history, todos and file changes, and leaves the side-task list.")
    if not await _confirm_action(context, question, title, effect):
        return None
    return await context.side_tasks.promote_task(task_id) == context.get_foreground().id


async def _confirm_action(context: CommandContext, question: str, title: str, effect: str) -> bool:
    detail = f"{format_title(title)}\n{effect}" if title else effect
    return bool(await context.screen.panels.open_panel(ConfirmPanel(question, detail)))


async def _run_panel(context: CommandContext) -> bool:
    """Reopen the panel after each action, until one opens a session or the user closes it."""
    client, get_foreground, index = context.side_tasks, context.get_foreground, None
    answers: dict[int, str] = {}
    while tasks := await client.list_tasks():
        panel = SideTaskPanel(
            tasks, lambda row: get_foreground().side_tasks.get(row.id, row), answers
        )
        panel.selection.index = min(index or 0, len(tasks) - 1)
        if (choice := await context.screen.panels.open_panel(panel)) is None:
            return False
        (action, task), index = choice, panel.selection.index
        if action == "open":
            await client.open_session(task.id)
            return True
        if action == "promote":
            if (has_switched := await _confirm_promotion(context, task.id, task.title)) is not None:
                return has_switched
        elif action == "merge":
            if await confirm_merge(context, task.id):
                return True
        elif action == "read":
            answers[task.id] = await client.read_answer(task.id)
        elif action == "cancel":
            client.cancel_task(task.id)
        elif action == "discard":
            question = _("Discard side task #{id}?", id=task.id)
            effect = _("It is deleted, with any side tasks of its own. Changed files stay changed.")
            plan = await client.plan_discard(task.id)
            if plan.worktrees:
                effect = _("It is deleted, with its worktree and any side tasks of its own.")
            if await _confirm_action(
                context, question, task.title, "\n".join([effect, *plan.warnings])
            ):
                await client.discard_task(task.id, plan)
                context.printer.print_text(_("Side task #{id} discarded", id=task.id), DIM)
    if index is None:
        context.printer.print_text(_("No side tasks here. /side TEXT starts one."), DIM)
    return True
