"""Server selection, and the state that is saved per server."""

import os
import re

import msgspec

from mao_agent.config.options import Options
from mao_agent.config.state import StateFile, get_url_file
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol import address
from mao_protocol.objects import LoginResult
from mao_protocol.wire import decode_json, encode_json


class Server(msgspec.Struct, frozen=True):
    url: str  # the site root, without /api
    identity: str  # key of the saved state; not the URL, as a personal server's port changes
    token: str | None = None  # an explicit token, which is never refreshed or saved
    is_personal: bool = False
    model_ids: dict[str, int] = {}  # of the models that were handed over, the default first

    def read_login(self) -> LoginResult | None:
        try:
            return decode_json(self.login_file.read_value() or "", LoginResult)
        except msgspec.DecodeError:
            return None

    def save_login(self, login: LoginResult) -> None:
        self.login_file.write_value(encode_json(login).decode())

    @property
    def login_file(self) -> StateFile:
        return StateFile("login", self.identity)


def get_configured_server(options: Options) -> Server | None:
    """Return the remote server named by `--base-url`, MAO_BASE_URL or the last `login`."""
    base_url = options.base_url or os.environ.get("MAO_BASE_URL") or get_url_file().read_value()
    if options.token and not (base_url or options.demo):
        raise CliError(_("--token needs --base-url or MAO_BASE_URL."), is_fatal=True)
    if options.demo or not base_url:
        return None
    url = parse_site_root(base_url)
    token = (options.token or os.environ.get("MAO_TOKEN", "")).strip().removeprefix("Bearer ")
    if not re.fullmatch("[!-~]*", token):
        raise CliError(_("The token must be printable ASCII without spaces."), is_fatal=True)
    return Server(url, url, token or None)


def parse_site_root(url: str) -> str:
    if root := address.parse_site_root(url):
        return root
    message = _("The server's address must look like http://host:port or https://host.")
    raise CliError(message, is_fatal=True)
