"""The scripted model's HTTP endpoint and its control API."""

import asyncio
import json
import time
from collections import Counter, defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Protocol

import msgspec
from aiohttp import web
from msgspec.structs import replace

from mao_mock.model import chat_api, messages_api, responses_api
from mao_mock.model.chat import ChatRequest, check_history
from mao_mock.model.demo import get_demo_answer
from mao_mock.model.script import TIMESTAMP_PLACEHOLDER, Rule, ScriptedReply, find_replies
from mao_mock.model.sse import EventStream
from mao_protocol import limits

MAX_JOURNAL_LENGTH = 2000


class ModelApi(Protocol):
    """The module that implements one API."""

    PATH: str
    OVERFLOW_MESSAGE: str

    def parse_request(self, body: bytes) -> ChatRequest: ...

    def render_response(self, reply: ScriptedReply, request: ChatRequest, /) -> dict[str, Any]: ...

    def render_stream(self, reply: ScriptedReply, request: ChatRequest, /) -> EventStream: ...

    def render_error(self, status: int, message: str, code: str | None) -> dict[str, Any]: ...

    def render_error_event(self, reply: ScriptedReply, status: int) -> bytes: ...


_APIS: tuple[ModelApi, ...] = chat_api, messages_api, responses_api


@dataclass
class Gate:
    reached: asyncio.Event = field(default_factory=asyncio.Event)
    released: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass
