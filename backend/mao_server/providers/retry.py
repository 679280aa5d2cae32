import asyncio
import random
from collections.abc import Awaitable, Callable

from mao_protocol.events import LlmRetry, LlmStreamReset
from mao_server.providers.base import EventSink
from mao_server.providers.errors import ProviderError

INITIAL_BACKOFF_SECONDS = 0.5


async def retry_request[T](send_request: Callable[[], Awaitable[T]], emit_event: EventSink) -> T:
    """Repeat `send_request` with exponential backoff, up to the error's `max_retries`."""
    attempt = 0
    while True:
        try:
            return await send_request()
        except ProviderError as error:
            attempt += 1
            if attempt > error.max_retries:
                raise
            if (delay := error.retry_after) is None:
                jitter = random.uniform(0.8, 1.2)
                delay = round(INITIAL_BACKOFF_SECONDS * 2 ** (attempt - 1) * jitter, 2)
            emit_event(LlmRetry(str(error), attempt, error.max_retries, delay, error.status))
            await asyncio.sleep(delay)
            if error.has_partial_output:
                emit_event(LlmStreamReset())
