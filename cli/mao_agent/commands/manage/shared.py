"""Queries and output that the session commands share."""

from mao_agent.client.rest import RestClient
from mao_agent.commands.formats import print_json
from mao_agent.config.options import Options
from mao_agent.errors import ExitCode
from mao_agent.output.title import format_title
from mao_protocol.objects import ChildSession, SearchHit, Session


def list_all_side_tasks(api: RestClient, parent_id: int, *, recursive: bool) -> list[ChildSession]:
    """Return the side tasks of `parent_id`, oldest first, including archived ones."""
    children = api.list_side_tasks(parent_id, recursive=recursive, include_archived=True)
    return sorted(children, key=lambda child: child.id)


def format_label(session: Session | ChildSession | SearchHit) -> str:
    return f"#{session.id} {format_title(session.title)}"


def print_result(options: Options, data: object, text: str) -> int:
    """Print `text`, or `data` as one line if the output format is json or stream-json."""
    if options.output_format == "text":
        print(text)
    else:
        print_json(data)
    return ExitCode.OK
