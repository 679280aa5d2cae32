"""Stores the tokens and cost of each model call, and reports how each run ended."""

import asyncio
import logging
import uuid
from contextlib import suppress

from msgspec.structs import asdict
from prometheus_client import Counter

from mao_protocol.objects import Usage
from mao_protocol.phases import Phase
from mao_server.background import retry_during_outage, spawn_task
from mao_server.catalog.context_windows import refresh_context_window
from mao_server.db.engine import DatabaseUnavailableError, Row
from mao_server.db.statement import Statement
from mao_server.providers.base import ModelEndpoint, ModelUsage
from mao_server.providers.prices import PRICES
from mao_server.runs.finalization import RunOutcome

_PRELOAD_DELAY_SECONDS = 0.1
_logger = logging.getLogger(__name__)
_RUN_COUNTER = Counter("mao_runs", "Runs that ended", ["outcome", "reason"])
_TOKEN_COUNTER = Counter("mao_tokens", "Tokens of model calls", ["model", "type"])
_COST_COUNTER = Counter("mao_cost_usd", "List price of model calls that have one", ["model"])
_TOKEN_TYPES = "input", "cached", "cache_write", "output", "reasoning"
# The insert waits for no disk flush: the run's final commit follows it, and flushes both.
_INSERT_CALL = Statement("""
    INSERT INTO model_call (
        call_id, owner, session, model, input_tokens, cached_tokens, cache_write_tokens,
        output_tokens, reasoning_tokens, is_estimated, cost_usd
    ) VALUES (
        $call_id, $owner, $session, $model, $input_tokens, $cached_tokens, $cache_write_tokens,
        $output_tokens, $reasoning_tokens, $is_estimated, $cost_usd::float8
    ) ON CONFLICT (call_id) DO NOTHING
    RETURNING set_config('synchronous_commit', 'off', true)
""")


class UsageMeter:
    """The model calls of one run. They are stored whether or not the run's commits succeed."""

    def __init__(self, session: Row, endpoint: ModelEndpoint) -> None:
        self._owner_id = session["owner"]
        self._session_id = session["parent"] if session["kind"] == "SUBAGENT" else session["id"]
        self._endpoint = endpoint
        self._tasks: list[asyncio.Task[Usage]] = []
        self._subagent_meters: list[UsageMeter] = []
        # Load the prices while the model works, after its request has been sent.
        self._preload_timer = asyncio.get_running_loop().call_later(
            _PRELOAD_DELAY_SECONDS,
            lambda: spawn_task(PRICES.fetch_quote(endpoint.base_url, endpoint.model)),
        )

    def record_usage(self, usage: ModelUsage) -> None:
        self._tasks.append(spawn_task(self._store_call(usage)))

    def add_subagent(self, meter: UsageMeter) -> None:
        self._subagent_meters.append(meter)

    async def fetch_total(self) -> Usage | None:
        """Wait until all calls are stored. Return their sum, or None if there were none."""
        self._preload_timer.cancel()
        usages = [await task for meter in (self, *self._subagent_meters) for task in meter._tasks]
        return sum(usages[1:], usages[0]) if usages else None

    async def _store_call(self, usage: ModelUsage) -> Usage:
        model, fields = self._endpoint.model, asdict(usage)
        cost_usd, context_window = await PRICES.fetch_quote(self._endpoint.base_url, model, usage)
        for token_type in _TOKEN_TYPES:
            _TOKEN_COUNTER.labels(model, token_type).inc(fields[f"{token_type}_tokens"])
        if cost_usd is not None:
            _COST_COUNTER.labels(model).inc(cost_usd)
        await self._insert_call(model=model, cost_usd=cost_usd, **fields)
        if context_window and context_window != self._endpoint.context_window:
            with suppress(DatabaseUnavailableError):  # the next call tries again
                await refresh_context_window(self._endpoint.base_url, model)
        estimated_count = int(fields.pop("is_estimated"))
        return Usage(
            call_count=1,
            estimated_call_count=estimated_count,
            cost_usd=cost_usd,
            known_cost_usd=cost_usd or 0,
            **fields,
        )

    async def _insert_call(self, **columns: object) -> None:
        # `call_id` makes a retry after a lost COMMIT reply harmless.
        ids = {"call_id": uuid.uuid7(), "owner": self._owner_id, "session": self._session_id}
        try:
            await retry_during_outage(lambda: _INSERT_CALL.fetch_rows(**ids, **columns))
        except Exception:  # the run must still be finalized
            _logger.exception("Failed to store the usage of session %d", self._session_id)


def report_outcome(session: Row, run_id: int, outcome: RunOutcome) -> None:
    """Count the run. Log one line if it failed, with the traceback of an internal error."""
    _RUN_COUNTER.labels(outcome.phase.lower(), outcome.reason or "").inc()
    if outcome.phase is Phase.FAILED:
        ids = {"run": run_id, "session": session["id"], "user": session["owner"]}
        _logger.log(
            logging.ERROR if outcome.exception else logging.WARNING,
            "run_failed",
            exc_info=outcome.exception,
            extra={**ids, "reason": outcome.reason, "error": outcome.error},
        )
