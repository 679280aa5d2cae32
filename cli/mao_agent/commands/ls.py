"""`mao-agent ls`."""

import shutil
import sys

from mao_agent.client.listing import check_keyword, list_inbox, list_newest_sessions
from mao_agent.client.rest import RestClient
from mao_agent.commands.formats import print_json
from mao_agent.config.options import Options
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.states import WAITING_STATES, format_state
from mao_agent.output.times import format_age
from mao_agent.output.title import format_title
from mao_agent.output.width import get_text_width, truncate_text
from mao_agent.session.last_session import get_current_project, read_last_session_id
from mao_protocol.inbox import InboxState, get_inbox_state
from mao_protocol.objects import Session

_TITLE_INDEX = 5
_MIN_TITLE_WIDTH, _MAX_TITLE_WIDTH = 12, 60


def list_sessions(options: Options) -> int:
    api, keyword = RestClient(options), " ".join(options.positionals).strip()
    if options.running or options.unread:
        sessions = _list_inbox_sessions(api, options, keyword)
    else:
        status = "ARCHIVED" if options.archived else "ACTIVE"
        sessions = list_newest_sessions(api, options.limit, keyword, status=status).items
    if options.output_format != "text":
        print_json(sessions, indent=2)
    elif sessions:
        last_id = read_last_session_id(api.server, get_current_project(options))
        header = ["ID", "", _("PHASE"), _("MODE"), _("AGENT"), _("TITLE"), _("AGE"), _("WORKSPACE")]
        rows = [header, *(_build_row(session, last_id) for session in sessions)]
        print(_format_table(rows, options))
    elif keyword:
        message = _("No session matches “{keyword}” (by title).", keyword=sanitize_line(keyword))
        print(message, file=sys.stderr)
    else:
        print(_("No sessions."), file=sys.stderr)
    return 0


def _list_inbox_sessions(api: RestClient, options: Options, keyword: str) -> list[Session]:
    check_keyword(keyword)
    if options.archived:
        sessions = list_newest_sessions(api, None, status="ARCHIVED").items
    else:
        sessions = list_inbox(api, None if options.unread else 1).items
    return [
        session
        for session in sessions
        if (state := get_inbox_state(session))
        and (options.unread if state is InboxState.UNREAD else options.running)
        and keyword.casefold() in session.title.casefold()
    ][: options.limit]


def _build_row(session: Session, last_id: int | None) -> list[str]:
    state = get_inbox_state(session)
    return [
        str(session.id),
        "*" if session.id == last_id else "",
        format_state(state) if state in WAITING_STATES else session.phase,
        sanitize_line(session.execution_mode),
        sanitize_line(session.agent_name or ""),
        format_title(session.title),
        format_age(session.updated_at),
        sanitize_line(session.workspace or "") if session.execution_mode == "LOCAL" else "",
    ]


def _format_table(rows: list[list[str]], options: Options) -> str:
    """On a terminal, narrow the title column and then truncate rows. Piped output is complete."""
    row_sizes = [list(map(get_text_width, row)) for row in rows]
    widths = [max(column) for column in zip(*row_sizes, strict=True)]
    terminal_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    ellipsis = "..." if options.ascii else "…"
    widths[_TITLE_INDEX] = min(widths[_TITLE_INDEX], _MAX_TITLE_WIDTH)
    if terminal_width:
        other_width = sum(widths[:-1]) - widths[_TITLE_INDEX] + min(widths[-1], 16)
        available_width = max(terminal_width - other_width - 14, _MIN_TITLE_WIDTH)
        widths[_TITLE_INDEX] = min(widths[_TITLE_INDEX], available_width)
    lines = []
    for row, cell_sizes in zip(rows, row_sizes, strict=True):
        if terminal_width and cell_sizes[_TITLE_INDEX] > widths[_TITLE_INDEX]:
            row[_TITLE_INDEX] = truncate_text(row[_TITLE_INDEX], widths[_TITLE_INDEX], ellipsis)
            cell_sizes[_TITLE_INDEX] = get_text_width(row[_TITLE_INDEX])
        cells = zip(row, cell_sizes, widths, strict=True)
        line = "  ".join(cell + " " * (total - size) for cell, size, total in cells).rstrip()
        lines.append(truncate_text(line, terminal_width, ellipsis) if terminal_width else line)
    return "\n".join(lines)
