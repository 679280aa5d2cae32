"""One typed method per REST route. Synchronous and thread-safe."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from mao_agent.client.rest_transport import (
    CHUNK_PATH,
    IMPORT_PATH,
    RestTransport,
    decode_data,
    encode_query,
)
from mao_protocol import branches, objects
from mao_protocol.bodies import Credentials, NewSession, SessionPatch
from mao_protocol.limits import ROUNDS_PER_PAGE
from mao_protocol.objects import ChildSession, LoginResult, MessagePage, Session, SessionPage
lazy from mao_agent.config.worktrees import find_worktrees_directory
lazy from mao_protocol.import_chunks import ImportChunk, ImportState


class RestClient(RestTransport):
    def log_in(self, credentials: Credentials) -> LoginResult:
        return decode_data(self._send_request("POST", "/auth/login", credentials), LoginResult)

    def log_out(self, access_token: str) -> None:
        self._send_request("POST", "/auth/logout", {}, access_token)

    def get_current_user(self) -> objects.User:
        return self._get_data("/users/me", objects.User)

    def list_agents(self) -> list[objects.Agent]:
        return self._get_data("/agents", list[objects.Agent])

    def list_models(self) -> list[objects.Model]:
        return self._get_data("/models/active", list[objects.Model])

    def list_sessions(
        self,
        status: str,
        keyword: str = "",
        limit: int | None = None,
        mode: str | None = None,
        workspace: Path | None = None,
        exclude_id: int | None = None,
    ) -> SessionPage | list[Session]:
        """Return a page, or a list if `limit` is None or the server does not paginate."""
        return self._get_data(
            "/sessions",
            SessionPage | list[Session],  # type: ignore[arg-type]
            status=status,
            keyword=keyword or None,
            limit=limit,
            executionMode=mode,
            workspaceWithin=workspace,
            worktreesWithin=workspace and find_worktrees_directory(workspace),
            excludeId=exclude_id,
        )

    def search_sessions(self, **query: str | None) -> objects.SearchResult:
        return self._get_data("/sessions/search", objects.SearchResult, **query)

    def get_inbox(self, unread_limit: int | None) -> objects.Inbox:
        return self._get_data("/sessions/inbox", objects.Inbox, unreadLimit=unread_limit)

    def create_session(self, body: NewSession) -> Session:
        return self._post_data("/sessions", Session, body)

    def import_session(self, document: bytes, idempotency_key: str) -> Session:
        data = self._send_with_retry("POST", IMPORT_PATH, document, idempotency_key)
        return decode_data(data, Session)

    def list_imports(self) -> list[ImportState]:
        return self._get_data(CHUNK_PATH, list[ImportState])

    def import_chunk(self, chunk: ImportChunk) -> ImportState:
        return self._post_data(CHUNK_PATH, ImportState, chunk)

    def get_session(self, session_id: int) -> Session:
        return self._get_data(f"/sessions/{session_id}", Session)

    def update_session(self, session_id: int, patch: SessionPatch) -> Session:
        data = self._send_with_retry("PATCH", f"/sessions/{session_id}", patch)
        return decode_data(data, Session)

    def delete_session(self, session_id: int, *, purge: bool = False) -> None:
        self._send_with_retry("DELETE", f"/sessions/{session_id}{encode_query({'purge': purge})}")

    def set_archived(self, session_id: int, *, is_archived: bool) -> None:
        action = "archive" if is_archived else "unarchive"
        self._send_with_retry("PUT", f"/sessions/{session_id}/{action}")

    def mark_session_read(self, session_id: int) -> None:
        self._send_with_retry("PUT", f"/sessions/{session_id}/read")

    def promote_side_task(self, session_id: int) -> Session:
        return self._post_data(f"/sessions/{session_id}/promote-side-task", Session)

    def list_rounds(self, session_id: int) -> branches.RoundList:
        return self._get_data(f"/sessions/{session_id}/rounds", branches.RoundList)

    def get_undone_messages(self, session_id: int, rewind_id: int) -> list[objects.Message]:
        path = f"/sessions/{session_id}/rewinds/{rewind_id}/messages"
        messages: list[objects.Message] = []
        while True:
            page = self._get_data(path, MessagePage, offset=len(messages))
            messages += page.messages
            if not page.has_more:
                return messages

    def rewind_session(self, session_id: int, body: branches.RewindRequest, key: str) -> Session:
        return self._post_data(f"/sessions/{session_id}/rewind", Session, body, key)

    def redo_rewind(self, session_id: int, body: branches.RedoRequest, key: str) -> Session:
        return self._post_data(f"/sessions/{session_id}/redo", Session, body, key)

    def fork_session(self, session_id: int, body: branches.ForkRequest) -> Session:
        return self._post_data(f"/sessions/{session_id}/fork", Session, body)

    def preview_merge(self, session_id: int) -> branches.MergePreview:
        return self._get_data(f"/sessions/{session_id}/merge", branches.MergePreview)

    def merge_side_task(
        self, session_id: int, body: branches.MergeRequest, key: str
    ) -> branches.MergeResult:
        return self._post_data(f"/sessions/{session_id}/merge", branches.MergeResult, body, key)

    def list_side_tasks(
        self,
        session_id: int,
        *,
        recursive: bool = False,
        include_archived: bool = False,
        mark_merged: bool = False,
    ) -> list[ChildSession]:
        path = f"/sessions/{session_id}/side-tasks"
        query = {
            "includeArchived": include_archived,
            "recursive": recursive,
            "markMerged": mark_merged,
        }
        return self._get_data(path, list[ChildSession], **query)

    def list_subagents(self, session_id: int) -> list[ChildSession]:
        return self._get_data(f"/sessions/{session_id}/subagents", list[ChildSession])

    def list_todos(self, session_id: int) -> list[objects.Todo]:
        return self._get_data(f"/sessions/{session_id}/todos", list[objects.Todo])

    def get_message_page(self, session_id: int, **query: int | None) -> MessagePage:
        return self._get_data(f"/sessions/{session_id}/messages", MessagePage, **query)

    def find_message(
        self, session_id: int, keyword: str, start_id: int | None, is_backward: bool
    ) -> int | None:
        path = f"/sessions/{session_id}/messages/search"
        query = {"keyword": keyword, "startMessageId": start_id, "backward": is_backward}
        return self._get_data(path, objects.MessageMatch, **query).message_id

    def get_history(
        self,
        session_id: int,
        round_count: int = ROUNDS_PER_PAGE,
        *,
        back_to_id: int | None = None,
        brief: bool = False,
    ) -> list[objects.Message]:
        """Return the messages of the last `round_count` rounds, oldest first.

        With `back_to_id`, add earlier pages until that message id is reached; 0 gets all pages.
        """
        messages: list[objects.Message] = []
        for page in self.iter_history_pages(session_id, round_count, brief=brief):
            messages[:0] = page.messages
            if back_to_id is None or not messages or messages[0].id <= back_to_id:
                break
        return messages

    def iter_history_pages(
        self,
        session_id: int,
        round_count: int = ROUNDS_PER_PAGE,
        *,
        brief: bool = False,
        omit_shared: bool = False,
    ) -> Iterator[MessagePage]:
        """Yield pages, newest first. `round_count` and `brief` apply to the first page only."""
        fetch_page = partial(self.get_message_page, session_id, omitShared=omit_shared)
        yield (page := fetch_page(roundLimit=round_count, brief=brief))
        while page.has_more and page.messages:
            cursor = page.messages[0].id
            yield (page := fetch_page(roundLimit=ROUNDS_PER_PAGE, beforeMessageId=cursor))
