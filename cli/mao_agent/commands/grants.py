"""`grants`: lists and removes the commands that the user has allowed permanently."""

import msgspec

from mao_agent.commands.manage.shared import print_result
from mao_agent.config.options import Options
from mao_agent.errors import CliError
from mao_agent.local.grants import Grant, list_grants, remove_grant
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls


def print_grants(options: Options) -> int:
    grants = list_grants()
    text = "\n".join(map(_format_grant, grants))
    empty_text = _("No command is allowed permanently. Answer w at an approval to allow one.")
    return print_result(options, list(map(_build_record, grants)), text or empty_text)


def remove_grants(options: Options) -> int:
    grants = {grant.id: grant for grant in list_grants()}
    if unknown_id := next((text for text in options.positionals if text not in grants), None):
        raise CliError(_("There is no grant {id}. See mao-agent grants.", id=repr(unknown_id)))
    removed = [grant for grant in grants.values() if grant.id in options.positionals]
    for grant in removed:
        remove_grant(grant)
    text = "\n".join(_("Removed {grant}", grant=_format_grant(grant)) for grant in removed)
    return print_result(options, list(map(_build_record, removed)), text)


def _format_grant(grant: Grant) -> str:
    line = f"{grant.id}  {grant.directory}  $ {grant.command}"
    return escape_controls(line).replace("\n", "\\n")


def _build_record(grant: Grant) -> dict[str, str]:
    return {"id": grant.id, **msgspec.structs.asdict(grant)}
