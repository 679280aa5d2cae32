"""A low-overhead HTTP client for timing sub-millisecond responses."""

import socket
import time
from urllib.parse import urlencode, urlsplit

import httptools
import msgspec


class Connection:
    """A keep-alive connection. `elapsed_ms` is the latest request's time to last byte."""

    def __init__(self, url, token=""):
        address = urlsplit(url)
        self._socket = socket.create_connection((address.hostname, address.port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._base_path = f"{address.path}/v1"
        self._headers = f"Host: {address.netloc}\r\nAuthorization: Bearer {token}\r\n"

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._socket.close()

    def get(self, path, **query):
        return unwrap_envelope(self.send_request("GET", f"{path}?{urlencode(query)}"))

    def post(self, path, body=None):
        payload = b"" if body is None else msgspec.json.encode(body)
        return unwrap_envelope(self.send_request("POST", path, payload))

    def send_request(self, method, target, body=b""):
        head = f"{method} {self._base_path}{target} HTTP/1.1\r\n{self._headers}"
        if body:
            head += "Content-Type: application/json\r\n"
        message = f"{head}Content-Length: {len(body)}\r\n\r\n".encode() + body
        response = _ResponseCollector()
        parser = httptools.HttpResponseParser(response)
        start_time = time.perf_counter()
        self._socket.sendall(message)
        while not response.is_complete:
            received = self._socket.recv(1 << 17)
            assert received, f"the server closed the connection during {method} {target}"
            parser.feed_data(received)
        self.elapsed_ms = (time.perf_counter() - start_time) * 1000
        return b"".join(response.chunks)


def unwrap_envelope(body):
    envelope = msgspec.json.decode(body)
    assert envelope["code"] == 0, envelope
    return envelope.get("data")


class _ResponseCollector:
    def __init__(self):
        self.chunks = []
        self.is_complete = False
        self.on_body = self.chunks.append

    def on_message_complete(self):
        self.is_complete = True
