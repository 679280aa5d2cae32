"""The default command: the REPL on a terminal, and print mode otherwise."""

import os
import sys
lazy import asyncio

from mao_agent.config.options import Options
from mao_agent.config.settings import read_settings
from mao_agent.errors import CliError, ExitCode
from mao_agent.output.i18n import _
lazy from mao_agent.client.personal import prestart_server
lazy from mao_agent.commands import first_run
lazy from mao_agent.commands.print_mode import run_print_mode
lazy from mao_agent.config.state import get_url_file
lazy from mao_agent.local.policy import parse_rule
lazy from mao_agent.local.trust import confirm_trust
lazy from mao_agent.local.workspace import resolve_workspace
lazy from mao_agent.repl.app import run_repl


def run_chat(options: Options) -> int:
    for rule in options.approve_rule or ():
        parse_rule(rule)  # fail before connecting
    is_interactive = sys.stdin.isatty()
    is_repl = is_interactive and sys.stdout.isatty() and not options.print_mode
    if options.setup and not is_repl:
        raise CliError(_("--setup needs a terminal, and cannot be combined with -p."))
    if options.setup or (is_repl and _is_first_run(options)):
        first_run.run_setup(options)
    if options.local and options.resume is None:
        workspace = resolve_workspace(options.workspace or ".")
        options.trust = options.trust or confirm_trust(workspace)
        if not options.trust:
            return ExitCode.REFUSED
    if is_repl:
        return asyncio.run(run_repl(options))
    options.print_mode = True
    for policy in "on_question", "on_approval":
        if policy not in vars(options) or not is_interactive:
            setattr(options, policy, "fail")
    if options.prompt:
        prestart_server(options)
    return asyncio.run(run_print_mode(options))


def _is_first_run(options: Options) -> bool:
    """Return True if a new session would have no model. The cheapest checks come first."""
    has_variable = any(os.environ.get(name, "").strip() for name in ("MAO_BASE_URL", "MAO_MODEL"))
    if has_variable or options.base_url or options.token or options.demo or options.resume:
        return False
    is_configured = read_settings().models or get_url_file().read_value()
    return not (is_configured or first_run.has_server_model(options))
