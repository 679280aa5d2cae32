"""A low-overhead WebSocket client."""

import asyncio
import uuid
from contextlib import asynccontextmanager

import msgspec
from websockets.asyncio.client import connect

from mao_protocol.commands import Prompt, SendMessage, Subscribe
from mao_protocol.phases import TERMINAL_PHASES


class Socket:
    def __init__(self, connection, session_id):
        self.connection = connection
        self.session_id = session_id

    async def send_command(self, command):
        await self.connection.send(command.encode())

    async def send_message(self, text):
        await self.send_command(SendMessage(self.session_id, Prompt(text, str(uuid.uuid4()))))

    async def receive_frame(self):
        """Return the next frame's type and data."""
        frame = msgspec.json.decode(await self.connection.recv(decode=False))
        assert frame["type"] != "error", frame
        return frame["type"], frame.get("data")

    async def read_until(self, expected_type):
        async with asyncio.timeout(120):
            while True:
                frame_type, data = await self.receive_frame()
                if frame_type == expected_type:
                    return data

    async def iter_deltas(self):
        """Yield the text deltas of the active run, and assert that it completes."""
        while True:
            frame_type, data = await self.receive_frame()
            if frame_type == "content_delta":
                yield data["delta"]
            elif frame_type == "session_status" and data["phase"] in TERMINAL_PHASES:
                assert data["phase"] == "COMPLETED", data
                return

    async def read_answer(self):
        async with asyncio.timeout(120):
            return "".join([delta async for delta in self.iter_deltas()])


@asynccontextmanager
async def open_subscription(product, user, session_id=None):
    """Subscribe to `session_id` or a new session, titled so that Mao does not generate a title."""
    if session_id is None:
        with product.connect_api(user) as api:
            session_id = api.post("/sessions", {"title": "bench"})["id"]
    url = f"ws{product.url.removeprefix('http')}/ws/stream?token={user.token}&client=cli"
    async with connect(url, compression=None, ping_interval=None, proxy=None) as connection:
        socket = Socket(connection, session_id)
        await socket.read_until("connected")
        await socket.send_command(Subscribe(session_id))
        await socket.read_until("session_snapshot")
        yield socket
