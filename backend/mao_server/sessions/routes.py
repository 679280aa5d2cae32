"""The session routes. Each decodes, calls one action or query, and sends notifications."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any

from litestar import Request, delete, get, patch, post, put
from litestar.params import HeaderParameter, JSONBody, PathParameter, QueryParameter

from mao_protocol import events, limits, objects
from mao_protocol.bodies import NewSession, SessionPatch, TodoPatch
from mao_protocol.export import parse_export, parse_import_chunk
from mao_protocol.import_chunks import ImportChunk, ImportState
from mao_protocol.objects import Envelope, Session
from mao_server.accounts.quotas import HISTORY_QUOTA, IMPORT_QUOTA, SEARCH_QUOTA
from mao_server.accounts.tokens import Identity
from mao_server.sessions import editing, listing, pages, queries, todos
from mao_server.sessions.creation import create_session
from mao_server.sessions.deletion import delete_session
from mao_server.sessions.importing import import_session
from mao_server.sessions.inbox import read_inbox
from mao_server.sessions.incremental_import import import_chunk, list_import_states
from mao_server.sessions.locking import require_session
from mao_server.sessions.merge import mark_merged_tasks
from mao_server.sessions.message_search import find_message
from mao_server.sessions.notifier import SessionNotifier
from mao_server.sessions.promotion import promote_side_task
from mao_server.sessions.search import search_messages
from mao_server.web import WireRequest, build_envelope

AuthRequest = Request[None, Identity, Any]
# Declared as `str` in the paths, so that a malformed id is an invalid parameter, not a 404.
Id = Annotated[int, PathParameter(ge=1, le=limits.ID_MAX)]
KeyHeader = Annotated[
    str | None, HeaderParameter(name="Idempotency-Key", max_length=limits.NAME_CHARS)
]
StatusQuery = Annotated[objects.ArchiveStatus, QueryParameter()]
CursorQuery = Annotated[str | None, QueryParameter(max_length=limits.NAME_CHARS)]
BoolQuery = Annotated[bool, QueryParameter()]

# Parsing holds the GIL, so more threads would only multiply its peak memory.
_PARSE_EXECUTOR = ThreadPoolExecutor(1)
SESSION_PATH = "/sessions/{id:str}"


def get_notifier(request: AuthRequest) -> SessionNotifier:
    notifier: SessionNotifier = request.app.state.node.notifier
    return notifier


@get("/sessions")
async def list_sessions(
    request: AuthRequest,
    status: StatusQuery = "ACTIVE",
    keyword: Annotated[str | None, QueryParameter(max_length=limits.TITLE_CHARS)] = None,
    mode: Annotated[objects.ExecutionMode | None, QueryParameter(name="executionMode")] = None,
    within: Annotated[
        str | None, QueryParameter(name="workspaceWithin", max_length=limits.WORKSPACE_BYTES)
    ] = None,
    worktrees: Annotated[
        str | None, QueryParameter(name="worktreesWithin", max_length=limits.WORKSPACE_BYTES)
    ] = None,
    exclude: Annotated[int | None, QueryParameter(name="excludeId", ge=0, le=limits.ID_MAX)] = None,
    limit: Annotated[int | None, QueryParameter()] = None,
    cursor: CursorQuery = None,
) -> Envelope[list[Session] | objects.SessionPage]:
    """Newest first: all of them as an array or, with `limit`, a page of at most 100."""
    filters = listing.SessionFilters(
        request.auth.user_id, status, keyword, mode, within, exclude, worktrees
    )
    if limit is None:
        return build_envelope(await listing.list_sessions(filters))
    limit = _clamp_limit(limit, limits.SESSIONS_PER_PAGE)
    return build_envelope(await listing.get_session_page(filters, limit, cursor))


@get("/sessions/search", quota=SEARCH_QUOTA)
async def search_sessions(
    request: AuthRequest,
    keyword: Annotated[str | None, QueryParameter(max_length=limits.KEYWORD_CHARS)] = None,
    terms: Annotated[str | None, QueryParameter(max_length=limits.KEYWORD_CHARS)] = None,
    status: StatusQuery = "ACTIVE",
    cursor: CursorQuery = None,
) -> Envelope[objects.SearchResult]:
    """The 20 newest sessions and side tasks whose user or assistant messages contain `keyword`.

    `terms` replaces `keyword`: its words and quoted phrases, in any order, in a message or a title.
    """
    owner_id = request.auth.user_id
    return build_envelope(await search_messages(owner_id, status, keyword, terms, cursor))


@get("/sessions/inbox")
async def get_inbox(
    request: AuthRequest,
    unread_limit: Annotated[
        int | None, QueryParameter(name="unreadLimit", ge=1, le=limits.ID_MAX)
    ] = None,
) -> Envelope[objects.Inbox]:
    """The sessions and side tasks that wait for the user, are unread, or run, in that order."""
    return build_envelope(await read_inbox(request.auth.user_id, unread_limit))


@post("/sessions", status_code=200)
async def post_session(
    request: AuthRequest, data: JSONBody[NewSession | None] = None, key: KeyHeader = None
) -> Envelope[Session]:
    return build_envelope(await create_session(request.auth.user_id, data or NewSession(), key))


def _post_upload(path: str, parse: Callable[[bytes], object]) -> post:
    """Define an import route, whose body `parse` decodes outside the event loop."""

    class UploadRequest(WireRequest):
        async def parse_body(self, raw_body: bytes) -> object:
            return await asyncio.wrap_future(_PARSE_EXECUTOR.submit(parse, raw_body))

    return post(
        path,
        status_code=200,
        request_class=UploadRequest,
        request_max_body_size=limits.IMPORT_BYTES,
        quota=IMPORT_QUOTA,
    )


@_post_upload("/sessions/import", parse_export)
async def import_document(
    request: AuthRequest, data: JSONBody[objects.SessionExport], key: KeyHeader = None
) -> Envelope[Session]:
    """Store an export document, side tasks included, as a new session."""
    session = await import_session(request.auth.user_id, data, await request.body(), key)
    request.app.state.node.index_merger.schedule_run(delay_seconds=2)
    return build_envelope(session)


@get("/imports")
async def list_imports(request: AuthRequest) -> Envelope[list[ImportState]]:
    """The state of each conversation that was imported from another agent."""
    return build_envelope(await list_import_states(request.auth.user_id))


@_post_upload("/imports", parse_import_chunk)
async def post_import_chunk(
    request: AuthRequest, data: JSONBody[ImportChunk]
) -> Envelope[ImportState]:
    """Append messages to the session of `origin`, unless it was deleted or continued here."""
    state = await import_chunk(request.auth.user_id, data)
    # Each merge rewrites the index entries of common trigrams, so wait for the last chunk.
    request.app.state.node.index_merger.debounce_run(delay_seconds=1)
    return build_envelope(state)


@get(SESSION_PATH)
async def get_session(request: AuthRequest, id: Id) -> Envelope[Session]:
    return build_envelope(await queries.get_session(request.auth.user_id, id, include_usage=True))


@patch(SESSION_PATH)
async def patch_session(
    request: AuthRequest, id: Id, data: JSONBody[SessionPatch]
) -> Envelope[Session]:
    session = await editing.patch_session(request.auth.user_id, id, data)
    if data.title:
        event = events.SessionTitleUpdated(
            session.title, session.parent_session_id, session.session_type
        )
        get_notifier(request).notify_user(request.auth.user_id, id, event)
    return build_envelope(session)


@delete(SESSION_PATH, status_code=200)
async def remove_session(request: AuthRequest, id: Id, purge: BoolQuery = False) -> Envelope[None]:
    """Delete a session with its descendants. `purge` erases them immediately, not after 30 days."""
    if parent_id := await delete_session(request.auth.user_id, id, purge):
        get_notifier(request).notify_tree_change(parent_id)
    else:
        get_notifier(request).notify_inbox_change(request.auth.user_id)
    return build_envelope(None)


@put(f"{SESSION_PATH}/read")
async def mark_read(request: AuthRequest, id: Id) -> Envelope[None]:
    if await editing.mark_read(request.auth.user_id, id):
        get_notifier(request).notify_tree_change(id)
    return build_envelope(None)


@put(f"{SESSION_PATH}/archive")
async def archive_session(request: AuthRequest, id: Id) -> Envelope[None]:
    await editing.update_session(request.auth.user_id, id, status="ARCHIVED")
    get_notifier(request).notify_tree_change(id)
    return build_envelope(None)


@put(f"{SESSION_PATH}/unarchive")
async def unarchive_session(request: AuthRequest, id: Id) -> Envelope[None]:
    await editing.update_session(request.auth.user_id, id, status="ACTIVE")
    get_notifier(request).notify_tree_change(id)
    return build_envelope(None)


@get(f"{SESSION_PATH}/messages", quota=HISTORY_QUOTA)
async def list_messages(
    request: AuthRequest,
    id: Id,
    round_limit: Annotated[int, QueryParameter(name="roundLimit")] = 5,
    message_limit: Annotated[int, QueryParameter(name="messageLimit")] = limits.MESSAGES_PER_PAGE,
    before_id: Annotated[
        int | None, QueryParameter(name="beforeMessageId", ge=1, le=limits.ID_MAX)
    ] = None,
    from_id: Annotated[
        int | None, QueryParameter(name="fromMessageId", ge=1, le=limits.ID_MAX)
    ] = None,
    from_round: Annotated[
        int | None, QueryParameter(name="fromRound", ge=1, le=limits.ID_MAX)
    ] = None,
    brief: BoolQuery = False,
    numbered: BoolQuery = False,
    omit_shared: Annotated[bool, QueryParameter(name="omitShared")] = False,
) -> Envelope[objects.MessagePage]:
    """The newest rounds (at most 50), oldest first. A round starts with a user's message.

    `fromRound` and `fromMessageId` read forward instead. `numbered` adds the round counts.
    `brief` omits reasoning and tool calls, and empties tool results, images and diffs.
    """
    page_request = pages.PageRequest(
        _clamp_limit(round_limit, limits.ROUNDS_PER_PAGE),
        _clamp_limit(message_limit, limits.MESSAGES_PER_PAGE),
        *(before_id, from_id, from_round, brief, numbered, omit_shared),
    )
    return build_envelope(await pages.read_page(request.auth.user_id, id, page_request))


@get(f"{SESSION_PATH}/messages/search", quota=SEARCH_QUOTA)
async def search_history(
    request: AuthRequest,
    id: Id,
    keyword: Annotated[str, QueryParameter(max_length=limits.KEYWORD_CHARS)] = "",
    start_id: Annotated[
        int | None, QueryParameter(name="startMessageId", ge=1, le=limits.ID_MAX)
    ] = None,
    backward: BoolQuery = False,
) -> Envelope[objects.MessageMatch]:
    """The nearest message after `startMessageId`, or before it, that contains `keyword`."""
    return build_envelope(await find_message(request.auth.user_id, id, keyword, start_id, backward))


@get(f"{SESSION_PATH}/todos")
async def list_todos(request: AuthRequest, id: Id) -> Envelope[list[objects.Todo]]:
    await require_session(request.auth.user_id, id)
    return build_envelope(await todos.read_todos(id))


@patch(SESSION_PATH + "/todos/{todo_id:str}")
async def patch_todo(
    request: AuthRequest, id: Id, todo_id: Id, data: JSONBody[TodoPatch]
) -> Envelope[None]:
    updated_todos = await todos.edit_todo(request.auth.user_id, id, todo_id, data)
    get_notifier(request).notify_subscribers(id, events.TodoUpdated(updated_todos))
    return build_envelope(None)


@delete(SESSION_PATH + "/todos/{todo_id:str}", status_code=200)
async def remove_todo(request: AuthRequest, id: Id, todo_id: Id) -> Envelope[None]:
    updated_todos = await todos.edit_todo(request.auth.user_id, id, todo_id, None)
    get_notifier(request).notify_subscribers(id, events.TodoUpdated(updated_todos))
    return build_envelope(None)


@get(f"{SESSION_PATH}/side-tasks")
async def list_side_tasks(
    request: AuthRequest,
    id: Id,
    recursive: BoolQuery = False,
    include_archived: Annotated[bool, QueryParameter(name="includeArchived")] = False,
    mark_merged: Annotated[bool, QueryParameter(name="markMerged")] = False,
) -> Envelope[list[objects.ChildSession]]:
    owner_id = request.auth.user_id
    children = await queries.list_children(owner_id, id, "SIDE_TASK", recursive, include_archived)
    if mark_merged:  # it reads the parents' histories, which a session switch must not wait for
        await mark_merged_tasks(children)
    return build_envelope(children)


@get(f"{SESSION_PATH}/subagents")
async def list_subagents(request: AuthRequest, id: Id) -> Envelope[list[objects.ChildSession]]:
    children = await queries.list_children(request.auth.user_id, id, "SUBAGENT", False, False)
    return build_envelope(children)


@post(f"{SESSION_PATH}/promote-side-task", status_code=200)
async def promote_session(request: AuthRequest, id: Id, key: KeyHeader = None) -> Envelope[Session]:
    """Copy an idle side task with no children into a new session, and delete the side task."""
    session = await promote_side_task(request.auth.user_id, id, key)
    get_notifier(request).notify_subscribers(id, events.SessionPromoted(session.id))
    get_notifier(request).notify_tree_change(id)
    return build_envelope(session)


def _clamp_limit(limit: int, max_limit: int) -> int:
    return max(1, min(limit, max_limit))


ROUTES = [
    *(list_imports, post_import_chunk),
    get_inbox,
    *(list_sessions, search_sessions, post_session, import_document, get_session, patch_session),
    *(remove_session, mark_read, archive_session, unarchive_session, list_messages, list_todos),
    *(patch_todo, remove_todo, list_side_tasks, list_subagents, search_history, promote_session),
]
