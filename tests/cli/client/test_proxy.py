"""The client reaches a remote server through the proxy in HTTP_PROXY or HTTPS_PROXY."""

import asyncio
import os
import re
import ssl
import subprocess
import sys
from base64 import b64encode
from contextlib import suppress
from urllib.parse import urlsplit

import pytest

from mao_agent.client.proxy import find_proxy
from mao_agent.errors import CliError
from tests.support.command import run_mao_agent
from tests.support.model import embed_replies

HOST = "mao.invalid"  # only `ProxyServer` maps this name to the server
USER_INFO = "ada:p%40ss"
AUTHORIZATION = b"Proxy-Authorization: Basic " + b64encode(b"ada:p@ss")
CERTIFICATE_COMMAND = (
    "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key.pem"
    f" -out certificate.pem -subj /CN={HOST} -addext subjectAltName=DNS:{HOST}"
)


class ProxyServer:
    """Forwards everything to `server_port` on loopback, and terminates TLS for port 443."""

    def __init__(self, server_port, ssl_context):
        self.address = None
        self.request_lines = []
        self._server_port, self._ssl_context = server_port, ssl_context

    async def handle_connection(self, reader, writer):
        head = await reader.readuntil(b"\r\n\r\n")
        self.request_lines.append(request_line := head.decode().partition(" HTTP/")[0])
        if AUTHORIZATION not in head:
            writer.write(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
            writer.close()
            return
        server_reader, server_writer = await asyncio.open_connection("127.0.0.1", self._server_port)
        if request_line.startswith("CONNECT"):
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if request_line.endswith(":443"):
                await writer.start_tls(self._ssl_context)
        else:
            server_writer.write(head)  # an origin server accepts an absolute URL too
        await asyncio.gather(copy_stream(reader, server_writer), copy_stream(server_reader, writer))


async def copy_stream(reader, writer):
    with suppress(OSError):
        while data := await reader.read(65536):
            writer.write(data)
    writer.close()


@pytest.fixture(autouse=True)
def _clear_proxy_variables(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


@pytest.fixture
async def proxy(user, tmp_path, monkeypatch):
    subprocess.run(CERTIFICATE_COMMAND.split(), cwd=tmp_path, check=True, capture_output=True)
    ssl_context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    ssl_context.load_cert_chain(tmp_path / "certificate.pem", tmp_path / "key.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "certificate.pem"))
    monkeypatch.setenv("MAO_TOKEN", user.token)
    instance = ProxyServer(urlsplit(user.url).port, ssl_context)
    listener = await asyncio.start_server(instance.handle_connection, "127.0.0.1", 0)
    instance.address = f"127.0.0.1:{listener.sockets[0].getsockname()[1]}"
    yield instance
    listener.close()


async def run_prompt(base_url):
    """Run in a subprocess, because this process's event loop serves the proxy."""
    arguments = "--base-url", base_url, "-p", embed_replies("hi", {"text": "pong"})
    command = [sys.executable, "-m", "mao_agent", *arguments]
    return await asyncio.to_thread(
        subprocess.run, command, stdin=subprocess.DEVNULL, capture_output=True, text=True
    )


@pytest.mark.parametrize(
    ("scheme", "expected_lines"),
    [
        ("http", {f"CONNECT {HOST}:80", f"http://{HOST}"}),
        ("https", {f"CONNECT {HOST}:443"}),
    ],
)
async def test_rest_and_socket_use_proxy(proxy, monkeypatch, scheme, expected_lines):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://{USER_INFO}@{proxy.address}")
    result = await run_prompt(f"{scheme}://{HOST}")
    assert (result.returncode, result.stdout) == (0, "pong\n"), result.stderr
    assert {
        re.sub("^[A-Z]+ (http.*)/api/.*", r"\1", line) for line in proxy.request_lines
    } == expected_lines


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_proxy_error_names_proxy_but_not_password(proxy, monkeypatch, scheme):
    monkeypatch.setenv(f"{scheme}_proxy", f"ada:wrong-password@{proxy.address}")
    result = await asyncio.to_thread(run_mao_agent, "ls", "--base-url", f"{scheme}://{HOST}")
    assert result.exit_code == 1
    assert f"through the proxy {proxy.address}" in result.stderr
    assert "407" in result.stderr
    assert "wrong-password" not in result.stderr


async def test_loopback_server_is_reached_directly(proxy, user, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://{USER_INFO}@{proxy.address}")
    assert (await run_prompt(user.url)).stdout == "pong\n"
    assert proxy.request_lines == []


@pytest.mark.parametrize(
    "host", ["localhost:9080", "mao.localhost", "127.0.0.2", "[::1]:1", "0.0.0.0", f"a.{HOST}:8443"]
)
def test_loopback_and_no_proxy_hosts_have_no_proxy(monkeypatch, host):
    monkeypatch.setenv("HTTPS_PROXY", "proxy.invalid:3128")
    monkeypatch.setenv("NO_PROXY", f"other.invalid, .{HOST}")
    assert find_proxy("https://remote.invalid").address == "proxy.invalid:3128"
    assert find_proxy(f"https://{host}") is None


@pytest.mark.parametrize("value", ["socks5://ada:secret@proxy.invalid", "proxy.invalid:port"])
def test_unsupported_proxy_url_is_rejected(monkeypatch, value):
    monkeypatch.setenv("HTTPS_PROXY", value)
    with pytest.raises(CliError, match=r"^HTTPS_PROXY must look like"):
        find_proxy(f"https://{HOST}")


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_harness_and_recorder_use_proxy(proxy, tmp_path, monkeypatch, scheme):
    monkeypatch.setenv(f"{scheme.upper()}_PROXY", f"http://{USER_INFO}@{proxy.address}")
    script = """
import pathlib, sys
from mao_harness.api import connect_api
from mao_mock.handle import in_thread
from mao_mock.recording.record import Recorder
api = connect_api(sys.argv[1], "MAO_TOKEN")
with in_thread(Recorder(api.url, pathlib.Path("cassette.jsonl"))) as recorder:
    assert connect_api(recorder.url, "MAO_TOKEN").list_sessions() == []
"""
    # A subprocess, because aiohttp reads SSL_CERT_FILE when it is imported.
    command = [sys.executable, "-c", script, f"{scheme}://{HOST}"]
    result = await asyncio.to_thread(
        subprocess.run, command, cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
