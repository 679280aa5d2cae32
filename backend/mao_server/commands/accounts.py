import sys
from argparse import Namespace
from collections.abc import Callable
from datetime import datetime
from getpass import getpass

from mao_server.accounts import logins, users
from mao_server.accounts.tables import Account
from mao_server.commands.database import use_database
from mao_server.commands.table import print_table
from mao_server.errors import CommandError
lazy from mao_server.runs import account_removal
lazy from mao_server.sessions.tables import Session


def _require_password(handler: Callable[[Namespace], None]) -> Callable[[Namespace], None]:
    """Set `options.password` before `handler` starts its event loop, where Ctrl+C is deferred."""
    return lambda options: handler(Namespace(**vars(options), password=_read_password(options)))


@_require_password
@use_database
async def add_user(options: Namespace) -> None:
    if not await users.add_user(options.name, options.password):
        raise CommandError(f"User {options.name} exists. `user passwd` sets a new password.")
    print(f"Added user {options.name}.")


@_require_password
@use_database
async def change_password(options: Namespace) -> None:
    await users.set_password(options.name, options.password)
    print(f"Set the password of {options.name}, and revoked their logins and tokens.")


@use_database
async def list_users(options: Namespace) -> None:
    accounts = await Account.objects().order_by(Account.id)
    rows = [(row.id, row.username, "disabled" if row.disabled else "active") for row in accounts]
    print_table(("ID", "NAME", "STATE"), rows)


@use_database
async def disable_user(options: Namespace) -> None:
    await users.set_disabled(options.name, True)
    print(f"Disabled {options.name}, and revoked their logins and tokens.")


@use_database
async def enable_user(options: Namespace) -> None:
    await users.set_disabled(options.name, False)
    print(f"Enabled {options.name}.")


def remove_user(options: Namespace) -> None:
    """Prompt between two event loops, because one would defer Ctrl+C."""
    if not options.yes:
        _print_removal_warning(options)
        if not sys.stdin.isatty():
            raise CommandError("There is no terminal to ask for confirmation. Give --yes.")
        print("Type the user's name to confirm: ", end="", file=sys.stderr, flush=True)
        if users.normalize_username(sys.stdin.readline()) != users.normalize_username(options.name):
            raise CommandError("The name differs. Nothing was changed.")
    _remove_account(options)


@use_database
async def _print_removal_warning(options: Namespace) -> None:
    account = await users.lock_account(options.name)
    count = await Session.count().where(Session.owner == account.id, Session.deleted_at.is_null())
    print(f"This permanently erases {options.name} and their {count:,} sessions.", file=sys.stderr)


@use_database
async def _remove_account(options: Namespace) -> None:
    await account_removal.remove_account(options.name)
    print(f"Removed {options.name} and their data.")


@use_database
async def manage_tokens(options: Namespace) -> None:
    if options.list:
        rows = [
            (login_id, "login" if is_interactive else "token", *map(_format_time, times))
            for login_id, is_interactive, *times in await logins.list_logins(options.name)
        ]
        print_table(("ID", "KIND", "CREATED", "EXPIRES"), rows)
    elif options.revoke:
        await logins.delete_login(options.name, options.revoke)
        print(f"Revoked token {options.revoke} of {options.name}.")
    else:
        login_id, token = await users.issue_script_token(options.name, options.expires)
        print(f"Issued token {login_id}. It is not shown again.", file=sys.stderr)
        print(token)


def _format_time(time: datetime | None) -> str:
    return f"{time.astimezone():%Y-%m-%d %H:%M}" if time else "never"


def _read_password(options: Namespace) -> str:
    if options.password_stdin:
        try:
            password = sys.stdin.buffer.read().decode("utf-8-sig").rstrip("\r\n")
        except UnicodeDecodeError:
            raise CommandError("The password is not UTF-8 text.") from None
        if "\n" in password or "\0" in password:
            raise CommandError("The password must be one line of UTF-8 text.")
        return password
    if not sys.stdin.isatty():
        raise CommandError("There is no terminal to ask for a password. Use --password-stdin.")
    try:
        password, confirmation = getpass("Password: "), getpass("Again: ")
    except EOFError:
        raise KeyboardInterrupt from None
    if password != confirmation:
        raise CommandError("The two passwords differ. Nothing was changed.")
    return password
