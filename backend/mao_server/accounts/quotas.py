"""Concurrency quotas, so that no user can exhaust a worker's connections or memory.

A route selects one with `@get(..., quota=SEARCH_QUOTA)`. A request acquires its slot after
authentication, before its body is read, and holds it until the response is sent.
"""

import asyncio
import time
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Self

from litestar.handlers import BaseRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from mao_protocol import limits
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.accounts.guard import Connection

MAX_WAIT_SECONDS = 20  # below the client's default timeout
MAX_PENDING_PER_USER = 256
LARGE_BODY_BYTES = 32 * limits.MIB


class QuotaExceededError(ApiError):
    def __init__(self, message: str) -> None:
        super().__init__(ErrorReason.SERVER_BUSY, f"{message} Try again shortly.")
        self.headers = {"Retry-After": "1"}


class Quota:
    """At most `per_user` of a user's requests queue for the `total` slots, so users alternate."""

    def __init__(self, name: str, *, per_user: int, total: int | None = None) -> None:
        self.name, self.per_user = name, per_user
        self._total_semaphores = [asyncio.Semaphore(total)] if total else []
        self._large_body_semaphore = asyncio.Semaphore(1)
        self._user_semaphores: dict[int, asyncio.Semaphore] = {}
        self._pending_counts = Counter[int]()

    def __deepcopy__(self, memo: object) -> Self:
        """Litestar deep-copies a router with its handlers' options; they must share one quota."""
        return self

    @asynccontextmanager
    async def hold_slot(self, user_id: int, *, has_large_body: bool = False) -> AsyncIterator[None]:
        """Wait for a slot, or raise `QuotaExceededError`. Large bodies run one at a time."""
        if self._pending_counts[user_id] >= MAX_PENDING_PER_USER:
            raise QuotaExceededError(f"You have {MAX_PENDING_PER_USER} pending {self.name}.")
        if user_id not in self._user_semaphores:
            self._user_semaphores[user_id] = asyncio.Semaphore(self.per_user)
        semaphores = [self._user_semaphores[user_id], *self._total_semaphores]
        if has_large_body:
            semaphores.insert(1, self._large_body_semaphore)
        self._pending_counts[user_id] += 1
        acquired_count, start_time = 0, time.monotonic()
        try:
            for semaphore in semaphores:
                await self._acquire_semaphore(semaphore, start_time)
                acquired_count += 1
            yield
        finally:
            for semaphore in semaphores[:acquired_count]:
                semaphore.release()
            self._pending_counts[user_id] -= 1
            if not self._pending_counts[user_id]:
                del self._pending_counts[user_id], self._user_semaphores[user_id]

    async def _acquire_semaphore(self, semaphore: asyncio.Semaphore, start_time: float) -> None:
        if not semaphore.locked():  # the usual case, which needs no timer
            await semaphore.acquire()
            return
        try:
            async with asyncio.timeout(start_time + MAX_WAIT_SECONDS - time.monotonic()):
                await semaphore.acquire()
        except TimeoutError:
            message = f"The request waited {MAX_WAIT_SECONDS} s for other {self.name} to finish."
            raise QuotaExceededError(message) from None


# A request uses one connection at a time. The three totals add up to less than POOL_SIZE, and so
# do the four per-user limits.
SEARCH_QUOTA = Quota("searches", per_user=2, total=3)
IMPORT_QUOTA = Quota("imports", per_user=2, total=3)
HISTORY_QUOTA = Quota("history requests", per_user=2, total=3)  # an export consists of these
DEFAULT_QUOTA = Quota("requests", per_user=3)


async def acquire_slot(connection: Connection, handler: BaseRouteHandler) -> None:
    """A guard, which must follow `require_login` and run inside `release_slots`."""
    quota: Quota = handler.opt.get("quota", DEFAULT_QUOTA)
    has_large_body = quota is IMPORT_QUOTA and _has_large_body(connection)
    slot = quota.hold_slot(connection.auth.user_id, has_large_body=has_large_body)
    await connection.scope["state"]["slot_stack"].enter_async_context(slot)


def _has_large_body(connection: Connection) -> bool:
    """A chunked body may have any size. One over IMPORT_BYTES is rejected without being read."""
    content_length = int(connection.headers.get("content-length", limits.IMPORT_BYTES))
    return LARGE_BODY_BYTES < content_length <= limits.IMPORT_BYTES


def release_slots(app: ASGIApp) -> ASGIApp:
    """A middleware that releases the slot, because a guard returns before the handler runs."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        async with AsyncExitStack() as scope["state"]["slot_stack"]:
            await app(scope, receive, send)

    return handle_request
