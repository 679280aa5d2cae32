"""The argument parser. Handlers are wrapped in lambdas so that their imports stay lazy."""

from argparse import (
    ArgumentParser,
    ArgumentTypeError,
    BooleanOptionalAction,
    Namespace,
    RawDescriptionHelpFormatter,
)
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Any

from mao_protocol.providers import PROVIDER_DEFAULTS, REASONING_EFFORTS
from mao_protocol.wire import sanitize_text
from mao_server.commands.values import parse_lifetime, parse_past_time
lazy from mao_server.commands import accounts, catalog, maintenance, serve, stop
lazy from mao_server.commands.usage import print_usage

type HandlerLoader = Callable[[], Callable[[Namespace], None]]

_DESCRIPTION = """\
Run and administer a Mao server:

  mao-server user add ada
  mao-server model add main --base-url https://HOST/v1 --model ID --api-key-env MODEL_API_KEY
  mao-server serve

MAO_DATABASE_URL names the PostgreSQL to use. Without it, a private one runs in MAO_DATA_DIR."""


def build_parser() -> ArgumentParser:
    parser = ArgumentParser(
        "mao-server", description=_DESCRIPTION, formatter_class=RawDescriptionHelpFormatter
    )
    parser.add_argument("--version", action="version", version=version("mao-sessions"))
    group = parser.add_subparsers(metavar="COMMAND", required=True)
    _add_serve_command(group)
    _add_user_commands(_add_group(group, "user", "manage users and their passwords"))
    _add_token_command(group)
    _add_model_commands(_add_group(group, "model", "add, list or remove models"))
    _add_agent_commands(_add_group(group, "agent", "add or list agents"))
    _add_usage_command(group)
    for usage, load_handler, summary in (
        ("migrate", lambda: maintenance.migrate_schema, "bring the schema up to date"),
        ("backup FILE", lambda: maintenance.create_backup, "write one snapshot to a new file"),
        ("stop", lambda: stop.stop_servers, "stop the personal server and the private PostgreSQL"),
    ):
        _add_command(group, usage, load_handler, summary)
    summary = "load a backup into a new database"
    add_flag = _add_command(group, "restore FILE", lambda: maintenance.restore_backup, summary)
    add_flag("--force", action="store_true", help="erase all accounts, sessions and usage first")
    return parser


def _add_serve_command(group: Any) -> None:
    add_flag = _add_command(group, "serve", lambda: serve.run_server, "migrate, then serve")
    add_flag("--host", default="127.0.0.1", help="default: %(default)s")
    add_flag("--port", type=_limit_range(0, 65535), default=9080, help="default: 9080; 0 picks one")
    add_flag("--workers", type=_limit_range(1, 256), default=1, metavar="N", help="default: 1")
    add_flag(
        "--drain-seconds",
        type=_limit_range(0, 3600, float),
        default=30,
        metavar="S",
        help="how long runs may continue after SIGTERM; default: 30",
    )
    add_flag("--log-level", type=str.upper, choices=["INFO", "WARNING"], default="INFO")


def _add_user_commands(group: Any) -> None:
    for usage, load_handler, summary in (
        ("add NAME", lambda: accounts.add_user, "add a user"),
        ("passwd NAME", lambda: accounts.change_password, "set a password and revoke all logins"),
    ):
        add_flag = _add_command(group, usage, load_handler, summary)
        add_flag("--password-stdin", action="store_true", help="instead of prompting")
    _add_command(group, "list", lambda: accounts.list_users, "list the users")
    _add_command(group, "disable NAME", lambda: accounts.disable_user, "revoke and block logins")
    _add_command(group, "enable NAME", lambda: accounts.enable_user, "allow logins again")
    add_flag = _add_command(
        group, "remove NAME", lambda: accounts.remove_user, "erase a user and their data"
    )
    add_flag("--yes", action="store_true", help="do not ask for confirmation")


