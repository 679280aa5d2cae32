"""The commands that change a session."""

import sys

from mao_agent.client.rest import RestClient
from mao_agent.commands.manage.input_history import build_entry_filter
from mao_agent.commands.manage.shared import format_label, list_all_side_tasks, print_result
from mao_agent.config.options import Options
from mao_agent.errors import CliError
from mao_agent.output.confirm import ask_confirmation
from mao_agent.output.i18n import N_, _, ngettext
from mao_agent.output.sanitize import sanitize_line
from mao_agent.repl.history import remove_entries
from mao_agent.session import workspace_data
from mao_protocol.bodies import SessionPatch
from mao_protocol.errors import ErrorReason
from mao_protocol.limits import TITLE_CHARS
from mao_protocol.objects import ChildSession, Session
lazy from mao_agent.session import forking


def rename_session(options: Options) -> int:
    title = sanitize_line(" ".join(options.positionals))
    if not 0 < len(title) <= TITLE_CHARS:
        raise CliError(_("A title has 1 to {limit} characters.", limit=TITLE_CHARS))
    session = RestClient(options).update_session(options.session_id, SessionPatch(title=title))
    return print_result(options, session, _("Renamed: {session}", session=format_label(session)))


def set_archived(options: Options, *, is_archived: bool) -> int:
    api = RestClient(options)
    api.set_archived(options.session_id, is_archived=is_archived)
    session = api.get_session(options.session_id)
    template = N_("Archived: {session}") if is_archived else N_("Unarchived: {session}")
    return print_result(options, session, _(template, session=format_label(session)))


def promote_side_task(options: Options) -> int:
    api = RestClient(options)
    session = api.promote_side_task(options.session_id)
    workspace_data.transfer_checkpoints(api, options.session_id, session.id)
    template = N_("Promoted to session {session}\nOpen it with: mao-agent resume {id}")
    return print_result(options, session, _(template, session=format_label(session), id=session.id))


def fork_session(options: Options) -> int:
    session = forking.fork_session(RestClient(options), options.session_id, options.round)
    template = N_("Forked to session {session}\nOpen it with: mao-agent resume {id}")
    return print_result(options, session, _(template, session=format_label(session), id=session.id))


def delete_session(options: Options) -> int:
    api = RestClient(options)
    session, children = _get_session_tree(api, options)
    description = format_label(session)
    if children:
        heading = ngettext(
            "with its {count} side task or subagent:",
            "with its {count} side tasks and subagents:",
            len(children),
        )
        description += f"\n{heading}" + "".join(f"\n  {format_label(child)}" for child in children)
    session_ids = [session.id, *(child.id for child in children)]
    plan = workspace_data.plan_deletion(api, session_ids)
    description = "\n".join([description, *plan.warnings])
    if not options.yes:
        print(description, file=sys.stderr)
        if not sys.stdin.isatty():
            raise CliError(_("Nothing was deleted. Pass --yes to delete without being asked."))
        if not ask_confirmation(_("Erase permanently?") if options.purge else _("Delete?")):
            raise CliError(_("Nothing was deleted."))
    is_deleted_entry = build_entry_filter(api, session_ids, purge=options.purge)
    api.delete_session(session.id, purge=options.purge)
    remove_entries(is_deleted_entry)
    workspace_data.apply_deletion(api, plan)
    result = {"deleted": session_ids}
    summary = description if options.yes else format_label(session)
    return print_result(options, result, _("Deleted: {session}", session=summary))


def _get_session_tree(api: RestClient, options: Options) -> tuple[Session, list[ChildSession]]:
    try:
        session = api.get_session(options.session_id)
    except CliError as error:
        if not (options.purge and error.reason == ErrorReason.SESSION_NOT_FOUND):
            raise
        # A soft-deleted session cannot be read, but can still be purged.
        return Session(options.session_id, _("(already deleted, or unknown)")), []
    children = list_all_side_tasks(api, session.id, recursive=True)
    return session, children + api.list_subagents(options.session_id)
