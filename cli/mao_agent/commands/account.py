"""`login`, `logout` and `status`."""

import getpass
import sys
from contextlib import suppress

from mao_agent.client.rest import RestClient
from mao_agent.client.server import get_configured_server, parse_site_root
from mao_agent.commands.formats import print_json
from mao_agent.config.options import Options
from mao_agent.config.state import get_url_file
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.session.last_session import get_current_project, read_last_session_id
from mao_protocol.bodies import Credentials
from mao_protocol.discovery import get_data_directory
from mao_protocol.wire import sanitize_text


def log_in(options: Options) -> int:
    if options.demo:
        raise CliError(_("The demo needs no login."))
    if get_configured_server(options) is None:
        options.base_url = parse_site_root(_prompt_for_value(_("Server address:"), "--base-url"))
    username = options.username or _prompt_for_value(_("User name:"), "--username")
    api = RestClient(options)
    password = sanitize_text(_read_password(options))
    login = api.log_in(Credentials(sanitize_text(username.strip()), password))
    api.server.save_login(login)
    get_url_file().write_value(api.server.url)
    username = sanitize_line(login.user.username)
    print(_("Logged in to {url} as {user}.", url=api.server.url, user=username))
    if api.server.token:
        print(_("MAO_TOKEN or --token is set, and is used instead of this login."), file=sys.stderr)
    return 0


def log_out(options: Options) -> int:
    """Remove the saved login even if the logout request fails."""
    server = get_configured_server(options)
    login, api = server and server.read_login(), RestClient(options)
    # `api.server` caches the server, so it must be read before the URL file is removed.
    if server and api.server.url == get_url_file().read_value():
        get_url_file().remove_file()
    if not (server and login):
        print(_("Not logged in."))
        return 0
    server.login_file.remove_file()
    try:
        api.log_out(login.access_token)
    except CliError as error:
        message = _("Login removed, but the logout request failed: {cause}", cause=error)
        raise CliError(message) from None
    print(_("Logged out of {url}.", url=server.url))
    return 0


def print_status(options: Options) -> int:
    """Print the configuration. Only `--check` uses the network or starts a server."""
    verified_user = RestClient(options).get_current_user() if options.check else None
    server = get_configured_server(options)
    login = server.read_login() if server and not server.token else None
    credential = "token" if server and server.token else "login" if login else None
    if options.output_format != "text":
        user = verified_user or (login and login.user)
        status = {
            "baseUrl": server and server.url,
            "dataDirectory": None if server else sanitize_text(str(get_data_directory())),
            "credential": credential,
            "username": user and user.username,
            "lastSessionId": server and read_last_session_id(server, get_current_project(options)),
        }
        print_json(status)
    elif server is None:
        print(_("Using the personal server, with its data in {path}.", path=get_data_directory()))
    elif login:
        username = sanitize_line(login.user.username)
        print(_("Logged in to {url} as {user}.", url=server.url, user=username))
    elif credential:
        print(_("Using {url} with the token in MAO_TOKEN or --token.", url=server.url))
    else:
        print(_("Not logged in to {url}. Run mao-agent login.", url=server.url))
    if verified_user and options.output_format == "text":
        username = sanitize_line(verified_user.username)
        print(_("The server accepts it, as user {user}.", user=username))
    return int(server is not None and credential is None)


def _read_password(options: Options) -> str:
    if options.password is not None:
        return options.password
    if options.password_stdin or not sys.stdin.isatty():
        return sys.stdin.buffer.readline(8192).decode("utf-8-sig", "replace").rstrip("\r\n")
    with suppress(EOFError):
        return getpass.getpass(_("Password:") + " ")
    raise KeyboardInterrupt


def _prompt_for_value(prompt: str, flag: str) -> str:
    if not sys.stdin.isatty():
        raise CliError(_("Standard input is not a terminal: pass {flag}.", flag=flag))
    print(prompt, end=" ", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
