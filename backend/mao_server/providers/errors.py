"""Converts a failed model request to an error with a user-facing message and a retry limit."""

import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

import aiohttp
import msgspec

from mao_protocol.providers import PROVIDER_DEFAULTS
from mao_protocol.wire import decode_json, sanitize_text
from mao_server.errors import TurnError
from mao_server.providers.base import ModelEndpoint

MAX_RETRIES = 4
MAX_RETRY_AFTER_SECONDS = 60
_MAX_DETAIL_CHARS = 400
_STATUSES = {  # by the `code` or `type` of an error event
    "invalid_request_error": 400,
    "invalid_prompt": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
}
_CONTEXT_OVERFLOW_PATTERN = re.compile(
    r"context[ _](length|window|size)|(prompt|input) is too long|input (length|token count)"
    r"|token limit|maximum prompt length|reduce the length",
    re.IGNORECASE,
)


class InvalidStreamError(Exception):
    """The response stream is malformed or exceeds a size limit."""


@dataclass(eq=False)
class ProviderError(TurnError):
    message: str
    reason: str = "model_error"
    max_retries: int = 0
    status: int | None = None
    retry_after: float | None = None
    detail: str = ""  # the provider's error message
    has_partial_output: bool = False

    def __post_init__(self) -> None:
        super().__init__(sanitize_text(self.message), self.reason)


class ContextOverflowError(TurnError):
    def __init__(self) -> None:
        super().__init__(
            "The message does not fit in the model's context window. "
            "Send a shorter one, or choose a larger model.",
            "context_too_long",
        )


def parse_error_response(
    endpoint: ModelEndpoint, status: int, body: bytes, headers: Mapping[str, str] = frozendict()
) -> TurnError:
    return _classify_error(endpoint, status, body, headers, f"returned HTTP {status}")


def parse_error_event(endpoint: ModelEndpoint, error: Any) -> TurnError:
    """Convert the `error` of a stream event, whose response had status 200."""
    fields = error if isinstance(error, dict) else {}
    code = fields.get("code") or fields.get("type")
    status = code if isinstance(code, int) and 400 <= code < 600 else _STATUSES.get(str(code), 500)
    body = json.dumps({"error": error}).encode()
    return _classify_error(endpoint, status, body, {}, "reported an error")


def _classify_error(
    endpoint: ModelEndpoint, status: int, body: bytes, headers: Mapping[str, str], predicate: str
) -> TurnError:
    subject = f"The model at {_get_redacted_url(endpoint)}"
    text, provider = body.decode(errors="replace"), endpoint.provider_name
    if status == 401:  # `body` is omitted because it often quotes part of the key
        cause = "rejected the API key" if endpoint.api_key else "requires an API key"
        hint = endpoint.key_hint or f"Set {PROVIDER_DEFAULTS[provider].api_key_variable}."
        return ProviderError(f"{subject} {cause} (HTTP 401). {hint}", "model_key_refused")
    if status < 400:
        hint = "Redirects are not followed: set the base URL to the final address."
        return ProviderError(f"{subject} {predicate}. {hint}")
    if _is_overflow(status, text):
        return ContextOverflowError()
    detail = " ".join(_redact_api_key(_extract_message(text), endpoint).split())
    detail = (detail[:_MAX_DETAIL_CHARS] or "no reason given").rstrip(".") + "."
    message = f"{subject} {predicate}: {detail}"
    if status in (404, 405):
        message += f" Check the model id, the provider ({provider}) and the base URL's path (/v1)."
    if (status < 500 and status not in (408, 429)) or "insufficient_quota" in text:
        return ProviderError(message, status=status, detail=detail)
    reason = "model_rate_limited" if status == 429 else "model_error"
    delay = _parse_retry_after(headers)
    if delay is not None and delay > MAX_RETRY_AFTER_SECONDS:
        return ProviderError(f"{message} Try again in {math.ceil(delay)} s.", reason)
    return ProviderError(message, reason, MAX_RETRIES, status, delay, detail)


def _is_overflow(status: int, text: str) -> bool:
    if status == 429:  # this one request exceeds the quota per minute, so a retry cannot succeed
        return "request too large" in text.lower()
    is_match = _CONTEXT_OVERFLOW_PATTERN.search(text) is not None
    return status == 413 or (is_match and status in (400, 422, 500))


def convert_exception(
    endpoint: ModelEndpoint, error: Exception, read_timeout: float | None
) -> ProviderError:
    """Never quotes aiohttp's message, which can contain the unredacted URL."""
    url = _get_redacted_url(endpoint)
    match error:
        case aiohttp.ClientSSLError():
            cause = "the TLS handshake or its certificate failed"
        case aiohttp.ClientConnectorDNSError():
            cause = "its host name is unknown"
        case aiohttp.ClientConnectorError():
            cause = os.strerror(error.errno).lower() if error.errno else "no connection"
        case aiohttp.ConnectionTimeoutError():
            cause = "the connection timed out"
        case TimeoutError():
            message = f"The model at {url} sent no data for {read_timeout} s."
            return ProviderError(message, "model_timeout", max_retries=1)
        case ValueError() | aiohttp.NonHttpUrlClientError():
            message = f"The model's base URL ({url}) or its API key is malformed."
            return ProviderError(f"{message} The URL must start with http:// or https://.")
        case InvalidStreamError():
            hint = f"Check the base URL and the provider ({endpoint.provider_name})."
            return ProviderError(f"The model at {url} sent an invalid response: {error}. {hint}")
        case _:
            message = f"The connection to the model at {url} closed before the response ended."
            return ProviderError(message, "model_interrupted", MAX_RETRIES)
    hint = "Check the base URL and that the model is running."
    message = f"Cannot reach the model at {url}: {cause}. {hint}"
    return ProviderError(message, "model_unreachable", max_retries=1)


def _extract_message(text: str) -> str:
    try:
        fields = decode_json(text, object)
    except msgspec.DecodeError:
        return text
    match fields:
        case {"error": error} | [{"error": error}] if error:  # Gemini sends the list
            fields = error
    match fields:
        case {"message": message, "metadata": {"raw": str(upstream_body)}}:  # OpenRouter
            return f"{message}: {_extract_message(upstream_body)}"
        case {"message": message} if message:
            return str(message)
    return str(fields)


def _get_redacted_url(endpoint: ModelEndpoint) -> str:
    return _redact_api_key(re.sub(r"(?<=//)[^/]*@|\?.*", "", endpoint.base_url), endpoint)


def _redact_api_key(text: str, endpoint: ModelEndpoint) -> str:
    api_key = (endpoint.api_key or "").strip()
    return text.replace(api_key, "[key]") if api_key else text


def _parse_retry_after(headers: Mapping[str, str]) -> float | None:
    for name, units_per_second in ("retry-after-ms", 1000), ("retry-after", 1):
        if re.fullmatch(r"\d{1,9}(\.\d+)?", value := headers.get(name, "")):
            return float(value) / units_per_second
    try:
        return max(0, (parsedate_to_datetime(value) - datetime.now(UTC)).total_seconds())
    except ValueError, TypeError, OverflowError:
        return None
