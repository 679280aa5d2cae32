"""A client that performs random operations and records the server's responses."""

import asyncio
import itertools
import json
import uuid
from dataclasses import dataclass, field
from random import Random

import aiohttp
from websockets.exceptions import WebSocketException

from e2e.chaos.deployment import Deployment
from e2e.chaos.expected_state import ExpectedState
from e2e.chaos.run_tracker import RETRYABLE_REASONS, RetryableError, RunTracker
from tests.support.api import ApiResponseError, Socket, User
from tests.support.model import build_tool_call, embed_replies

OPERATION_TIMEOUT_SECONDS = 90
RECENT_SESSION_COUNT = 12  # a user's clients share this many sessions, so that they race
_CONNECTION_ERRORS = OSError, WebSocketException, aiohttp.ClientError, RetryableError
_message_numbers = itertools.count(1)


@dataclass
class Client:
    deployment: Deployment
    expected: ExpectedState
    user: User
    session_ids: list[int]
    side_task_ids: list[int]
    random: Random
    socket: Socket | None = None
    process_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    async def run_operation(self):
        weights = {
            self.create_session: 4,
            self.send_message: 40,
            self.send_and_cancel: 12,
            self.send_and_reconnect: 14,
            self.fork_session: 14,
            self.promote_side_task: 11 if self.side_task_ids else 0,
            self.retry_run: 5,
        }
        [random_operation] = self.random.choices(list(weights), list(weights.values()))
        operation = random_operation if self.session_ids else self.create_session
        try:
            async with asyncio.timeout(OPERATION_TIMEOUT_SECONDS):
                outcome = await operation()
        except (AssertionError, TimeoutError, ApiResponseError) as error:
            self.expected.errors.append(f"client: {operation.__name__}: {error!r}"[:2000])
            self.disconnect()
            outcome = "error"
        self.expected.outcome_counts[f"{operation.__name__} {outcome.lower()}"] += 1

    async def create_session(self):
        body = {"executionMode": "LOCAL", "workspace": "/ws"}
        session = await self._post_with_retry("/sessions", body)
        self.expected.created_ids.add(session["id"])
        self.session_ids.append(session["id"])
        return "done"

    async def send_message(self, interrupt=None):
        run = RunTracker("send_message", self._choose_session(), self._generate_message())
        return await self._track_run(run, interrupt)

    async def send_and_cancel(self):
        async def cancel_on_random_node(run):
            other_socket = await self._choose_node().open_socket()
            await other_socket.send_frame("cancel", sessionId=run.target_id, executionId=run.id)
            await other_socket.drain_frames()
            other_socket.abort_connection()

        return await self.send_message(cancel_on_random_node)

    async def send_and_reconnect(self):
        async def drop_connection(run):
            raise RetryableError

        return await self.send_message(drop_connection)

    async def fork_session(self):
        run = RunTracker("create_side_session", self._choose_session(), self._generate_message())
        return await self._track_run(run)

    async def retry_run(self):
        return await self._track_run(RunTracker("retry_execution", self._choose_session(), None))

    async def promote_side_task(self):
        side_id = self.random.choice(self.side_task_ids[-RECENT_SESSION_COUNT // 2 :])
        try:
            session = await self._post_with_retry(f"/sessions/{side_id}/promote-side-task", None)
        except ApiResponseError as error:
            if error.status != 200:
                raise
            return "refused"
        assert side_id not in self.expected.promoted_ids, f"#{side_id} was promoted twice"
        self.expected.promoted_ids[side_id] = session["id"]
        self.side_task_ids.remove(side_id)
        self.session_ids[self.session_ids.index(side_id)] = session["id"]
        return "done"

    def disconnect(self):
        if self.socket:
            self.socket.abort_connection()
        self.socket = None

    def _choose_node(self):
        return self.user.with_server(self.random.choice(self.deployment.nodes))

    def _choose_session(self):
        return self.random.choice(self.session_ids[-RECENT_SESSION_COUNT:])

    def _generate_message(self):
        marker = f"m{next(_message_numbers)}"
        count, pace = self.random.randint(1, 30), self.random.choice([0, 2, 10])
        answer = {"text": [f"{marker} 你好 "], "count": count, "paceMs": pace}
        tools = [
            build_tool_call("task_create", items=[{"content": marker}]),
            build_tool_call("read_file", path=f"{marker}.txt"),
            build_tool_call("shell", command=f"make {marker}"),  # needs approval
        ]
        plan = {"text": "Working.", "calls": self.random.sample(tools, self.random.randint(1, 3))}
        return embed_replies(marker, *[plan] * (self.random.random() < 0.3), answer)

    async def _post_with_retry(self, path, body):
        headers = {"Idempotency-Key": str(uuid.uuid4())}
        while True:
            try:
                return await self._choose_node().post(path, json=body, headers=headers)
            except ApiResponseError as error:
                if error.reason not in RETRYABLE_REASONS:
                    raise
            except _CONNECTION_ERRORS:
                pass
            await asyncio.sleep(0.1)

    async def _track_run(self, run, interrupt=None):
        interrupt_seq = self.random.randint(0, 8)
        has_reconnected = False
        while not run.outcome:
            try:
                self.socket = self.socket or await self._choose_node().open_socket(
                    processId=self.process_id
                )
                await run.start_or_resume(self.socket)
                while not run.outcome:
                    if interrupt and run.seq >= interrupt_seq:
                        interrupt, callback = None, interrupt
                        await callback(run)
                    frame = json.loads(await self.socket.connection.recv())
                    if frame["type"] == "tool_execute":
                        await self._run_tool(frame)
                    run.handle_frame(frame)
                    self._record_acknowledgment(run)
            except _CONNECTION_ERRORS:
                self.disconnect()
                has_reconnected = True
                self.expected.outcome_counts["(reconnections)"] += 1
                await asyncio.sleep(self.random.uniform(0, 0.2))
        if has_reconnected or run.outcome == "refused":
            self.disconnect()  # frames still in transit would be attributed to the next run
        if run.outcome == "refused" and run.send_count == 1 and run.content:
            self.expected.rejected_messages.append(run.content)
        if run.outcome == "COMPLETED" and run.answer:
            self.expected.completed_answers.append((run.session_id, run.answer))
        return run.outcome

    async def _run_tool(self, frame):
        request = frame["data"]
        routing_fields = {"sessionId": frame["sessionId"], "requestId": request["requestId"]}
        request_key = request["requestId"], self.process_id
        first_key = self.expected.tool_requests.setdefault(request["arguments"], request_key)
        assert first_key == request_key, f"{request['arguments']} was requested twice"
        if request["needApproval"]:
            await self.socket.send_frame("tool_approval", **routing_fields)
        await self.socket.send_frame("tool_result", **routing_fields, result=request["arguments"])

    def _record_acknowledgment(self, run):
        acknowledged = self.expected.acknowledged_messages
        if run.session_id and run.content and run.content not in acknowledged:
            acknowledged[run.content] = run.session_id
            if run.command_type == "create_side_session":
                self.expected.created_ids.add(run.session_id)
                self.session_ids.append(run.session_id)
                self.side_task_ids.append(run.session_id)
