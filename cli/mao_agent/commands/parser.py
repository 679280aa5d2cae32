"""Parses the command line into `Options`. Words that name no command form the prompt."""

import argparse
import os
from argparse import REMAINDER, SUPPRESS, RawDescriptionHelpFormatter
from collections.abc import Sequence
lazy from difflib import get_close_matches

from mao_agent.client.ids import parse_session_id
from mao_agent.commands import flags
from mao_agent.commands.flags import ArgumentParser
from mao_agent.config.options import Options
from mao_agent.config.settings import read_settings
from mao_agent.errors import CliError
from mao_agent.output.i18n import N_, _

type _Subparsers = argparse._SubParsersAction[ArgumentParser]

_COMMANDS = ("ls", "login", "logout", "status", "session", "search", "grants")
_UNSUPPORTED_COMMANDS = ("update", "local")
_ACTIONS = {
    "show": N_("show a session's settings, todos and side tasks"),
    "rename": N_("give a session a new title"),
    "archive": N_("hide a session from the lists"),
    "unarchive": N_("restore an archived session"),
    "delete": N_("delete a session with its side tasks"),
    "promote": N_("make a side task a session of its own"),
    "fork": N_("copy a session, or its first rounds, to a new session"),
    "export": N_("write a session out as JSON or Markdown"),
}
_OVERVIEW = N_(
    """Chat with an agent, switch sessions in place, and explore in side tasks.

  mao-agent --demo                      take the tour; needs no key
  mao-agent [PROMPT]                    open the REPL
  git diff | mao-agent -p "Review it"   answer once
  mao-agent resume [ID] [PROMPT]        resume a session
  mao-agent ls [KEYWORD]                list sessions
  mao-agent search TEXT                 search message text
  mao-agent session ACTION ID           show, rename, archive, delete, promote, fork, export, import
  mao-agent grants [remove ID]          list or remove permanently allowed commands
  mao-agent login | logout | status     use a remote server"""
)


def parse_arguments(argv: Sequence[str]) -> Options:
    before_separator = argv[: argv.index("--")] if "--" in argv else argv
    for argument in before_separator:
        if (name := argument.partition("=")[0]) in flags.UNSUPPORTED_FLAGS:
            raise _create_unsupported_error(name)
    shared_flags = flags.build_shared_parser()
    parents = [flags.build_chat_parser(), shared_flags]
    preparser = ArgumentParser(prog="mao-agent", parents=parents, add_help=False)
    preparser.add_argument("remainder", nargs=REMAINDER)
    parsed = preparser.parse_known_args(before_separator, Options())[0]
    words = parsed.remainder
    command = words[0] if words and not parsed.print_mode else None
    if command in _UNSUPPORTED_COMMANDS and all(word.startswith("-") for word in words[1:]):
        raise _create_unsupported_error(command)
    if command == "help" and (len(words) == 1 or words[1] in (*_COMMANDS, "resume")):
        return parse_arguments([*before_separator[: -len(words)], *words[1:], "--help"])
    command_index = len(before_separator) - len(words)
    other_args = [*argv[:command_index], *argv[command_index + 1 :]]
    use_color = parsed.color is not False and "--no-color" not in words
    if command in _COMMANDS:
        # Flags belong to the innermost parser, so they follow the action.
        names = [command]
        if command in ("session", "grants") and (
            rest := preparser.parse_known_args(words[1:])[0].remainder
        ):
            names.append(other_args.pop(len(before_separator) - len(rest) - 1))
        parser = _build_command_parser(shared_flags, use_color)
        options = parser.parse_args([*names, *other_args], Options())
    else:
        is_resume = command == "resume" or (words[:1] == ["resume"] and len(words) > 1)
        options = _parse_chat(other_args if is_resume else argv, is_resume, parents, use_color)
        if command and options.resume is None and "--" not in argv and not options.print_mode:
            _reject_mistyped_command(options.positionals)
    return _apply_environment(options)


