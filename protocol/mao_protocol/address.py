"""Server URL normalization and WebSocket endpoint constants."""

import re
from urllib.parse import urlsplit

SOCKET_PATH = "/api/ws/stream"
AUTH_FAILED_CLOSE_CODE = 1003


def parse_site_root(address: str) -> str | None:
    """Return `address` without a trailing `/api` or `/api/v1`, or None if it is invalid."""
    try:
        parts = urlsplit(address.strip())
        host = (parts.hostname or "").encode("idna")
        is_valid = parts.scheme in ("http", "https") and host and parts.port != 0
    except ValueError:
        return None
    if not is_valid or "@" in parts.netloc or re.search("[^!-~]", host.decode() + parts.path):
        return None
    path = parts.path.rstrip("/").removesuffix("/api/v1").removesuffix("/api")
    return f"{parts.scheme}://{parts.netloc.lower()}{path}"
