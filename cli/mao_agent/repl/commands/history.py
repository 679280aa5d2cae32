"""`/history` and `/search`."""

import asyncio
import re
import unicodedata
from collections.abc import Awaitable, Callable

from mao_agent.client.history import HistoryReader
from mao_agent.client.ids import parse_session_id
from mao_agent.client.search import SessionSearch
from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.title import format_title
from mao_agent.repl.commands.context import CommandContext
from mao_agent.repl.commands.switching import select_session
from mao_agent.repl.pager.navigation import Navigator
from mao_agent.repl.pager.panel import BAR_ROWS, Pager
from mao_agent.repl.pager.viewport import Viewport
from mao_agent.repl.panels.base import ListSelection
from mao_agent.repl.panels.search import SearchPanel
from mao_protocol.objects import SearchHit

_ARGUMENTS = re.compile(r"(?P<id>#?\d+)?(?:(?: *: *| +)0*(?P<round>[1-9]\d{0,8}))?")


async def show_history(context: CommandContext, argument: str) -> bool:
    if not (match := _ARGUMENTS.fullmatch(unicodedata.normalize("NFKC", argument).strip())):
        raise CliError(_("Usage: /history [ID][:ROUND], such as /history :7 or /history 12:7"))
    rest, foreground = context.finder.rest, context.get_foreground()
    session_id, title = parse_session_id(match["id"] or "") or foreground.id, foreground.view.title
    if not session_id:
        raise CliError(_("This session has no messages yet."))
    if session_id != foreground.id:
        title = (await run_in_thread(rest.get_session, session_id)).title

    def show_start(navigator: Navigator) -> Awaitable[None]:
        return navigator.show_round(int(match["round"])) if match["round"] else navigator.show_end()

    if await _run_pager(context, HistoryReader(rest, session_id), session_id, title, show_start):
        return await select_session(context, str(session_id))
    return True


async def search_sessions(context: CommandContext, argument: str) -> bool:
    if not argument.strip():
        raise CliError(_("Say what to look for: /search TEXT"))
    search, selection = SessionSearch(context.finder.rest, argument), ListSelection()
    await run_in_thread(search.fetch_page)
    if not search.hits:
        keyword = sanitize_line(search.query)
        raise CliError(_("Nothing that was said matches “{keyword}”.", keyword=keyword))
    pending_pages: list[asyncio.Task[None]] = []

    async def fetch_page() -> None:
        try:
            await run_in_thread(search.fetch_page)
        except CliError as error:
            panel.error_message = sanitize_line(str(error))
        pending_pages.clear()
        context.screen.request_redraw()

    def request_page() -> None:
        if not pending_pages:
            pending_pages.append(context.screen.app.create_background_task(fetch_page()))

    panel = SearchPanel(search, selection, request_page)
    while choice := await context.screen.panels.open_panel(panel):
        (hit, is_resumed), panel = choice, SearchPanel(search, selection, request_page)
        try:
            is_resumed = is_resumed or await _read_hit(context, hit, search.terms)
        except CliError as error:
            panel.error_message = sanitize_line(str(error))
        if is_resumed:
            return await select_session(context, str(hit.id))
    return True


async def _read_hit(context: CommandContext, hit: SearchHit, terms: list[str]) -> bool:
    rest, title, messages = context.finder.rest, hit.title, None
    if hit.rewind_id:
        title = f"({_('undone')}) {title}"
        messages = await run_in_thread(rest.get_undone_messages, hit.id, hit.rewind_id)
        for number, message in enumerate(messages, 1):  # undone messages have no ids
            message.id = number
    reader = HistoryReader(rest, hit.id, messages)
    return await _run_pager(
        context, reader, hit.id, title, lambda navigator: navigator.show_hit(hit.message_id, terms)
    )


async def _run_pager(
    context: CommandContext,
    reader: HistoryReader,
    session_id: int,
    title: str,
    show_start: Callable[[Navigator], Awaitable[None]],
) -> bool:
    """Return True if the user asks to resume the session."""
    screen = context.screen
    navigator = Navigator(
        reader, Viewport(screen.column_count, max(screen.row_count - BAR_ROWS, 1))
    )
    await show_start(navigator)
    label = f"#{session_id} {format_title(title)}"
    pager = Pager(screen, navigator, label, session_id != context.get_foreground().id)
    async with asyncio.TaskGroup() as tasks:
        actions = tasks.create_task(pager.run_actions())
        is_resumed = await screen.panels.open_panel(pager)
        actions.cancel()
    return bool(is_resumed)
