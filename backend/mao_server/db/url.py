"""Converts a libpq connection URL to one asyncpg URL for each of its hosts."""

import re
from typing import NamedTuple
from urllib.parse import parse_qsl, quote, urlencode

from mao_server.errors import CommandError

_URL_PATTERN = re.compile(r"([^/]*//(?:[^/?@]*@)?)([^/?]*)([^?]*)\??(.*)", re.DOTALL)
_SINGLE_HOST_TIMEOUT_SECONDS = 10
_MULTI_HOST_TIMEOUT_SECONDS = 3  # an unresponsive host delays the attempt on the next one
_UNSUPPORTED_SECURITY_PARAMETERS = ("channel_binding", "gssencmode")
# asyncpg would send these client-side parameters to the server, which rejects them.
_IGNORED_PARAMETERS = (
    *_UNSUPPORTED_SECURITY_PARAMETERS,
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count"),
    *("fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni"),
    "tcp_user_timeout",
)


class DatabaseAddress(NamedTuple):
    host_urls: list[str]
    connect_timeout: int


def parse_database_url(url: str) -> DatabaseAddress:
    """Raise `ValueError` if `url` is malformed, and `CommandError` if it is unsupported."""
    if not (match := _URL_PATTERN.fullmatch(url)):
        raise ValueError("not a URL")
    prefix, host_list, path, query = match.groups()
    parameters = dict(parse_qsl(query, strict_parsing=True))
    for name in _UNSUPPORTED_SECURITY_PARAMETERS:
        if parameters.get(name, "prefer") not in ("prefer", "disable"):
            raise CommandError(
                f"MAO_DATABASE_URL: {name} must be prefer or disable, because the driver does not "
                "implement it. To authenticate the database server, use sslmode=verify-full."
            )
    for name in _IGNORED_PARAMETERS:
        parameters.pop(name, None)
    timeout = int(parameters.pop("connect_timeout", 0))
    host_urls = [
        f"{prefix}{host}{path}?{urlencode(host_parameters, quote_via=quote)}"
        for host in host_list.split(",")
        for host_parameters in _split_host_parameters(parameters)
    ]
    if timeout <= 0:
        timeout = _MULTI_HOST_TIMEOUT_SECONDS if host_urls[1:] else _SINGLE_HOST_TIMEOUT_SECONDS
    return DatabaseAddress(host_urls, timeout)


def _split_host_parameters(parameters: dict[str, str]) -> list[dict[str, str]]:
    """Expand `host=a,b&port=1,2`. A single port applies to all hosts."""
    hosts, ports = (parameters.get(name, "").split(",") for name in ("host", "port"))
    if len(hosts) == 1:
        return [parameters]
    return [
        parameters | {"host": host, "port": port}  # asyncpg treats an empty port as absent
        for host, port in zip(hosts, ports if ports[1:] else ports * len(hosts), strict=True)
    ]
