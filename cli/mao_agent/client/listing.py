"""Session lists, with the same order and filters on every server."""

from pathlib import Path

from mao_agent.client.rest import RestClient
from mao_agent.errors import TRANSIENT_REASONS, CliError
from mao_agent.output.i18n import _
from mao_protocol import limits
from mao_protocol.inbox import build_inbox
from mao_protocol.objects import Inbox, SearchHit, Session, SessionPage
lazy from mao_agent.config.worktrees import is_workspace_within


def is_in_scope(row: Session | SearchHit, mode: str | None, workspace: Path | None) -> bool:
    """Return True if `row` matches `mode` and `workspace`, or has no mode, as in Mao's hits."""
    if mode is None or row.execution_mode is None:
        return True
    is_in_workspace = workspace is None or is_workspace_within(row.workspace or "", workspace)
    return row.execution_mode == mode and is_in_workspace


def check_keyword(keyword: str) -> None:
    if len(keyword) > limits.KEYWORD_CHARS:
        raise CliError(_("A keyword has at most {count} characters.", count=limits.KEYWORD_CHARS))


def list_newest_sessions(
    api: RestClient,
    limit: int | None,
    keyword: str = "",
    mode: str | None = None,
    workspace: Path | None = None,
    exclude_id: int | None = None,
    status: str = "ACTIVE",
) -> SessionPage:
    """Apply `limit` and the filters again on the client, because Mao ignores them."""
    check_keyword(keyword)
    page_limit = limit if limit and limit <= limits.SESSIONS_PER_PAGE else None
    page = api.list_sessions(status, keyword, page_limit, mode, workspace, exclude_id)
    if isinstance(page, list):
        has_other_session = any(session.id != exclude_id for session in page)
        page = SessionPage(page, len(page), False, any_unfiltered=has_other_session)
    rows = [row for row in page.items if row.id != exclude_id and is_in_scope(row, mode, workspace)]
    rows.sort(key=lambda s: (s.updated_at.timestamp() if s.updated_at else 0, s.id), reverse=True)
    page.total -= len(page.items) - len(rows)
    page.items = rows[:limit]
    return page


def list_inbox(api: RestClient, unread_limit: int | None = None) -> Inbox:
    """For a server that lacks the route, filter its session list, which has no side tasks."""
    try:
        return api.get_inbox(unread_limit)
    except CliError as error:
        if error.reason in TRANSIENT_REASONS:
            raise
    return build_inbox(list_newest_sessions(api, None).items, unread_limit)
