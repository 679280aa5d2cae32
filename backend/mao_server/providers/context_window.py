"""Asks a llama.cpp or Ollama server for the context window that it has allocated."""

import asyncio
import time
from contextlib import AbstractAsyncContextManager
from typing import Annotated, Any

import aiohttp
import msgspec

from mao_protocol.providers import infer_provider
from mao_protocol.wire import decode_json
from mao_server.providers.base import ModelEndpoint
from mao_server.providers.sse import read_body, resolve_url_and_proxy

_QUERY_TIMEOUT = aiohttp.ClientTimeout(total=2)
_RECHECK_SECONDS = 600
_MAX_BODY_BYTES = 1024 * 1024
_recheck_times: dict[str, float] = {}  # by base URL, for servers that have neither route

type _WindowTokens = Annotated[int, msgspec.Meta(ge=0, lt=2**31)]


class _GenerationSettings(msgspec.Struct):
    n_ctx: _WindowTokens


class _LlamaCppProperties(msgspec.Struct):
    default_generation_settings: _GenerationSettings


class _OllamaModel(msgspec.Struct):
    name: str
    context_length: _WindowTokens = 0


class _OllamaProcesses(msgspec.Struct):
    models: list[_OllamaModel]


async def fetch_context_window(
    http: aiohttp.ClientSession, endpoint: ModelEndpoint, api_path: str, headers: dict[str, str]
) -> int | None:
    """Return None for any other server, and on failure: the model request reports the cause."""
    is_vendor = infer_provider(endpoint.base_url) != "openai-compatible"
    if is_vendor or time.monotonic() < _recheck_times.get(endpoint.base_url, 0):
        return None
    try:
        return await _ServerProbe(http, endpoint, api_path, headers).fetch_window() or None
    except aiohttp.ClientError, TimeoutError, ValueError:
        return None


class _ServerProbe:
    def __init__(
        self,
        http: aiohttp.ClientSession,
        endpoint: ModelEndpoint,
        api_path: str,
        headers: dict[str, str],
    ) -> None:
        self._http = http
        self._endpoint = endpoint
        self._api_url, self._proxy = resolve_url_and_proxy(endpoint.base_url, api_path)
        self._root_path = self._api_url.path.removesuffix(api_path).removesuffix("/v1")
        self._headers = headers
        self._is_conclusive = True

    async def fetch_window(self) -> int | None:
        properties, processes = await asyncio.gather(
            self._fetch_json("/props", _LlamaCppProperties, model=self._endpoint.model),
            self._fetch_json("/api/ps", _OllamaProcesses),
        )
        if properties:
            return properties.default_generation_settings.n_ctx
        if processes:
            return self._find_ollama_window(processes) or await self._load_ollama_model()
        if self._is_conclusive:
            _recheck_times[self._endpoint.base_url] = time.monotonic() + _RECHECK_SECONDS
        return None

    async def _load_ollama_model(self) -> int | None:
        """Ollama chooses the window when it loads a model, which an empty prompt makes it do."""
        async with self._send_request(
            "POST", "/api/generate", json={"model": self._endpoint.model}
        ):
            pass
        processes = await self._fetch_json("/api/ps", _OllamaProcesses)
        return self._find_ollama_window(processes) if processes else None

    def _find_ollama_window(self, processes: _OllamaProcesses) -> int | None:
        names = self._endpoint.model.lower(), f"{self._endpoint.model.lower()}:latest"
        return next((m.context_length for m in processes.models if m.name.lower() in names), None)

    async def _fetch_json[T](self, path: str, body_type: type[T], **query: str) -> T | None:
        try:
            async with self._send_request(
                "GET", path, params=query, timeout=_QUERY_TIMEOUT
            ) as reply:
                if reply.status in (401, 503):  # a wrong key, or a model that is still loading
                    self._is_conclusive = False
                return decode_json(await read_body(reply, _MAX_BODY_BYTES), body_type)
        except msgspec.DecodeError, TimeoutError:
            return None
        except aiohttp.ClientError:
            self._is_conclusive = False
            return None

    def _send_request(
        self, method: str, path: str, **options: Any
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        url = self._api_url.with_path(self._root_path + path)
        return self._http.request(
            method, url, headers=self._headers, proxy=self._proxy, allow_redirects=False, **options
        )
