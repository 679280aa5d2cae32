"""Shared by all routes: request parsing, the response envelope and the exception handler."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator
from typing import Any

import msgspec
from litestar import Request, Response
from litestar.exceptions import (
    HTTPException,
    InternalServerException,
    MethodNotAllowedException,
    ValidationException,
)
from litestar.types import Empty, Scope

from mao_protocol.errors import ApiError, ErrorReason, build_internal_error
from mao_protocol.objects import Envelope
from mao_protocol.wire import decode_json

BODY_IDLE_SECONDS = 15
_logger = logging.getLogger(__name__)


class WireRequest(Request[Any, Any, Any]):
    def __init__(self, scope: Scope, *args: Any, **options: Any) -> None:
        # Treat a query parameter with an empty value as absent.
        parts = scope["query_string"].split(b"&")
        scope["query_string"] = b"&".join(part for part in parts if part.partition(b"=")[2])
        super().__init__(scope, *args, **options)

    async def stream(self) -> AsyncGenerator[bytes]:
        """Time out on a stalled upload, which would otherwise hold its quota slot indefinitely."""
        chunks = super().stream()
        try:
            while chunk := await asyncio.wait_for(anext(chunks), BODY_IDLE_SECONDS):
                yield chunk
        except TimeoutError, InternalServerException:  # the latter reports a disconnect
            message = f"The body is incomplete: no data arrived for {BODY_IDLE_SECONDS} s."
            raise ApiError(ErrorReason.MALFORMED_REQUEST, message) from None

    async def json(self) -> Any:
        if self._json is Empty:
            try:
                self._json = await self.parse_body(await self.body())
            except msgspec.DecodeError as error:
                message = f"The body is not JSON: {error}"
                raise ApiError(ErrorReason.MALFORMED_REQUEST, message) from None
        return self._json

    async def parse_body(self, raw_body: bytes) -> Any:
        body = decode_json(raw_body, object)
        if b"\\u0000" in raw_body and isinstance(body, dict):
            _reject_nul(raw_body, body)
        return body


def _reject_nul(raw_body: bytes, sanitized_body: dict[str, Any]) -> None:
    """Raise if a top-level string contained NUL. Nested message text is sanitized instead."""
    marked_body = decode_json(raw_body.replace(b"\\u0000", b"\\u0001"), dict[str, Any])
    for name, value in sanitized_body.items():
        if isinstance(value, str) and value.count("\1") < str(marked_body.get(name)).count("\1"):
            raise ApiError(ErrorReason.INVALID_PARAMETER, f"{name}: must not contain NUL")


def build_envelope[T](data: T) -> Envelope[T]:
    return Envelope(0, "success", _get_time_ms(), data)


def handle_exception(request: Request[Any, Any, Any], error: Exception) -> Response[Envelope[None]]:
    api_error = _convert_to_api_error(request, error)
    reason = api_error.reason
    return Response(
        Envelope(reason.code, api_error.message, _get_time_ms(), reason=reason),
        status_code=405 if isinstance(error, MethodNotAllowedException) else reason.http_status,
        headers=getattr(error, "headers", None),
    )


def _convert_to_api_error(request: Request[Any, Any, Any], error: Exception) -> ApiError:
    match error:
        case ApiError():
            return error
        case ValidationException(extra=[{"key": "data", "message": "'data'"}]):
            return ApiError(ErrorReason.MISSING_PARAMETER, "body: is missing")
        case ValidationException(extra=list() as details):
            message = "; ".join(
                f"{_get_wire_name(request, detail['key'])}: {detail['message']}"
                for detail in details
            )
            if "missing required field" in message:
                return ApiError(ErrorReason.MISSING_PARAMETER, message)
            return ApiError(ErrorReason.INVALID_PARAMETER, message)
        case ValidationException():
            return ApiError(ErrorReason.MISSING_PARAMETER, error.detail)
        case HTTPException(status_code=413):
            limit = request.route_handler.resolve_request_max_body_size()
            message = f"The body is over the limit of {limit:,} bytes."
            return ApiError(ErrorReason.TOO_LARGE, message)
        case HTTPException(status_code=404 | 405):
            return ApiError(ErrorReason.NO_SUCH_ROUTE, error.detail)
        case HTTPException() if error.status_code < 500:
            return ApiError(ErrorReason.MALFORMED_REQUEST, error.detail)
    _logger.error("Unhandled exception in a route handler", exc_info=error)
    return build_internal_error()


def _get_wire_name(request: Request[Any, Any, Any], key: str) -> str:
    """Map the handler's parameter name `key`, which Litestar reports, to its wire name."""
    parameter = request.route_handler.parsed_fn_signature.parameters.get(key)
    name = getattr(parameter and parameter.kwarg_definition, "name", None)
    return name or ("body" if key == "data" else key)


def _get_time_ms() -> int:
    return time.time_ns() // 1_000_000
