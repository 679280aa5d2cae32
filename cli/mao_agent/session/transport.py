"""What all sessions share: options, server connections, catalog and background tasks."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from mao_agent.client.rest import RestClient
from mao_agent.client.websocket import WebSocketClient
from mao_agent.config.options import Options
from mao_agent.session.catalog import Catalog


class Transport:
    def __init__(self, rest: RestClient, socket: WebSocketClient, options: Options) -> None:
        self.rest, self.socket, self.options, self.catalog = rest, socket, options, Catalog(rest)
        self._tasks: set[asyncio.Task[None]] = set()

    def spawn_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.add(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._tasks.discard)
        return task

    def cancel_tasks(self) -> None:
        for task in self._tasks:
            task.cancel()
