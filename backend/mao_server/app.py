from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Self

from litestar import Litestar, Router
from litestar.config.app import AppConfig
from litestar.events import BaseEventEmitterBackend
from litestar.plugins import PluginProtocol

from mao_protocol import limits
from mao_server import web
from mao_server.accounts import routes as account_routes
from mao_server.accounts.guard import require_login
from mao_server.accounts.quotas import acquire_slot, release_slots
from mao_server.catalog import routes as catalog_routes
from mao_server.db.engine import open_pools
from mao_server.node import open_node
from mao_server.observability import health
from mao_server.observability.logs import configure_logging, log_requests, record_error_reason
from mao_server.observability.metrics import add_metrics
from mao_server.openapi import DOCS_ASSETS, OPENAPI
from mao_server.sessions import branch_routes
from mao_server.sessions import routes as session_routes
from mao_server.websocket.endpoint import handle_socket


@dataclass(frozen=True)
class Settings:
    database_url: str | None = field(repr=False)  # None if the caller keeps the pools open
    drain_seconds: float = 30
    log_level: str = "INFO"


class _App(Litestar):
    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """Add no defaults: the Pydantic plugin's imports would be 1/8 of the process's memory."""
        return plugins


class _NoEventEmitter(BaseEventEmitterBackend):
    """The app has no listeners, and the default backend imports AnyIO."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception_info: object) -> None:
        pass

    def emit(self, event_id: str, *args: Any, **kwargs: Any) -> None:
        raise NotImplementedError(f"No listener for event {event_id}")


def create_app(
    settings: Settings, add_routes: Callable[[AppConfig], AppConfig] = add_metrics
) -> Litestar:
    """`add_routes` adds what differs by deployment: metrics, or the personal server's routes."""

    @asynccontextmanager
    async def run_node(app: Litestar) -> AsyncIterator[None]:
        pools = open_pools(settings.database_url) if settings.database_url else nullcontext()
        async with pools, open_node(settings.drain_seconds) as node:
            app.state.node = node
            yield

    configure_logging(settings.log_level)
    protected_routes = [*account_routes.ROUTES, *catalog_routes.ROUTES, *session_routes.ROUTES]
    protected_routes += branch_routes.ROUTES
    return _App(
        [
            Router(
                "/api/v1",
                route_handlers=protected_routes,
                guards=[require_login, acquire_slot],
                middleware=[release_slots],
            ),
            Router("/api/v1", route_handlers=account_routes.PUBLIC_ROUTES),
            Router("/api", route_handlers=[*health.ROUTES, handle_socket]),
            DOCS_ASSETS,
        ],
        lifespan=[run_node],
        middleware=[log_requests],
        after_exception=[record_error_reason],
        logging_config=None,
        event_emitter_backend=_NoEventEmitter,
        on_app_init=[add_routes],
        request_class=web.WireRequest,
        request_max_body_size=limits.BODY_BYTES,
        exception_handlers={Exception: web.handle_exception},
        openapi_config=OPENAPI,
    )