class ScriptedModel:
    rules: list[Rule] = field(default_factory=list)
    api_key: str | None = None
    context_window: int | None = None
    pace_ms: float = 0  # delay between chunks of the demo answer
    journal: deque[bytes] = field(default_factory=lambda: deque(maxlen=MAX_JOURNAL_LENGTH))
    gates: defaultdict[str, Gate] = field(default_factory=lambda: defaultdict(Gate))
    attempt_counts: Counter[tuple[str, int]] = field(default_factory=Counter)

    def create_app(self) -> web.Application:
        app = web.Application(client_max_size=limits.IMPORT_BYTES)
        for base_path in ("", "/v1"):
            for api in _APIS:
                app.router.add_post(base_path + api.PATH, partial(self.handle_completion, api))
            app.router.add_get(base_path + "/models", self.list_models)
            app.router.add_post(base_path + "/control/rules", self.add_rule)
            app.router.add_get(base_path + "/control/journal", self.read_journal)
            app.router.add_get(base_path + "/control/gates/{name}", self.wait_for_gate)
            app.router.add_post(base_path + "/control/gates/{name}", self.release_gate)
        return app

    async def handle_completion(self, api: ModelApi, request: web.Request) -> web.StreamResponse:
        if (error_response := self._check_api_key(api, request)) is not None:
            return error_response
        body = await request.read()
        try:
            chat = api.parse_request(body)
            self.journal.append(body)
            reply = self._select_reply(chat)
            check_history(chat.messages, needs_reasoning="needs_reasoning" in reply.quirks)
        except (ValueError, msgspec.DecodeError) as error:
            return _build_error_response(api, 400, str(error))
        if reply.too_long or (self.context_window and chat.estimate_tokens() > self.context_window):
            return _build_error_response(api, 400, api.OVERFLOW_MESSAGE, "context_length_exceeded")
        has_image = any(isinstance(message.content, list) for message in chat.messages)
        is_rejected = reply.error_after is None and (has_image or "no_vision" not in reply.quirks)
        if reply.status and is_rejected:
            response = _build_error_response(api, reply.status, reply.error)
            if reply.retry_after is not None:
                response.headers["Retry-After"] = str(reply.retry_after).removesuffix(".0")
            if reply.status < 400:
                response.headers["Location"] = request.path
            return response
        if not chat.stream:
            return web.json_response(api.render_response(reply, chat))
        events = api.render_stream(reply, chat)
        if reply.error_after is not None:
            error_event = api.render_error_event(reply, reply.status or 500)
            events = EventStream(events.prefix, events.chunks[: reply.error_after], error_event)
        return await self._stream_reply(request, reply, events)

    async def list_models(self, request: web.Request) -> web.Response:
        is_anthropic = "anthropic-version" in request.headers
        api: ModelApi = messages_api if is_anthropic else chat_api
        if (error_response := self._check_api_key(api, request)) is not None:
            return error_response
        return web.json_response(messages_api.MODEL_LIST if is_anthropic else chat_api.MODEL_LIST)

    def _check_api_key(self, api: ModelApi, request: web.Request) -> web.Response | None:
        headers = request.headers
        provided_key = headers.get("x-api-key" if api is messages_api else "Authorization", "")
        provided_key = provided_key.removeprefix("Bearer ")
        if self.api_key and provided_key != self.api_key:  # real providers also echo the key
            return _build_error_response(api, 401, f"Incorrect API key provided: {provided_key}.")
        return None

    def _select_reply(self, chat: ChatRequest) -> ScriptedReply:
        prompt, step_index = chat.get_current_turn()
        replies = find_replies(prompt, self.rules)
        if replies is None:
            return ScriptedReply(text=get_demo_answer(prompt), pace_ms=self.pace_ms)
        reply = replies[step_index] if step_index < len(replies) else ScriptedReply()
        if reply.times is not None:
            self.attempt_counts[prompt, step_index] += 1
            if self.attempt_counts[prompt, step_index] > reply.times:
                return replace(reply, status=None, too_long=False, cut_after=None, error_after=None)
        return reply

    async def _stream_reply(
        self, request: web.Request, reply: ScriptedReply, events: EventStream
    ) -> web.StreamResponse:
        stream = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        with suppress(ConnectionError):  # a canceled run disconnects
            await stream.prepare(request)
            prefix, chunks, suffix = events
            chunks = chunks[: reply.cut_after]
            if reply.gate:
                await _write_chunks(stream, reply, prefix, chunks[: reply.gate_after])
                self.gates[reply.gate].reached.set()
                await self.gates[reply.gate].released.wait()
                prefix, chunks = b"", chunks[reply.gate_after :]
            await _write_chunks(stream, reply, prefix, chunks)
            if reply.cut_after is None:
                await stream.write_eof(suffix)
            elif request.transport:
                request.transport.close()
        return stream

    async def add_rule(self, request: web.Request) -> web.Response:
        try:
            rule = msgspec.convert(json.loads(await request.read()), Rule)
        except (ValueError, msgspec.DecodeError) as error:
            return _build_error_response(chat_api, 400, str(error))
        self.rules.append(rule)
        return web.json_response({})

    async def read_journal(self, request: web.Request) -> web.Response:
        escaped = json.dumps(request.query.get("contains", ""), ensure_ascii=False)[1:-1].encode()
        bodies = b",".join(body for body in self.journal if escaped in body)
        return web.Response(body=b"[%b]" % bodies, content_type="application/json")

    async def wait_for_gate(self, request: web.Request) -> web.Response:
        await self.gates[request.match_info["name"]].reached.wait()
        return web.json_response({})

    async def release_gate(self, request: web.Request) -> web.Response:
        self.gates[request.match_info["name"]].released.set()
        return web.json_response({})


async def _write_chunks(
    stream: web.StreamResponse, reply: ScriptedReply, prefix: bytes, chunks: list[bytes]
) -> None:
    segments = [prefix, *chunks]
    if "bytewise" in reply.quirks:
        segments = [bytes([byte]) for byte in b"".join(segments)]
    elif not reply.pace_ms:
        segments = [b"".join(segments)]
    start_time = time.monotonic()
    for index, segment in enumerate(segments):
        # Absolute deadlines, so that one late wake-up does not delay the later segments.
        await asyncio.sleep(start_time + index * reply.pace_ms / 1000 - time.monotonic())
        if reply.stamped:
            segment = segment.replace(TIMESTAMP_PLACEHOLDER.encode(), b"%.6f" % time.monotonic())
        await stream.write(segment)


def _build_error_response(
    api: ModelApi, status: int, message: str, code: str | None = None
) -> web.Response:
    return web.json_response(api.render_error(status, message, code), status=status)
