"""Prometheus metrics. With several workers they are summed over PROMETHEUS_MULTIPROC_DIR."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from litestar import Litestar
from litestar.config.app import AppConfig
from litestar.plugins.prometheus import PrometheusConfig, PrometheusController
from prometheus_client import Gauge

_RUN_GAUGE = Gauge("mao_live_runs", "Runs executing on this server", multiprocess_mode="livesum")
_SOCKET_GAUGE = Gauge("mao_open_sockets", "Logged-in sockets", multiprocess_mode="livesum")
_REQUEST_METRICS = PrometheusConfig(
    app_name="mao-server",
    prefix="mao",
    group_path=True,
    scopes={"http"},  # type: ignore[arg-type]
    buckets=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10],
)


class MetricsController(PrometheusController):
    include_in_schema = False


def add_metrics(config: AppConfig) -> AppConfig:
    config.route_handlers.append(MetricsController)
    config.middleware.append(_REQUEST_METRICS.middleware)
    config.lifespan.append(_run_sampler)
    return config


@asynccontextmanager
async def _run_sampler(app: Litestar) -> AsyncIterator[None]:
    """Update the gauges every second, because a scrape reaches only one worker."""

    async def sample_gauges() -> None:
        while True:
            _RUN_GAUGE.set(len(app.state.node.runner.active_runs))
            _SOCKET_GAUGE.set(app.state.node.hub.client_count)
            await asyncio.sleep(1)

    sampler = asyncio.create_task(sample_gauges())
    try:
        yield
    finally:
        sampler.cancel()
