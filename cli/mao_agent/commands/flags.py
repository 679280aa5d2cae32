"""Flag definitions. Omitted flags are suppressed, so that `Options` supplies the defaults."""

import argparse
from argparse import SUPPRESS, ArgumentTypeError, HelpFormatter
from contextlib import suppress
from functools import partial
from typing import Any, NoReturn

from mao_agent.errors import CliError
from mao_agent.output.i18n import _

UNSUPPORTED_FLAGS = (
    "--serve",
    "--git-clone",
    "--git-branch",
    "--cloud-project",
    "--approval-timeout-ms",
    "--strict-danger-check",
    "--i-know-what-im-doing",
    "--trace-file",
)
LOCAL_ONLY_OPTIONS = ("workspace", "trust", "yolo", "approve_rule", "on_approval")
OUTPUT_FORMATS = ("text", "json", "stream-json")
_LEVELS = ("READ_ONLY", "READ_WRITE", "SMART", "PROXY", "FULL")
_YEAR_MS = 365 * 24 * 3600 * 1000


class ArgumentParser(argparse.ArgumentParser):
    """Raises `CliError`. Reads the terminal's width only for help, since that imports `shutil`."""

    def __init__(self, formatter_class: type[HelpFormatter] = HelpFormatter, **kwargs: Any) -> None:
        self._help_formatter_class = formatter_class
        validator_class = partial(formatter_class, width=80)
        super().__init__(allow_abbrev=False, formatter_class=validator_class, **kwargs)

    def print_help(self, file: Any = None) -> None:
        self.formatter_class = self._help_formatter_class
        super().print_help(file)

    def error(self, message: str) -> NoReturn:
        raise CliError(_("{message}. See {command} --help.", message=message, command=self.prog))


def build_shared_parser() -> ArgumentParser:
    parser = ArgumentParser(add_help=False, argument_default=SUPPRESS)
    add = parser.add_argument_group(_("server and output")).add_argument
    add("--base-url", metavar="URL", help=_("a remote server (MAO_BASE_URL)"))
    add("--token", help=_("its access token; MAO_TOKEN keeps it off the command line"))
    add("--demo", action="store_true", help=_("a tour with sample sessions and a scripted model"))
    timeout_help = _("how long to wait for the server (30000)")
    add("--timeout-ms", type=parse_count, metavar="MS", help=timeout_help)
    add("--output-format", choices=OUTPUT_FORMATS, help=_("what goes to standard output"))
    add("--ascii", action="store_true", help=_("draw with ASCII only"))
    add("--color", action="store_true", help=_("use colour, even with NO_COLOR"))
    add("--no-color", action="store_false", dest="color", help=_("use no colour"))
    add("--debug", action="store_true", help=_("report each REST request"))
    return parser


def build_chat_parser() -> ArgumentParser:
    parser = ArgumentParser(add_help=False, argument_default=SUPPRESS)
    add = parser.add_argument_group(_("session")).add_argument
    add("-p", "--print", action="store_true", dest="print_mode", help=_("answer once, and exit"))
    add("--ephemeral", action="store_true", help=_("with -p, erase the session afterwards"))
    resume_help = _("open this, or the newest")
    add("--resume", nargs="?", const="", dest="resume_argument", metavar="ID", help=resume_help)
    continue_help = _("open the last used in this project")
    add("--continue", action="store_const", const="last", dest="resume", help=continue_help)
    add("--agent", metavar="NAME", help=_("the agent of a new session, by id or name"))
    add("--model", metavar="NAME", help=_("the model, by id, name or vendor string"))
    add("--setup", action="store_true", help=_("choose a model, and save it as the default"))
    add("--if-running", choices=("wait", "cancel", "fail"), help=_("if the session is busy (wait)"))
    add("--on-question", choices=("ask", "fail"), help=_("if the agent asks; with -p, fail"))
    add("--max-duration", type=_parse_seconds, metavar="S", help=_("cancel a run after S seconds"))
    add("--no-queue", action="store_true", help=_("refuse messages typed during a run"))
    add("--thinking", action="store_true", help=_("show the model's reasoning"))
    add("--verbose-tools", action="store_true", help=_("show tool calls in full"))
    add("--replay-full", action="store_true", help=_("show 50 rounds on resuming, instead of 3"))
    add("--include-tool-io", action="store_true", help=_("JSON has tool arguments and results"))
    add("--stream-partial-output", action="store_true", help=_("stream-json has every delta"))

    add = parser.add_argument_group(_("files and commands on this machine")).add_argument
    add("--local", action="store_true", help=_("let the agent work in this directory"))
    add("--no-local", action="store_false", dest="local", help=_("override local in config.toml"))
    add("--workspace", metavar="DIR", help=_("work in DIR instead"))
    add("--trust", action="store_true", help=_("trust the workspace this once, without asking"))
    level_help = _("what needs no approval: READ_ONLY, READ_WRITE (default) or FULL")
    add("--permission-level", type=str.upper, choices=_LEVELS, metavar="LEVEL", help=level_help)
    add("--approve-rule", action="append", metavar="TOOL:PATTERN", help=_("approve what matches"))
    add("--yolo", "-f", "--force", action="store_true", help=_("approve every call"))
    add("--on-approval", metavar="{ask,fail}", help=_("if a call needs approval; with -p, fail"))
    return parser


def parse_count(text: str) -> int:
    if not (text.isdecimal() and len(text) < 20 and 0 < int(text) <= _YEAR_MS):
        raise ArgumentTypeError(_("must be a whole number above 0"))
    return int(text)


def _parse_seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 < (seconds := float(text)) <= _YEAR_MS / 1000:
            return seconds
    raise ArgumentTypeError(_("must be a number of seconds above 0"))
