"""What all adapters share: sending a request, and resending it in a form that the model accepts."""

import hashlib
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Set
from typing import Any, ClassVar

import aiohttp

from mao_protocol.events import LlmStreamReset, ModelNotice
from mao_protocol.wire import encode_json
from mao_server.providers import base, history, sse
from mao_server.providers.base import EventSink, ModelRequest, ModelResponse, UsageSink
from mao_server.providers.context_window import fetch_context_window
from mao_server.providers.errors import ProviderError
from mao_server.providers.retry import retry_request
from mao_server.providers.stream_parser import StreamParser

_REJECTION_STATUSES = 400, 404, 415, 422, 500
_SHARED_FALLBACKS = {
    "no_tools": r"not support (tool|function)|support tool use|tool.?choice.{0,3} requires"
    r"|tools param requires|(tools|tool (use|call\w*)|function calling)\W+(is |are )?"
    r"(not (supported|enabled)|unsupported)",
    "no_images": r"\bvision|multi-?modal|content.{0,30}must be a string|unknown variant .image"
    r"|support image input|image input is not",
    "short_call_ids": r"tool.?call.?id|tool_calls\W+\d+\W+id|call_id",
}
_STATE_ERROR = re.compile(
    r"signature|thinking.{0,40}block|encrypted|reasoning_details|item.{0,99}(reasoning|not found)",
    re.IGNORECASE,
)
_IMAGE_ERROR = re.compile("image", re.IGNORECASE)
_REFUSED_PLACEHOLDER = "[An image is left out: the model refused it.]"
_SHORT_CALL_ID = re.compile(r"[A-Za-z0-9]{9}")
_NOTICES = {
    "no_tools": "The model does not support tools, so it answers without them.",
    "no_reasoning": "The model accepts tools only without reasoning, so reasoning is off.",
    "no_images": "The model does not take images, so it answers without them.",
    "image_omitted": "The model refused an image, so it answers without that image.",
}
# These depend on one session's history, or should end as soon as the model's server is fixed.
_SINGLE_TURN_FALLBACKS = "no_tools", "no_images", "no_thinking"
_FALLBACK_TTL_SECONDS = 600

type _Fallbacks = dict[str, re.Match[str]]

_fallback_cache: dict[base.ModelEndpoint, tuple[float, _Fallbacks]] = {}  # with the expiry time


