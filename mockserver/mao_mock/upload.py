"""Importing a scenario's sessions into a real server."""

from http.client import HTTPException

import msgspec

from mao_mock.backend import MockConfigError
from mao_mock.http_client import send_http_request
from mao_mock.scenario import Scenario, build_export
from mao_protocol import address
from mao_protocol.objects import Envelope, Session
from mao_protocol.wire import decode_json, encode_json


def parse_server_url(url: str) -> str:
    if root := address.parse_site_root(url):
        return root
    raise MockConfigError("The server URL must have the form http://HOST:PORT or https://HOST.")


def upload_scenario(scenario: Scenario, url: str, token: str) -> list[Session]:
    """Import the sessions last to first, and return them in the order of `scenario`."""
    import_url = f"{parse_server_url(url)}/api/v1/sessions/import"
    imported: list[Session] = []
    for session in reversed(scenario.sessions):
        error_prefix = f"Import into {url} stopped after {len(imported)} sessions"
        try:
            body = encode_json(build_export(session))
            _, content = send_http_request("POST", import_url, token, timeout=60, body=body)
            envelope = decode_json(content, Envelope[Session])
        except msgspec.DecodeError:
            raise MockConfigError(f"{error_prefix}: invalid response envelope.") from None
        except (OSError, HTTPException) as error:
            raise MockConfigError(f"{error_prefix}: {error}") from None
        if not envelope.data:
            raise MockConfigError(f"{error_prefix}: {envelope.message}")
        imported.append(envelope.data)
    return imported[::-1]
