"""`/new` and `/resume`."""

import asyncio
from functools import partial

from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.theme import DIM
from mao_agent.repl.commands.context import CommandContext, report_cancelled
from mao_agent.repl.commands.flags import parse_flags
from mao_agent.repl.panels.picker import SessionPicker
from mao_agent.session.search import Candidates

_DEBOUNCE_DELAY = 0.08


async def start_session(context: CommandContext, argument: str) -> bool:
    flags, text = parse_flags(argument, "worktree")
    try:
        await context.open_new_session(bool(flags))
    except CliError:
        context.restore_input(argument and f"/new {argument}")
        raise
    if flags and not text:
        context.printer.print_text(_("The first message makes a copy of the workspace."), DIM)
    return not text or await context.send_message(text)


async def select_session(context: CommandContext, argument: str) -> bool:
    pick_session = partial(_pick_session, context)
    has_switched = await context.finder.select_session(argument, pick_session)
    return has_switched or report_cancelled(context)


async def _pick_session(context: CommandContext, candidates: Candidates) -> int | None:
    queries: list[asyncio.Task[None]] = []

    async def run_query(keyword: str) -> None:
        await asyncio.sleep(_DEBOUNCE_DELAY)
        try:
            picker.set_candidates(await context.finder.list_candidates(keyword.strip()))
        except CliError as error:
            picker.error_message = sanitize_line(str(error))
        context.screen.request_redraw()

    def replace_query(keyword: str | None) -> None:
        while queries:  # a slow response must not replace a newer one
            queries.pop().cancel()
        if keyword is not None:
            queries.append(asyncio.create_task(run_query(keyword)))

    picker = SessionPicker(candidates, replace_query)
    try:
        return await context.screen.panels.open_panel(picker)
    finally:
        replace_query(None)
