"""`/resume`: from the typed argument to the session that is opened."""

import re
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass

import msgspec

from mao_agent.client import ids, listing
from mao_agent.client.rest import RestClient
from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.session.operation_queue import OperationQueue
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.switching import check_idle
from mao_protocol.objects import Session, Usage

PICKER_ROWS = 20
_QUOTED = re.compile("[\"'“‘「](.*)[\"'”’」]", re.DOTALL)

type PickSession = Callable[[Candidates], Awaitable[int | None]]


class Candidates(msgspec.Struct, frozen=True):
    rows: Sequence[Session]
    total: int
    keyword: str = ""
    is_capped: bool = False  # there are more than `total`
    has_unfiltered_match: bool = False  # ignoring mode and workspace


@dataclass
class SessionFinder:
    _registry: SessionRegistry
    _operations: OperationQueue
    rest: RestClient
    _ensure_connected: Callable[[], Awaitable[None]]
    _switch_session: Callable[[int], Awaitable[None]]

    async def fetch_usage(self, session_id: int) -> Usage | None:
        if not self.rest.has_usage:
            return None
        return (await run_in_thread(self.rest.get_session, session_id)).usage

    async def select_session(self, argument: str, pick_session: PickSession) -> bool:
        """Switch by id or title. Return False if `pick_session` returns None."""
        async with self._operations.reserve_slot() as operation:
            check_idle(self._registry.foreground)
            quoted = _QUOTED.fullmatch(argument.strip())
            keyword = (quoted[1] if quoted else argument).strip()
            if (target_id := ids.parse_session_id(argument)) is None:
                await self._ensure_connected()
                if not (candidates := await self.list_candidates(keyword)).rows:
                    raise CliError(_describe_empty_result(candidates))
                is_unique = keyword and candidates.total == 1
                target_id = candidates.rows[0].id if is_unique else await pick_session(candidates)
            if target_id is not None:
                await self._switch_session(target_id)
            operation.has_failed = target_id is None
            return target_id is not None

    async def list_candidates(self, keyword: str = "") -> Candidates:
        origin = self._registry.foreground
        filters = keyword, origin.mode, origin.workspace, origin.id or None
        page = await run_in_thread(listing.list_newest_sessions, self.rest, PICKER_ROWS, *filters)
        return Candidates(page.items, page.total, keyword, page.total_capped, page.any_unfiltered)


def _describe_empty_result(candidates: Candidates) -> str:
    if candidates.has_unfiltered_match:
        return _(
            "No recent session fits this process's mode or workspace; "
            "open one in a new process with mao-agent resume <id>."
        )
    if not candidates.keyword:
        return _("There is no session to switch to. Send a message to go on in this one.")
    keyword = sanitize_line(candidates.keyword)
    hint = _("/search {keyword} looks in what was said.", keyword=keyword)
    return _("No session matches “{keyword}” (by title).", keyword=keyword) + f" {hint}"
