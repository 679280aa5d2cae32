"""List prices and context windows, from a subprocess that exits when it is idle."""

import asyncio
import logging
import re
import sys
from pathlib import Path
from typing import NamedTuple

import msgspec

from mao_server.providers.base import ModelUsage

_WORKER_PATH = Path(__file__).with_name("price_worker.py")
_IDLE_SECONDS = 60
_TIMEOUT_SECONDS = 30
# Only their vendors can host these, so a gateway or proxy in between does not change the price.
_PROPRIETARY_MODEL = re.compile(r"(.*/)?(claude-|gpt-\d|chatgpt-|o\d|gemini-|grok-)", re.IGNORECASE)
_logger = logging.getLogger(__name__)


class Quote(NamedTuple):
    cost_usd: float | None = None
    context_window: int | None = None


class PriceCatalog:
    def __init__(self) -> None:
        self._lock = asyncio.Lock()
        self._process: asyncio.subprocess.Process | None = None
        self._idle_timer: asyncio.TimerHandle | None = None

    async def fetch_quote(self, url: str, model: str, usage: ModelUsage | None = None) -> Quote:
        """Return the cost of `usage` and the context window of `model` at `url`."""
        is_proprietary = bool(_PROPRIETARY_MODEL.match(model))
        if not (is_proprietary or url.startswith("https:")):
            return Quote()
        usage = usage or ModelUsage()
        token_counts = {
            "input_tokens": usage.input_tokens,
            "cache_read_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
        }
        query = msgspec.json.encode([url, model, is_proprietary, token_counts])
        try:
            return await self._send_query(query)
        except OSError, RuntimeError, msgspec.DecodeError:  # uvloop: RuntimeError for a closed pipe
            _logger.exception("Failed to look up the price of model %s", model)
            return Quote()

    async def close(self) -> None:
        """Call before the event loop is closed."""
        if process := self._process:
            self._stop_worker()
            await process.wait()

    def _stop_worker(self) -> None:
        if self._process and self._process.stdin:
            self._process.stdin.close()
        self._process = None

    async def _send_query(self, query: bytes) -> Quote:
        async with self._lock, asyncio.timeout(_TIMEOUT_SECONDS):
            if self._idle_timer:
                self._idle_timer.cancel()
            if not self._process or self._process.returncode is not None:
                pipe = asyncio.subprocess.PIPE
                self._process = await asyncio.create_subprocess_exec(
                    *(sys.executable, "-P", _WORKER_PATH),
                    stdin=pipe,
                    stdout=pipe,
                    start_new_session=True,  # Ctrl+C must not end it while runs drain
                )
            assert self._process.stdin
            assert self._process.stdout
            try:
                self._process.stdin.write(query + b"\n")
                quote = msgspec.json.decode(await self._process.stdout.readline(), type=Quote)
            except BaseException:
                self._stop_worker()  # an unread reply would answer the next query
                raise
            loop = asyncio.get_running_loop()
            self._idle_timer = loop.call_later(_IDLE_SECONDS, self._stop_worker)
            return quote


PRICES = PriceCatalog()
