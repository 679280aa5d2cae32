"""The Python API: a client of the control API, and a mock that runs in a thread."""

import asyncio
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec

from mao_mock.backend import Backend
from mao_mock.control import serve_backend
from mao_mock.journal import Journal, JournalEntry
from mao_protocol.wire import encode_json


class Mock:
    def __init__(self, url: str) -> None:
        self.url = url

    def get_journal(self, after: int = 0, timeout: float = 0) -> Journal:
        """Return the entries after the first `after`, waiting up to `timeout` seconds for one."""
        entries = self._send_request("GET", f"journal?after={after}&wait={timeout:.3f}")
        return Journal(msgspec.convert(entries, list[JournalEntry]))

    def get_journal_length(self) -> int:
        return len(self.get_journal())

    def wait_for[T](self, query: Callable[[Journal], T], after: int = 0, timeout: float = 30) -> T:
        """Block until `query(journal)` is truthy, and return its value."""
        journal = self.get_journal(after)
        deadline = time.monotonic() + timeout
        while not (result := query(journal)):
            if (remaining := deadline - time.monotonic()) <= 0:
                raise TimeoutError(f"Condition not met in {timeout} s. Journal:\n{journal}")
            journal += self.get_journal(after + len(journal), remaining)
        return result

    def wait_for_gate(self, gate: str, after: int = 0) -> None:
        """Block until a run, request or frame waits at `gate`."""
        self.wait_for(lambda journal: gate in (e.gate for e in journal if e.kind == "hold"), after)

    def release_gate(self, gate: str) -> None:
        self._send_request("POST", f"gates/{quote(gate, safe='')}")

    def close_gate(self, gate: str) -> None:
        self._send_request("DELETE", f"gates/{quote(gate, safe='')}")

    def fault(self, kind: str, **fields: object) -> None:
        self._send_request("POST", "faults", encode_json({"kind": kind, **fields}))

    def clear_faults(self) -> None:
        self._send_request("DELETE", "faults")

    def push_frame(self, frame: str) -> None:
        """Send `frame` to every open socket."""
        self._send_request("POST", "frames", frame.encode())

    def get_problems(self) -> list[str]:
        return list(self._send_request("GET", "problems"))

    def get_mismatches(self, timeout: float = 0) -> list[str]:
        """Return the unexpected traffic so far, waiting up to `timeout` seconds for some."""
        return list(self._send_request("GET", f"mismatches?wait={timeout:.3f}"))

    def reset(self) -> None:
        """Return to the state at startup, and close every socket."""
        self._send_request("POST", "reset")

    def _send_request(self, method: str, route: str, body: bytes | None = None) -> Any:
        with closing(HTTPConnection(urlsplit(self.url).netloc)) as connection:
            connection.request(method, f"/_mock/{route}", body)
            response = connection.getresponse()
            content = response.read()
        if response.status != 200:
            raise ValueError(content.decode())
        return msgspec.json.decode(content)


@contextmanager
def in_thread(backend: Backend) -> Iterator[Mock]:
    """Serve `backend` on a free port until the block exits. Works in sync and async tests."""
    url_future: Future[Any] = Future()
    stop_future: Future[None] = Future()

    async def serve_until_stopped() -> None:
        async with serve_backend(backend, 0) as address:
            url_future.set_result(address)
            await asyncio.wrap_future(stop_future)

    with ThreadPoolExecutor(1) as executor:
        server_future = executor.submit(asyncio.run, serve_until_stopped())
        try:
            wait([url_future, server_future], return_when="FIRST_COMPLETED")
            yield Mock(url_future.result() if url_future.done() else str(server_future.result()))
        finally:
            stop_future.set_result(None)
    server_future.result()