def _reject_mistyped_command(words: list[str]) -> None:
    """Refuse a prompt that has the form of a command line and a near miss as its first word."""
    name, *arguments = words or [""]
    has_action = arguments and arguments[0] in (*_ACTIONS, "import", "list", "ls")
    if len(name) > 12 or not (has_action or all(map(parse_session_id, arguments))):
        return
    command_name = "ls" if name == "list" else name.lower()
    if matches := get_close_matches(command_name, (*_COMMANDS, "resume"), 1, cutoff=0.8):
        message = _(
            "{name} is not a command; did you mean `{command}`? "
            "To send it as a message, put -- before it.",
            name=name,
            command=matches[0],
        )
        raise CliError(message)


def _parse_chat(
    argv: Sequence[str], is_resume: bool, parents: list[ArgumentParser], use_color: bool
) -> Options:
    parser = ArgumentParser(
        prog="mao-agent",
        usage="%(prog)s [COMMAND] [FLAGS] [PROMPT]",
        description=_(_OVERVIEW),
        parents=parents,
        formatter_class=RawDescriptionHelpFormatter,
        color=use_color,
    )
    parser.add_argument("positionals", nargs="*", help=SUPPRESS)
    parser.add_argument("--all", action="store_true", help=SUPPRESS)  # Mao's `--help --all`
    parser.add_argument("-V", "--version", action="store_const", const="version", dest="command")
    separator_index = argv.index("--") if "--" in argv else len(argv)
    options = parser.parse_intermixed_args(argv[:separator_index], Options())
    resume_argument = vars(options).get("resume_argument")  # an id, or the prompt's first word
    words = [resume_argument, *options.positionals] if resume_argument else options.positionals
    if is_resume or resume_argument is not None:
        options.resume = (words and parse_session_id(words[0])) or "latest"
        words = words[1:] if isinstance(options.resume, int) else words
    words = [*words, *argv[separator_index + 1 :]]
    options.has_stdin_marker = words[-1:] == ["-"]
    options.prompt = " ".join(words[:-1] if options.has_stdin_marker else words) or None
    if options.command == "chat":
        settings = read_settings()
        options.notifications, options.window_title = settings.notifications, settings.window_title
        # The setting does not make a resumed session LOCAL; only the flag does.
        options.has_local_flag = "local" in vars(options)
        if not (options.has_local_flag or options.demo or isinstance(options.resume, int)):
            options.local = settings.local
    _check_options(options, parser)
    return options


def _check_options(options: Options, parser: ArgumentParser) -> None:
    if options.on_approval == "remote":
        raise _create_unsupported_error("--on-approval remote")
    if options.on_approval not in ("ask", "fail"):
        parser.error(_("--on-approval is ask or fail"))
    if options.resume is None and not options.local:
        for name in vars(options).keys() & flags.LOCAL_ONLY_OPTIONS:
            parser.error(_("{flag} needs --local", flag="--" + name.replace("_", "-")))
    if options.ephemeral and (options.resume is not None or not options.print_mode):
        parser.error(_("--ephemeral needs -p and a new session"))
    if options.resume is not None and options.agent:
        parser.error(_("--agent is for a new session; a resumed one keeps its own"))


