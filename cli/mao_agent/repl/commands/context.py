"""The dependencies that a slash command receives."""

from collections.abc import Awaitable, Callable
from typing import NamedTuple

from mao_agent.config.options import Options
from mao_agent.output.i18n import _
from mao_agent.output.theme import DIM
from mao_agent.repl.printer import Printer
from mao_agent.repl.screen import Screen
from mao_agent.session.attachment import AttachedSession
from mao_agent.session.branches import BranchClient
from mao_agent.session.catalog import Catalog
from mao_agent.session.inbox import Inbox
from mao_agent.session.search import SessionFinder
from mao_agent.session.sender import MessageSender
from mao_agent.session.side_tasks import SideTaskClient


class CommandContext(NamedTuple):
    options: Options
    screen: Screen
    printer: Printer
    catalog: Catalog
    sender: MessageSender
    finder: SessionFinder
    side_tasks: SideTaskClient
    branches: BranchClient
    get_foreground: Callable[[], AttachedSession]
    restore_input: Callable[[str], None]
    request_exit: Callable[[], None]
    build_message: Callable[[str], Awaitable[tuple[str, list[str]]]]
    link_history: Callable[[int], None]
    open_new_session: Callable[[bool], Awaitable[None]]
    send_message: Callable[[str], Awaitable[bool]]
    inbox: Inbox


def report_cancelled(context: CommandContext) -> bool:
    context.printer.print_text(_("Cancelled."), DIM)
    return False
