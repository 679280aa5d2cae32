"""JSON-lines logging to stderr. Query strings, headers and bodies are never logged."""

import logging
import re
import secrets
import sys
import time
from functools import cache
from typing import Any

import structlog
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from structlog.typing import FilteringBoundLogger, Processor

from mao_protocol.errors import ApiError
from mao_protocol.wire import encode_json

_REQUEST_ID_HEADER = b"x-request-id"
_REQUEST_ID_PATTERN = re.compile(rb"[\w-]{8,64}")
_server_logger = logging.getLogger("mao_server")


def configure_logging(level: str) -> None:
    """Libraries log from WARNING: at INFO, uvicorn logs each socket's URL, with its `?token=`."""
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _server_logger.setLevel(level)


class _JsonFormatter(logging.Formatter):
    """Defers structlog's imports to the first record. The personal server usually logs none."""

    def format(self, record: logging.LogRecord) -> str:
        return _create_formatter().format(record)


@cache
def _create_formatter() -> logging.Formatter:
    return structlog.stdlib.ProcessorFormatter(
        foreign_pre_chain=[
            *_create_shared_processors(),
            structlog.stdlib.add_logger_name,
            structlog.stdlib.ExtraAdder(),
        ],
        processors=[
            structlog.stdlib.ProcessorFormatter.remove_processors_meta,
            structlog.processors.format_exc_info,  # omits local variables, which hold API keys
            structlog.processors.JSONRenderer(),
        ],
    )


@cache
def _create_request_logger() -> FilteringBoundLogger:
    """Write directly to stderr, without the cost of a `logging` record for each request."""
    request_logger: FilteringBoundLogger = structlog.wrap_logger(
        structlog.BytesLogger(sys.stderr.buffer),
        [*_create_shared_processors(), lambda logger, method, event: encode_json(event)],
        cache_logger_on_first_use=True,
    )
    return request_logger


def _create_shared_processors() -> list[Processor]:
    return [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso"),
    ]


def log_requests(app: ASGIApp) -> ASGIApp:
    """Log one line per request. Litestar's middleware logs two and has no request id."""

    async def handle_request(scope: Scope, receive: Receive, send: Send) -> None:
        request_id = _get_request_id(scope)
        fields: dict[str, Any] = {"method": scope.get("method", "SOCKET"), "path": scope["path"]}
        start_time = time.perf_counter()

        async def send_with_id(message: Message) -> None:
            if message["type"] == "http.response.start":
                fields["status"] = message["status"]
                message["headers"] = [*message["headers"], (_REQUEST_ID_HEADER, request_id)]
            await send(message)

        context_tokens = structlog.contextvars.bind_contextvars(request_id=request_id.decode())
        try:
            await app(scope, receive, send_with_id if "method" in scope else send)
        finally:
            if error_reason := scope["state"].get("refused"):
                fields["refused"] = error_reason
            if _server_logger.isEnabledFor(logging.INFO):
                _create_request_logger().info(
                    "request",
                    **fields,
                    ms=round((time.perf_counter() - start_time) * 1000, 2),
                    user=getattr(scope.get("auth"), "user_id", None),
                    client=client[0] if (client := scope["client"]) else None,
                )
            structlog.contextvars.reset_contextvars(**context_tokens)

    return handle_request


async def record_error_reason(error: Exception, scope: Scope) -> None:
    """Save the error's reason for the request log, because most API errors have HTTP status 200."""
    if isinstance(error, ApiError):
        scope["state"]["refused"] = error.reason


def _get_request_id(scope: Scope) -> bytes:
    """Return the proxy's X-Request-Id, for log correlation, or generate one."""
    for name, value in scope["headers"]:
        if name == _REQUEST_ID_HEADER and _REQUEST_ID_PATTERN.fullmatch(value):
            return value
    return secrets.token_hex(8).encode()
