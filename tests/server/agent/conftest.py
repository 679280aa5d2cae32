import asyncio
import dataclasses
import itertools
import json

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer
from msgspec.structs import replace

from mao_protocol import events
from mao_protocol.objects import Message, Session
from mao_protocol.providers import PROVIDER_DEFAULTS
from mao_protocol.step import ModelStep
from mao_protocol.wire import encode_json
from mao_server.agent.loop import run_turn
from mao_server.agent.runtime import TurnInput
from mao_server.providers import adapter, context_window, retry, sse
from mao_server.providers.base import ModelEndpoint
from mao_server.providers.factory import create_provider


class Conversation:
    """An in-memory `AgentRuntime` that stores steps as the server does."""

    def __init__(self, http, url):
        self.http = http
        self.endpoint = ModelEndpoint(url, "scripted", 100_000, True, None)
        self.session = Session(id=1)
        self.history, self.todos, self.events, self.local_calls = [], [], [], []
        self.summary, self.compacted_through = None, 0
        self.answers, self.usages = None, []
        self.step = ModelStep()
        self.id_counter = itertools.count(1000)
        self.event_emitted = asyncio.Event()

    def configure(self, **endpoint_fields):
        self.endpoint = dataclasses.replace(self.endpoint, **endpoint_fields)

    def store_messages(self, *messages):
        stored_messages = [replace(message, id=next(self.id_counter)) for message in messages]
        self.history += stored_messages
        return stored_messages

    async def send_message(self, text, images=None):
        self.store_messages(Message("USER", text, images=images))
        self.events = []
        history = [message for message in self.history if message.id > self.compacted_through]
        turn = TurnInput(self.session, "Be brief.", None, self.summary, history)
        try:
            await run_turn(create_provider(self.http, self.endpoint), turn, self)
        finally:
            self.store_messages(*self.step.build_messages(is_interrupted=True))
            self.step = ModelStep()
        return self.history[-1].content

    def get_events(self, event_type):
        return [event for event in self.events if isinstance(event, event_type)]

    async def wait_for_event(self, event_type):
        while not self.get_events(event_type):
            self.event_emitted.clear()
            await self.event_emitted.wait()

    def emit_event(self, event):
        assert "\0" not in getattr(event, "delta", "")
        encode_json(event)  # raises on a lone surrogate
        self.events.append(event)
        self.step = self.step.apply_event(event)
        self.event_emitted.set()

    def record_usage(self, usage):
        self.usages.append(usage)

    async def store_step(self, token_count, context_tokens):
        step, self.step = self.step, ModelStep()
        self.session.context_tokens = context_tokens
        return self.store_messages(
            *step.build_messages(is_interrupted=False, token_count=token_count)
        )

    async def save_summary(self, summary, last_message_id):
        self.summary, self.compacted_through = summary, last_message_id

    async def update_todos(self, transform):
        await asyncio.sleep(0)
        self.todos = [
            replace(todo, id=todo.id or next(self.id_counter)) for todo in transform(self.todos)
        ]
        self.emit_event(events.TodoUpdated(self.todos))
        return self.todos

    async def ask_questions(self, questions):
        self.emit_event(events.AskUserQuestions("request", questions))
        return self.answers

    async def run_local_tool(self, tool_name, arguments, tool_call_id):
        self.local_calls.append((tool_name, arguments))
        return await self.handle_local_tool(tool_name, arguments)

    async def handle_local_tool(self, tool_name, arguments):
        return arguments

    async def run_subagent(self, agent_type, task, tool_call_id):
        return encode_json({"answer": f"{agent_type} did {task}"}).decode()


@pytest.fixture
async def conversation(model, monkeypatch):
    monkeypatch.setattr(retry, "INITIAL_BACKOFF_SECONDS", 0)
    monkeypatch.setattr(adapter, "_fallback_cache", {})
    async with sse.create_http_session() as http:
        yield Conversation(http, model.url)


@pytest.fixture
def local_conversation(conversation):
    conversation.session = Session(id=1, execution_mode="LOCAL", workspace="/ws")
    return conversation


@pytest.fixture(params=PROVIDER_DEFAULTS)
def provider(request, conversation):
    """Run the test with each adapter."""
    conversation.configure(provider=request.param)
    return request.param


class StubServer:
    """A model server for behavior that the scripted model lacks. Unknown routes return 404."""

    def __init__(self):
        self.requests, self.bodies = [], []
        self.routes = {}  # by path: a function from the request's JSON to a response or None
        self.events = [{"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}]

    def reject_if(self, predicate, message, status=400, path="/v1/chat/completions"):
        error = {"error": {"message": message}}
        self.routes[path] = lambda body: (
            web.json_response(error, status=status) if predicate(body) else None
        )

    async def handle_request(self, request):
        self.requests.append(request)
        body = await request.json() if request.body_exists else None
        is_completion = request.path.endswith(("/completions", "/messages", "/responses"))
        if is_completion:
            self.bodies.append(body)
        if (response := self.routes.get(request.path, lambda _: None)(body)) is not None:
            return response
        if not is_completion:
            return web.Response(status=404)
        payloads = [e if isinstance(e, str) else json.dumps(e) for e in self.events]
        text = "".join(f"data: {payload}\n\n" for payload in payloads)
        return web.Response(text=text, content_type="text/event-stream")


@pytest.fixture
async def stub(conversation, monkeypatch):
    monkeypatch.setattr(context_window, "_recheck_times", {})  # a port can be reused
    stub = StubServer()
    async with RawTestServer(stub.handle_request) as server:
        stub.url = str(server.make_url(""))
        conversation.configure(base_url=f"{stub.url}/v1")
        yield stub
