"""The routes of rewind, redo, fork and merge."""

from typing import Annotated

from litestar import get, post
from litestar.params import JSONBody, QueryParameter

from mao_protocol import branches, events, limits
from mao_protocol.objects import Envelope, MessagePage, Session
from mao_server.accounts.quotas import HISTORY_QUOTA
from mao_server.sessions import fork, merge, rewinds, round_list
from mao_server.sessions.routes import SESSION_PATH, AuthRequest, Id, KeyHeader, get_notifier
from mao_server.web import build_envelope


def _notify_history_change(request: AuthRequest, session_id: int) -> None:
    get_notifier(request).notify_subscribers(session_id, events.HistoryChanged())
    get_notifier(request).notify_tree_change(session_id)


@get(f"{SESSION_PATH}/rounds", quota=HISTORY_QUOTA)
async def list_rounds(request: AuthRequest, id: Id) -> Envelope[branches.RoundList]:
    """The beginning of each round's user message, for the history and for each rewind."""
    return build_envelope(await round_list.list_rounds(request.auth.user_id, id))


@get(SESSION_PATH + "/rewinds/{rewind_id:str}/messages", quota=HISTORY_QUOTA)
async def list_undone_messages(
    request: AuthRequest,
    id: Id,
    rewind_id: Id,
    offset: Annotated[int, QueryParameter(ge=0, le=limits.ID_MAX)] = 0,
) -> Envelope[MessagePage]:
    """The messages of a rewind after the first `offset`, oldest first. They have no ids."""
    page = await round_list.read_undone_page(request.auth.user_id, id, rewind_id, offset)
    return build_envelope(page)


@post(f"{SESSION_PATH}/rewind", status_code=200)
async def rewind_session(
    request: AuthRequest, id: Id, data: JSONBody[branches.RewindRequest], key: KeyHeader = None
) -> Envelope[Session]:
    """Undo `round` and all later rounds of an idle session. They stay stored and searchable."""
    session = await rewinds.rewind_session(request.auth.user_id, id, data, key)
    _notify_history_change(request, id)
    return build_envelope(session)


@post(f"{SESSION_PATH}/redo", status_code=200)
async def redo_rewind(
    request: AuthRequest,
    id: Id,
    data: JSONBody[branches.RedoRequest | None] = None,
    key: KeyHeader = None,
) -> Envelope[Session]:
    """Restore the undone rounds that follow the last message of an idle session."""
    body = data or branches.RedoRequest()
    session = await rewinds.redo_rewind(request.auth.user_id, id, body, key)
    _notify_history_change(request, id)
    return build_envelope(session)


@post(f"{SESSION_PATH}/fork", status_code=200)
async def fork_session(
    request: AuthRequest,
    id: Id,
    data: JSONBody[branches.ForkRequest | None] = None,
    key: KeyHeader = None,
) -> Envelope[Session]:
    """Copy an idle session, up to the end of `round`, into a new main session."""
    round_number = data.round if data else None
    return build_envelope(await fork.fork_at_round(request.auth.user_id, id, round_number, key))


@get(f"{SESSION_PATH}/merge")
async def preview_merge(request: AuthRequest, id: Id) -> Envelope[branches.MergePreview]:
    """The answer that a merge of this side task would add, or the error that would refuse it."""
    return build_envelope(await merge.preview_merge(request.auth.user_id, id))


@post(f"{SESSION_PATH}/merge", status_code=200)
async def merge_side_task(
    request: AuthRequest,
    id: Id,
    data: JSONBody[branches.MergeRequest | None] = None,
    key: KeyHeader = None,
) -> Envelope[branches.MergeResult]:
    """Add a side task's final answer to its parent's history, once. Both must be idle."""
    body = data or branches.MergeRequest()
    result = await merge.merge_side_task(request.auth.user_id, id, body, key)
    _notify_history_change(request, result.parent_session_id)
    return build_envelope(result)


ROUTES = [
    *(list_rounds, list_undone_messages, rewind_session, redo_rewind, fork_session),
    *(preview_merge, merge_side_task),
]