def _build_command_parser(shared_flags: ArgumentParser, use_color: bool) -> ArgumentParser:
    parser = ArgumentParser(prog="mao-agent", color=use_color)
    commands = parser.add_subparsers(dest="command")

    def add_command(name: str, summary: str, group: _Subparsers = commands) -> ArgumentParser:
        return group.add_parser(name, parents=[shared_flags], help=summary, description=summary)

    add = add_command("ls", _("List sessions, the newest first.")).add_argument
    add("positionals", nargs="*", metavar="KEYWORD", help=_("a part of the title"))
    add("-n", "--limit", type=flags.parse_count, metavar="N", help=_("only the N newest"))
    add("--archived", action="store_true", help=_("list archived sessions instead"))
    add("--running", action="store_true", help=_("only those that run or wait, side tasks too"))
    add("--unread", action="store_true", help=_("only those that ended unread, side tasks too"))
    add = add_command("login", _("Log in to a remote server, and use it from now on.")).add_argument
    add("--username", metavar="NAME")
    add("--password", help=_("other users can see this; prefer the prompt"))
    add("--password-stdin", action="store_true", help=_("read it from a pipe"))
    add_command("logout", _("Log out, and switch to the personal server."))
    add = add_command("status", _("Show which server and login are in use.")).add_argument
    add("--check", action="store_true", help=_("also check the login or token against the server"))
    add = add_command("search", _("find sessions by message text")).add_argument
    add("positionals", nargs="+", metavar="TEXT", help=_("words in any order, or a quoted phrase"))
    add("-n", "--limit", type=flags.parse_count, metavar="N", help=_("the N newest instead of 20"))
    add("--archived", action="store_true", help=_("search archived sessions instead"))

    grants = add_command("grants", _("List the commands that are allowed permanently."))
    remover = add_command(
        "remove", _("ask for these commands again"), grants.add_subparsers(metavar="ACTION")
    )
    remover.add_argument("positionals", nargs="+", metavar="ID")
    remover.set_defaults(command="remove-grants")

    session = commands.add_parser("session", help=_("manage, export and import sessions"))
    group = session.add_subparsers(dest="command", required=True, metavar="ACTION")
    actions = {name: add_command(name, _(summary), group) for name, summary in _ACTIONS.items()}
    for action in actions.values():
        action.add_argument("session_id", type=_parse_required_id, metavar="ID")
    actions["rename"].add_argument("positionals", nargs="+", metavar="TITLE")
    add = actions["show"].add_argument
    add("--transcript", action="store_true", help=_("print its rounds instead"))
    add("--verbose-tools", action="store_true", help=_("show tool calls in full"))
    add = actions["delete"].add_argument
    add("-y", "--yes", action="store_true", help=_("do not ask"))
    add("--purge", action="store_true", help=_("erase it now, instead of after 30 days"))
    add = actions["fork"].add_argument
    add("--round", type=flags.parse_count, metavar="N", help=_("end the copy after round N"))
    add = actions["export"].add_argument
    add("--format", choices=("json", "markdown"), help=_("JSON, unless FILE ends in .md"))
    add("-o", "--output", metavar="FILE", help=_("write to FILE instead of standard output"))
    summary = _("import an export, or the history of Claude Code, Codex, pi or opencode")
    importer = add_command("import", summary, group)
    add = importer.add_mutually_exclusive_group(required=True).add_argument
    add("file", nargs="?", metavar="PATH", help=_("a file, a directory, or - for standard input"))
    add("--all", action="store_true", help=_("find the histories in their usual locations"))
    add = importer.add_argument
    add("-y", "--yes", action="store_true", help=_("do not ask"))
    add("--restore", action="store_true", help=_("also import sessions that you deleted here"))
    return parser


def _parse_required_id(text: str) -> int:
    if (parsed_id := parse_session_id(text)) is None:
        raise CliError(_("{text} is not a session id. See mao-agent ls.", text=repr(text)))
    return parsed_id


def _apply_environment(options: Options) -> Options:
    output_format = os.environ.get("MAO_AGENT_OUTPUT_FORMAT")
    if output_format and "output_format" not in vars(options):
        if output_format not in flags.OUTPUT_FORMATS:
            raise CliError(_("MAO_AGENT_OUTPUT_FORMAT is text, json or stream-json."))
        options.output_format = output_format
    if os.environ.get("MAO_AGENT_VERBOSE") in ("1", "true"):
        options.verbose_tools = True
    return options


def _create_unsupported_error(name: str) -> CliError:
    return CliError(_("{name} is specific to Mao's client and is not supported.", name=name))
