"""Proxy selection for outgoing connections."""

from contextlib import suppress
from ipaddress import ip_address
from urllib.parse import urlsplit
lazy from urllib.request import getproxies, proxy_bypass


def find_proxy_url(url: str) -> str | None:
    """Return the proxy for `url` from HTTP_PROXY, HTTPS_PROXY and NO_PROXY; None for loopback."""
    parts = urlsplit(url)
    if _is_loopback(parts.hostname or "") or proxy_bypass(parts.netloc.rpartition("@")[2]):
        return None
    proxy_url = getproxies().get(parts.scheme, "").strip()
    return (proxy_url if "://" in proxy_url else f"http://{proxy_url}") if proxy_url else None


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        address = ip_address(host)
        return address.is_loopback or address.is_unspecified  # 0.0.0.0 connects to this machine
    return host.rstrip(".").rpartition(".")[2] == "localhost"
