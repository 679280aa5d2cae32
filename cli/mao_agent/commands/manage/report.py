"""The read-only commands: `session show` and `search`."""

import sys

from mao_agent.client.rest import RestClient
from mao_agent.client.search import SessionSearch
from mao_agent.commands.manage.shared import format_label, list_all_side_tasks, print_result
from mao_agent.config.options import Options
from mao_agent.errors import ExitCode
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.times import format_age, format_local_time
from mao_agent.output.usage import format_cost, format_tokens
from mao_agent.output.width import fit_text, get_text_width
from mao_protocol.limits import SEARCH_HITS
from mao_protocol.objects import ChildSession, SearchHit, Session
lazy from mao_agent.commands.manage.transcript import print_transcript

_TODO_MARKS = {"pending": "[ ]", "in_progress": "[>]", "completed": "[x]"}


def show_session(options: Options) -> int:
    api = RestClient(options)
    session = api.get_session(options.session_id)
    if options.transcript:
        return print_transcript(api, session, options)
    todos = api.list_todos(session.id)
    children = list_all_side_tasks(api, session.id, recursive=True)
    subagents = api.list_subagents(session.id)[::-1]
    fields = {name: value for name, value in _get_fields(session).items() if value}
    name_width = max(map(get_text_width, fields)) + 2
    lines = [format_label(session)]
    for name, value in fields.items():
        lines.append(f"  {fit_text(name, name_width)}{sanitize_line(str(value))}")
    if todos:
        lines.append(_("Todos"))
        lines += (f"  {_TODO_MARKS[todo.status]} {sanitize_line(todo.content)}" for todo in todos)
    for heading, items in (_("Side tasks"), children), (_("Subagents"), subagents):
        if items:
            lines.append(heading)
            lines += (f"  {format_label(child)}  ({_format_state(child)})" for child in items)
    data = {"session": session, "todos": todos, "sideTasks": children, "subagents": subagents}
    return print_result(options, data, "\n".join(lines))


def _get_fields(session: Session) -> dict[str, object]:
    parent_label = _("Subagent of") if session.session_type == "SUBAGENT" else _("Side task of")
    created_at = session.created_at
    return {
        parent_label: session.parent_session_id and f"#{session.parent_session_id}",
        _("Phase"): _format_state(session),
        _("Error"): session.last_error,
        _("Agent"): session.agent_name,
        _("Model"): session.model_name,
        _("Mode"): session.execution_mode,
        _("Workspace"): session.workspace,
        _("Imported from"): ":" in (session.source or "") and session.source,
        _("Device"): session.target_device_name,
        _("Permissions"): session.execution_mode == "LOCAL" and session.permission_level,
        _("Context tokens"): session.context_tokens,
        _("Tokens"): session.usage and format_tokens(session.usage),
        _("Cost"): session.usage and format_cost(session.usage),
        _("Created"): created_at and format_local_time(created_at),
        _("Updated"): format_age(session.updated_at),
        _("Summary"): session.summary,
    }


def _format_state(session: Session | ChildSession) -> str:
    return session.phase + (", " + _("archived") if session.status == "ARCHIVED" else "")


def search_messages(options: Options) -> int:
    # The shell has removed the quotes of a phrase.
    words = [word.strip() for word in options.positionals]
    query = " ".join(f'"{w}"' if " " in w and not set(w) & set('"“”') else w for w in words)
    search = SessionSearch(RestClient(options), query, "ARCHIVED" if options.archived else None)
    limit = options.limit or SEARCH_HITS
    search.fetch_page()
    while search.cursor and len(search.hits) < limit:
        search.fetch_page()
    if (hits := search.hits[:limit]) or options.output_format != "text":
        print_result(options, hits, "\n".join(map(_format_hit, hits)))
    else:
        text = sanitize_line(" ".join(words))
        print(_("No session mentions “{text}”.", text=text), file=sys.stderr)
        if any(" " in term for term in search.terms):
            print(_("Without quotes, the words match in any order."), file=sys.stderr)
    if search.cursor or len(search.hits) > limit:
        print(_("These are the newest {count}; -n N lists more.", count=limit), file=sys.stderr)
    elif search.is_capped:
        note = _("This server searches only the {count} newest matches.", count=SEARCH_HITS)
        print(note, file=sys.stderr)
    return ExitCode.OK


def _format_hit(hit: SearchHit) -> str:
    notes = [format_age(hit.updated_at), _("undone") if hit.rewind_id else ""]
    if hit.parent_session_id:
        notes.append(_("side task of #{id}", id=hit.parent_session_id))
    details = "; ".join(filter(None, notes))
    return f"{format_label(hit)}  ({details})\n    {sanitize_line(hit.snippet)}"
