"""Commands that show the foreground session without changing it."""

import asyncio

lazy import pyperclip

from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line, strip_controls
from mao_agent.output.styled import render_key_values
from mao_agent.output.theme import DIM, WARNING
from mao_agent.output.title import format_title
from mao_agent.output.tools import render_todos
from mao_agent.output.usage import format_cost, format_tokens
from mao_agent.repl.commands.context import CommandContext
from mao_agent.repl.panels.side_tasks import format_phase
from mao_agent.repl.status import CONTEXT_WARNING_PERCENT


async def show_session(context: CommandContext, _argument: str) -> None:
    attached = context.get_foreground()
    session = attached.session
    name = f"#{session.id} · {format_title(attached.view.title)}"
    archived = " · " + _("archived") if session.status == "ARCHIVED" else ""
    fields = [
        (_("Session"), name if attached.is_stored else _("not created until its first message")),
        (_("Parent"), f"#{session.parent_session_id}" if session.parent_session_id else ""),
        (_("Agent"), session.agent_name),
        (_("Model"), attached.model_name),
        (_("Mode"), attached.mode),
        (_("Workspace"), session.workspace or attached.workspace),
        (_("Phase"), format_phase(attached.view.phase) + archived),
    ]
    rows = [(label, sanitize_line(str(value))) for label, value in fields if value]
    context.printer.print_lines(render_key_values(rows, context.screen.column_count), "note")
    context.printer.print_text(_("Switch: /resume (in this process) | mao-agent resume <id>"), DIM)


async def show_agent(context: CommandContext, _argument: str) -> None:
    name = sanitize_line(context.get_foreground().session.agent_name or "?")
    text = _("Agent: {name}. For another, start mao-agent --agent NAME.", name=name)
    context.printer.print_text(text)


async def show_todos(context: CommandContext, _argument: str) -> None:
    if todos := context.get_foreground().view.todos:
        context.printer.print_lines(render_todos(todos, context.screen.column_count), "note")
    else:
        context.printer.print_text(_("No todos."), DIM)


async def show_context_usage(context: CommandContext, _argument: str) -> None:
    attached = context.get_foreground()
    if (percent := attached.context_percent) is None:
        context.printer.print_text(_("No context use has been reported yet."), DIM)
        return
    text = _(
        "Context: {used:,} of {window:,} tokens ({percent}%)",
        used=attached.view.context_tokens,
        window=attached.context_window,
        percent=percent,
    )
    context.printer.print_text(text)
    if percent >= CONTEXT_WARNING_PERCENT:
        text = _("It is nearly full: older rounds will soon be summarised.")
        context.printer.print_text(text, WARNING)
    if attached.is_stored and (usage := await context.finder.fetch_usage(attached.session.id)):
        text = _(
            "Session so far: {tokens}; cost {cost}",
            tokens=format_tokens(usage),
            cost=format_cost(usage),
        )
        context.printer.print_text(text)


async def copy_reply(context: CommandContext, _argument: str) -> None:
    if not (reply := strip_controls(context.get_foreground().last_reply)):
        context.printer.print_text(_("There is no reply to copy yet."), DIM)
        return
    try:
        await asyncio.to_thread(pyperclip.copy, reply)
    except pyperclip.PyperclipException, OSError:
        context.printer.print_text(_("There is no clipboard here. The last reply:"), DIM)
        context.printer.print_lines([[("", line)] for line in reply.split("\n")], "note")
    else:
        context.printer.print_text(_("Copied the last reply."), DIM)
