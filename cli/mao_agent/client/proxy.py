"""Connections to a remote server through the proxy in HTTP_PROXY or HTTPS_PROXY."""

import os
from base64 import b64encode
from contextlib import suppress
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from typing import Any, NamedTuple
from urllib.parse import quote, unquote, urlsplit

from mao_agent.errors import CliError
from mao_agent.output.i18n import _
lazy from mao_protocol.proxy import find_proxy_url


class Proxy(NamedTuple):
    variable_name: str
    address: str  # host:port
    credentials: tuple[str, str] | None

    @property
    def url(self) -> str:
        user_info = ":".join(quote(part, safe="") for part in self.credentials or ())
        return f"http://{user_info and f'{user_info}@'}{self.address}"

    @property
    def headers(self) -> dict[str, str]:
        if not self.credentials:
            return {}
        token = b64encode(":".join(self.credentials).encode()).decode()
        return {"Proxy-Authorization": f"Basic {token}"}


def find_proxy(server_url: str) -> Proxy | None:
    name = f"{urlsplit(server_url).scheme}_proxy"
    # Checked first, because `find_proxy_url` has slow imports.
    if not (os.environ.get(name) or os.environ.get(name.upper())):
        return None
    if not (proxy_url := find_proxy_url(server_url)):
        return None
    with suppress(ValueError):
        parts = urlsplit(proxy_url)
        if parts.scheme == "http" and parts.hostname and parts.path in ("", "/"):
            host = parts.hostname.encode("idna").decode()
            address = f"{f'[{host}]' if ':' in host else host}:{parts.port or 80}"
            credentials = unquote(parts.username or ""), unquote(parts.password or "")
            return Proxy(name.upper(), address, credentials if parts.username else None)
    message = _(
        "{name} must look like http://[USER:PASSWORD@]HOST:PORT. "
        "To connect directly, add the server's host to NO_PROXY.",
        name=name.upper(),
    )
    raise CliError(message, is_fatal=True)


class _ForwardingConnection(HTTPConnection):
    """Sends absolute URLs to the proxy. Many proxies allow CONNECT only to port 443."""

    def __init__(self, server_address: str, proxy: Proxy, timeout: float) -> None:
        super().__init__(proxy.address, timeout=timeout)
        self._server_address, self._proxy = server_address, proxy

    def putrequest(self, method: str, url: str, *args: Any, **options: Any) -> None:
        super().putrequest(method, f"http://{self._server_address}{url}", *args, **options)
        for name, value in self._proxy.headers.items():
            self.putheader(name, value)

    def getresponse(self) -> HTTPResponse:
        response = super().getresponse()
        if response.status == HTTPStatus.PROXY_AUTHENTICATION_REQUIRED:
            raise HTTPException(f"{response.status} {response.reason}")
        return response


def create_http_connection(server_url: str, timeout: float) -> HTTPConnection:
    parts, proxy = urlsplit(server_url), find_proxy(server_url)
    if not proxy:
        connection_type = HTTPSConnection if parts.scheme == "https" else HTTPConnection
        return connection_type(parts.netloc, timeout=timeout)
    server_address = parts.netloc.encode("idna").decode()
    if parts.scheme == "http":
        return _ForwardingConnection(server_address, proxy, timeout)
    connection = HTTPSConnection(proxy.address, timeout=timeout)
    connection.set_tunnel(server_address, headers=proxy.headers)
    return connection
