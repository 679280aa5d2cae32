"""Commands that control the run or its display."""

from mao_agent.errors import CliError
from mao_agent.output.i18n import _, ngettext
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.styled import truncate_line
from mao_agent.output.theme import DIM, SUCCESS
from mao_agent.repl.commands.context import CommandContext


async def select_model(context: CommandContext, name: str) -> None:
    printer = context.printer
    if name:
        model = await context.sender.select_model(name)
        printer.print_text(_("The next message goes to {name}.", name=sanitize_line(model.name)))
        return
    for model in await context.catalog.load_models():
        marker = "● " if model is context.get_foreground().model else "  "
        label = sanitize_line(model.name)
        vendor_id = "" if model.model_id == model.name else f"  {sanitize_line(model.model_id)}"
        row = [(SUCCESS, marker), (DIM, f"{model.id}  "), ("", label), (DIM, vendor_id)]
        printer.print_lines([truncate_line(row, context.screen.column_count)], "note")
    printer.print_text(_("/model ID or /model NAME chooses one."), DIM)


async def retry_run(context: CommandContext, _argument: str) -> None:
    context.sender.retry_run()


async def cancel_run(context: CommandContext, _argument: str) -> None:
    if not context.sender.cancel_run(include_watched=True):
        context.printer.print_text(_("Nothing is running."), DIM)


async def manage_queue(context: CommandContext, argument: str) -> None:
    if argument.lower() not in ("", "clear"):
        raise CliError(_("/queue takes nothing, or the word clear."))
    if not (queue := context.get_foreground().channel.queue):
        context.printer.print_text(_("Nothing is queued."), DIM)
    elif argument:
        size = len(context.sender.clear_queue())
        text = ngettext("Dropped {count} queued message.", "Dropped {count} queued messages.", size)
        context.printer.print_text(text, DIM)
    else:
        for number, message in enumerate(queue, start=1):
            context.printer.print_text(f"{number}. {message.text}")


async def toggle_verbose(context: CommandContext, _argument: str) -> None:
    is_enabled = context.options.verbose_tools = not context.options.verbose_tools
    text = _("Tool calls are shown in full.") if is_enabled else _("Tool calls are shown in brief.")
    context.printer.print_text(text, DIM)


async def toggle_thinking(context: CommandContext, _argument: str) -> None:
    is_enabled = context.options.thinking = not context.options.thinking
    text = _("Reasoning is shown.") if is_enabled else _("Reasoning is hidden.")
    context.printer.print_text(text, DIM)


async def clear_screen(context: CommandContext, _argument: str) -> None:
    context.screen.clear_terminal(include_scrollback=True)


async def request_exit(context: CommandContext, _argument: str) -> None:
    context.request_exit()
