"""A minimal protocol client. It uses plain JSON, so that tests assert on the wire format."""

import asyncio
import json
import uuid
from dataclasses import dataclass, field, replace
from functools import partialmethod

import aiohttp
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed

TERMINAL_PHASES = ("COMPLETED", "FAILED", "CANCELLED")
TIMEOUT_SECONDS = 60


class ApiResponseError(Exception):
    def __init__(self, status, envelope):
        super().__init__(f"{status} {envelope}")
        self.status = status
        self.code = envelope["code"]
        self.reason = envelope.get("reason")
        self.message = envelope["message"]


async def capture_api_error(request):
    with pytest.raises(ApiResponseError) as exc_info:
        await request
    return exc_info.value


def join_text_deltas(frames):
    return "".join(frame["data"]["delta"] for frame in frames if frame["type"] == "content_delta")


def get_frame_data(frames, frame_type):
    return [frame["data"] for frame in frames if frame["type"] == frame_type]


async def wait_until(condition):
    """Poll `await condition()` and return its first truthy result."""
    async with asyncio.timeout(TIMEOUT_SECONDS):
        while not (result := await condition()):
            await asyncio.sleep(0.02)
    return result


async def wait_for_readiness(server, expected_status):
    async def has_expected_status():
        async with aiohttp.request("GET", f"{server.url}/api/ready") as response:
            return response.status == expected_status

    await wait_until(has_expected_status)


class Socket:
    def __init__(self, connection):
        self.connection = connection
        self.frames = []

    async def send_frame(self, frame_type, **fields):
        await self.connection.send(json.dumps({"type": frame_type, **fields}))

    async def read_until(self, is_last):
        start_index = len(self.frames)
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                while True:
                    self.frames.append(json.loads(await self.connection.recv()))
                    if is_last(self.frames[-1]):
                        return self.frames[start_index:]
        except TimeoutError:
            raise AssertionError(f"Timed out; received {self.frames[start_index:]}") from None

    async def read_until_type(self, frame_type, **data):
        return await self.read_until(
            lambda f: f["type"] == frame_type and data.items() <= f["data"].items()
        )

    async def read_until_run_end(self, session_id=None):
        return await self.read_until(
            lambda frame: (
                frame["type"] == "session_status"
                and frame["data"]["phase"] in TERMINAL_PHASES
                and session_id in (None, frame["sessionId"])
            )
        )

    async def wait_for_close_code(self):
        """Return None if the connection ends without a close frame."""
        with pytest.raises(ConnectionClosed) as exc_info:
            await self.read_until(lambda frame: False)
        return exc_info.value.rcvd and exc_info.value.rcvd.code

    async def send_message(self, session_id, text, **data):
        """Send a message, and return its run's execution id."""
        data = {"content": text, "eventId": str(uuid.uuid4()), **data}
        await self.send_frame("send_message", sessionId=session_id, data=data)
        return data["eventId"]

    async def run_turn(self, session_id, text, **data):
        await self.send_message(session_id, text, **data)
        return await self.read_until_run_end(session_id)

    async def create_side_task(self, parent_id, text, **data):
        """Start a side task, and return its id."""
        data = {"content": text, "clientRequestId": str(uuid.uuid4()), **data}
        await self.send_frame("create_side_session", sessionId=parent_id, data=data)
        frames = await self.read_until_type(
            "side_session_created", clientRequestId=data["clientRequestId"]
        )
        return frames[-1]["data"]["sideSessionId"]

    async def drain_frames(self):
        """Send a ping and return all frames up to its pong."""
        await self.send_frame("ping")
        return await self.read_until_type("pong")

    def abort_connection(self):
        self.connection.transport.abort()


@dataclass
class User:
    url: str
    token: str
    id: int
    name: str
    sockets: list = field(default_factory=list)

    def with_server(self, server):
        return replace(self, url=server.url)

    async def send_request(self, method, path, json=None, data=None, headers=None, **query):
        headers = {"Authorization": f"Bearer {self.token}", **(headers or {})}
        url = f"{self.url}/api/v1{path}"
        async with aiohttp.request(
            method, url, json=json, data=data, headers=headers, params=query
        ) as response:
            envelope = await response.json()
        if envelope["code"]:
            raise ApiResponseError(response.status, envelope)
        assert response.status == 200
        return envelope.get("data")

    get = partialmethod(send_request, "GET")
    post = partialmethod(send_request, "POST")
    put = partialmethod(send_request, "PUT")
    patch = partialmethod(send_request, "PATCH")
    delete = partialmethod(send_request, "DELETE")

    async def create_session(self, **body):
        return await self.post("/sessions", json=body)

    async def import_session(self, **document):
        return await self.post("/sessions/import", json={"format": "mao-session/1", **document})

    async def fetch_history(self, session_id):
        messages, query = [], {}
        while True:
            page = await self.get(f"/sessions/{session_id}/messages", roundLimit=50, **query)
            messages[:0] = page["messages"]
            if not page["hasMore"]:
                return messages
            query = {"beforeMessageId": page["nextBeforeMessageId"]}

    async def fetch_contents(self, session_id):
        return [message["content"] for message in await self.fetch_history(session_id)]

    async def open_socket(self, **auth):
        url = self.url.replace("http", "ws", 1) + "/api/ws/stream"
        socket = Socket(await connect(url, max_size=None, proxy=None, ping_interval=None))
        self.sockets.append(socket)
        await socket.send_frame("auth", **{"token": self.token, "client": "cli", **auth})
        await socket.read_until_type("connected")
        return socket
