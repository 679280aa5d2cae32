"""Blocking requests to a server's REST API, through the proxy in HTTP_PROXY or HTTPS_PROXY."""

from urllib.error import URLError
from urllib.request import HTTPHandler, HTTPSHandler, OpenerDirector, ProxyHandler, Request

from mao_protocol.proxy import find_proxy_url


def send_http_request(
    method: str, url: str, token: str, timeout: float, body: bytes | None = None
) -> tuple[int, bytes]:
    """Return the response's status and body. Raise OSError or HTTPException if there is none."""
    headers = {"Authorization": f"Bearer {token}", "User-Agent": "mao-mock"}
    if body is not None:
        headers["Content-Type"] = "application/json"
    request = Request(url, body, headers, method=method)
    # `build_opener` would follow redirects, and send `token` to their targets.
    opener = OpenerDirector()
    opener.add_handler(HTTPSHandler() if request.type == "https" else HTTPHandler())
    if proxy_url := find_proxy_url(url):
        opener.add_handler(ProxyHandler({request.type: proxy_url}))
    try:
        with opener.open(request, timeout=timeout) as response:
            return response.status, response.read()
    except URLError as error:
        raise error.reason if isinstance(error.reason, OSError) else error from None
