"""Entry point of `mao-agent`: parses the arguments and imports only the selected command."""

import atexit
import gc
import os
import sys
from collections.abc import Callable
lazy from contextlib import suppress
lazy from importlib import metadata

from mao_protocol.imports import enable_lazy_imports
lazy from mao_agent.commands import account, chat, grants, ls
lazy from mao_agent.commands.manage import actions, report, transfer
lazy from mao_agent.commands.parser import parse_arguments
lazy from mao_agent.config.options import Options
lazy from mao_agent.config.process import prepare_standard_streams
lazy from mao_agent.config.settings import list_key_variables
lazy from mao_agent.errors import CliError, ExitCode
lazy from mao_protocol.environment import mask_secrets

# The lambdas defer each lazy import until its command runs.
_HANDLERS: dict[str, Callable[[Options], int]] = {
    "chat": lambda options: chat.run_chat(options),
    "version": lambda options: _print_version(),
    "login": lambda options: account.log_in(options),
    "logout": lambda options: account.log_out(options),
    "status": lambda options: account.print_status(options),
    "ls": lambda options: ls.list_sessions(options),
    "grants": lambda options: grants.print_grants(options),
    "remove-grants": lambda options: grants.remove_grants(options),
    "search": lambda options: report.search_messages(options),
    "show": lambda options: report.show_session(options),
    "rename": lambda options: actions.rename_session(options),
    "archive": lambda options: actions.set_archived(options, is_archived=True),
    "unarchive": lambda options: actions.set_archived(options, is_archived=False),
    "delete": lambda options: actions.delete_session(options),
    "promote": lambda options: actions.promote_side_task(options),
    "fork": lambda options: actions.fork_session(options),
    "export": lambda options: transfer.export_session(options),
    "import": lambda options: transfer.import_session(options),
}


def _print_version() -> int:
    print(metadata.version("mao-sessions"))
    return ExitCode.OK


def main() -> int:
    # Imports allocate many objects and no garbage; collections only slow startup.
    gc.set_threshold(100_000)
    enable_lazy_imports()
    exit_code = run_command_line()
    atexit.register(_exit_without_teardown, exit_code)  # runs after non-daemon threads have ended
    return exit_code


def _exit_without_teardown(exit_code: int) -> None:
    """Skip the destruction of every module and object, which only frees memory."""
    for stream in sys.stdout, sys.stderr:
        with suppress(OSError):
            stream.flush()
    os._exit(exit_code)


def run_command_line() -> int:
    prepare_standard_streams()
    try:
        options = parse_arguments(sys.argv[1:])
        if options.command == "chat":
            mask_secrets(list_key_variables(), options.token)
        exit_code = int(_HANDLERS[options.command](options))
        sys.stdout.flush()
    except CliError as error:
        print(error, file=sys.stderr)
        return error.exit_code
    except KeyboardInterrupt:
        return ExitCode.CANCELLED
    except OSError as error:
        if not isinstance(error, BrokenPipeError):  # as in `mao-agent ls | head -1`
            print(f"mao-agent: {error}", file=sys.stderr)
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ExitCode.ERROR
    return exit_code


if __name__ == "__main__":
    sys.exit(main())