class Adapter(ABC):
    """Implements `Provider` for one turn. Later turns reuse the fallbacks that succeeded."""

    path: ClassVar[str]
    parser_type: ClassVar[type[StreamParser[Any]]]
    valid_call_id: ClassVar[re.Pattern[str]] = re.compile(r"[A-Za-z0-9_-]{1,64}")
    # For each alternative form of a request, the error messages that call for it.
    fallback_patterns: ClassVar[frozendict[str, str]]

    def __init__(self, http: aiohttp.ClientSession, endpoint: base.ModelEndpoint) -> None:
        self.http = http
        self.endpoint = endpoint
        self.api_key = (endpoint.api_key or "").strip()
        self.fallbacks = _get_cached_fallbacks(endpoint).copy()
        self._origin = _compute_origin(endpoint)
        self._rejected_states: list[base.ProviderState] = []
        self._refused_images: set[str] = set()
        self._pending_notices = _NOTICES.keys() & self.fallbacks

    @abstractmethod
    def build_headers(self) -> dict[str, str]: ...

    @abstractmethod
    def build_body(self, request: ModelRequest) -> dict[str, Any]:
        """Put the history last, so that each request's bytes extend those of the previous one."""

    async def fetch_context_window(self) -> int | None:
        return await fetch_context_window(self.http, self.endpoint, self.path, self.build_headers())

    async def stream_response(
        self, request: ModelRequest, emit_event: EventSink, record_usage: UsageSink
    ) -> ModelResponse:
        response = await retry_request(
            lambda: self._send_with_fallbacks(request, emit_event, record_usage), emit_event
        )
        _cache_fallbacks(self.endpoint, self.fallbacks)
        for reason in sorted(self._pending_notices):
            emit_event(ModelNotice(_NOTICES[reason], reason))
        self._pending_notices.clear()
        return response

    def _encode_request(self, request: ModelRequest, omitted_urls: Set[str] = frozenset()) -> bytes:
        messages, omitted_urls = list(request.messages), omitted_urls | self._refused_images
        for index, message in enumerate(messages):
            state = message.state
            if state and (state.origin != self._origin or state in self._rejected_states):
                messages[index] = history.remove_state(message)
            elif message.image_urls and "no_images" in self.fallbacks:
                urls = message.image_urls
                messages[index] = history.remove_images(message, urls, base.IMAGE_PLACEHOLDER)
            elif message.image_urls and omitted_urls:
                messages[index] = history.remove_images(message, omitted_urls, _REFUSED_PLACEHOLDER)
        if "no_tools" in self.fallbacks:
            system_prompt = f"{request.system_prompt}\n\nNo tools are available to you."
            request = ModelRequest(system_prompt, history.convert_tools_to_text(messages))
        else:
            is_short = "short_call_ids" in self.fallbacks
            history.replace_call_ids(messages, _SHORT_CALL_ID if is_short else self.valid_call_id)
            request = ModelRequest(request.system_prompt, messages, request.tools)
        return encode_json(self.build_body(request))

    async def _send_with_fallbacks(
        self, request: ModelRequest, emit_event: EventSink, record_usage: UsageSink
    ) -> ModelResponse:
        image_subsets, trial_urls = None, frozenset[str]()
        while True:
            body, parser = self._encode_request(request, trial_urls), self.parser_type(emit_event)
            try:
                headers = self.build_headers()
                await sse.post_request(self.http, self.endpoint, self.path, headers, body, parser)
                break
            except ProviderError as error:
                error.has_partial_output = parser.response.char_count > 0
                is_transient = error.has_partial_output and error.max_retries
                if is_transient or error.status not in _REJECTION_STATUSES:
                    raise
                if not self._select_fallback(error.detail, request):
                    if image_subsets is None:
                        image_subsets = history.list_image_subsets(
                            request.messages, self._refused_images
                        )
                    if not (image_subsets and _IMAGE_ERROR.search(error.detail)):
                        raise
                    trial_urls = image_subsets.pop(0)
                if error.has_partial_output:
                    emit_event(LlmStreamReset())
            finally:
                if parser.event_count:
                    record_usage(parser.get_usage())
        self._refused_images |= trial_urls
        if trial_urls.intersection(request.messages[-1].image_urls):
            self._pending_notices.add("image_omitted")
        return parser.finish_response(self._origin)

    def _select_fallback(self, detail: str, request: ModelRequest) -> bool:
        """Enable the first fallback that matches the error `detail` and changes the request."""
        rejected_body = self._encode_request(request)
        for name, pattern in (self.fallback_patterns | _SHARED_FALLBACKS).items():
            if name not in self.fallbacks and (match := re.search(pattern, detail, re.IGNORECASE)):
                self.fallbacks[name] = match
                if self._encode_request(request) != rejected_body:
                    self._pending_notices |= _NOTICES.keys() & {name}
                    return True
                del self.fallbacks[name]
        if not _STATE_ERROR.search(detail):
            return False
        # A signature can be bound to an account, or to a prefix that compaction has changed.
        self._rejected_states = [message.state for message in request.messages if message.state]
        return self._encode_request(request) != rejected_body


def _get_cached_fallbacks(endpoint: base.ModelEndpoint) -> _Fallbacks:
    expiry_time, fallbacks = _fallback_cache.get(endpoint, (0, {}))
    return fallbacks if time.monotonic() < expiry_time else {}


def _cache_fallbacks(endpoint: base.ModelEndpoint, fallbacks: _Fallbacks) -> None:
    """Reuse does not extend the expiry time, so an upgraded server is detected."""
    reusable = {name: m for name, m in fallbacks.items() if name not in _SINGLE_TURN_FALLBACKS}
    if reusable.keys() - _get_cached_fallbacks(endpoint):
        _fallback_cache[endpoint] = time.monotonic() + _FALLBACK_TTL_SECONDS, reusable


def _compute_origin(endpoint: base.ModelEndpoint) -> str:
    """Identify the API, host and model. Hashed, because exports contain the result."""
    host = re.split("[/?]", endpoint.base_url.strip().lower().partition("://")[2])[0].rpartition(
        "@"
    )[2]
    digest = hashlib.sha256(f"{host} {endpoint.model}".encode()).hexdigest()
    return f"{endpoint.provider_name}:{digest[:16]}"
