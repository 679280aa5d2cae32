"""`/inbox`."""

import asyncio
from contextlib import suppress

from mao_agent.errors import CliError
from mao_agent.repl.commands.context import CommandContext
from mao_agent.repl.panels.inbox import InboxPanel
from mao_agent.session.inbox import Inbox

_POLL_SECONDS = 2


async def show_inbox(context: CommandContext, _argument: str) -> bool:
    inbox, index = context.inbox, 0
    if not inbox.is_pushed:
        await inbox.fetch_rows()
    poller = asyncio.create_task(_poll_rows(inbox))
    try:
        while choice := await context.screen.panels.open_panel(panel := InboxPanel(inbox, index)):
            (action, session), index = choice, panel.selection.index
            if action == "open":
                await context.side_tasks.open_session(session.id)
                return True
            await inbox.mark_read(session)
        return False
    finally:
        poller.cancel()


async def _poll_rows(inbox: Inbox) -> None:
    while not inbox.is_pushed:
        await asyncio.sleep(_POLL_SECONDS)
        with suppress(CliError):  # the status bar reports an outage
            await inbox.fetch_rows()