def _add_token_command(group: Any) -> None:
    summary = "issue, list or revoke a user's tokens"
    parser = group.add_parser("token", help=summary, description=summary)
    parser.set_defaults(load_handler=lambda: accounts.manage_tokens)
    parser.add_argument("name", metavar="NAME", type=_parse_text)
    add_flag = parser.add_mutually_exclusive_group().add_argument
    add_flag(
        "--expires", type=parse_lifetime, metavar="WHEN", help="90d, 12h or a date; default: never"
    )
    add_flag("--list", action="store_true", help="list the user's tokens and logins")
    add_flag("--revoke", type=_limit_range(1, 2**63 - 1), metavar="ID", help="an id from --list")


def _add_usage_command(group: Any) -> None:
    add_flag = _add_command(
        group, "usage", lambda: print_usage, "report tokens and cost by user and model"
    )
    add_flag(
        "--since", type=parse_past_time, metavar="DATE", help="a local date, or an age such as 30d"
    )
    add_flag("--until", type=parse_past_time, metavar="DATE", help="exclusive")
    add_flag("--json", action="store_true", help="print an array with one object per row")


def _add_model_commands(group: Any) -> None:
    summary = "add a model, or change the named settings of one"
    add_flag = _add_command(group, "add NAME", lambda: catalog.add_model, summary)
    add_flag("--base-url", type=_parse_text, metavar="URL", help="required for a new model")
    add_flag("--model", type=_parse_text, metavar="ID", help="the provider's id; also required")
    add_flag("--provider", choices=PROVIDER_DEFAULTS, help="the API; default: from the URL")
    add_flag("--api-key-env", metavar="VAR", help="the server's variable for the key; '' for none")
    window_help = "in tokens, or auto (default)"
    add_flag("--context-window", type=_parse_context_window, metavar="N", help=window_help)
    effort_help = f"{', '.join(REASONING_EFFORTS)}; '' for the provider's default"
    efforts = *REASONING_EFFORTS, ""
    add_flag("--reasoning-effort", choices=efforts, metavar="LEVEL", help=effort_help)
    add_flag("--vision", action=BooleanOptionalAction, help="the model accepts images")
    add_flag("--default", action="store_true", help="use it for sessions that choose none")
    _add_command(group, "list", lambda: catalog.list_models, "list the models")
    summary = "remove one; sessions use the default"
    _add_command(group, "remove NAME", lambda: catalog.remove_model, summary)


def _add_agent_commands(group: Any) -> None:
    add_flag = _add_command(group, "add NAME", lambda: catalog.add_agent, "add or replace an agent")
    add_flag("--system-prompt", required=True, type=_parse_text, metavar="TEXT")
    add_flag("--description", type=_parse_text, metavar="TEXT")
    add_flag("--default", action="store_true", help="use it for sessions that choose none")
    _add_command(group, "list", lambda: catalog.list_agents, "list the agents")


def _add_group(group: Any, name: str, summary: str) -> Any:
    return group.add_parser(name, help=summary).add_subparsers(metavar="ACTION", required=True)


def _add_command(group: Any, usage: str, load_handler: HandlerLoader, summary: str) -> Any:
    """Add `usage`, a name optionally followed by NAME or FILE. Return its `add_argument`."""
    name, _, metavar = usage.partition(" ")
    parser = group.add_parser(name, help=summary, description=summary)
    parser.set_defaults(load_handler=load_handler)
    if metavar:
        value_type = Path if metavar == "FILE" else _parse_text
        parser.add_argument(metavar.lower(), metavar=metavar, type=value_type)
    return parser.add_argument


def _parse_text(value: str) -> str:
    return sanitize_text(value).strip()


def _parse_context_window(text: str) -> float:
    return 0 if text == "auto" else _limit_range(256, 10**9)(text)


def _limit_range(minimum: int, maximum: int, cast: type[float] = int) -> Callable[[str], float]:
    def parse_number(text: str) -> float:
        with suppress(ValueError):
            if minimum <= (number := cast(text)) <= maximum:
                return number
        raise ArgumentTypeError(f"must be from {minimum} to {maximum}")

    return parse_number
