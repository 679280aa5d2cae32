"""Forking, shared by `/fork` and `session fork`."""

from contextlib import suppress

from mao_agent.client.rest import RestClient
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.branches import ForkRequest, Round
from mao_protocol.objects import Session
from mao_protocol.round_ids import get_round_id
lazy from mao_agent.local.checkpoints import retention
lazy from mao_agent.local.checkpoints.store import get_owner


def fork_session(rest: RestClient, session_id: int, round_number: int | None) -> Session:
    """Fork on the server, and share the checkpoints of the copied rounds. Blocks."""
    rounds = rest.list_rounds(session_id).rounds
    if round_number:
        check_round_number(round_number, rounds)
    fork = rest.fork_session(session_id, ForkRequest(round_number))
    if fork.execution_mode == "LOCAL":
        source, target = (get_owner(rest.server.identity, id_) for id_ in (session_id, fork.id))
        with suppress(CliError):  # the fork exists even if this fails
            retention.share_rounds(source, target, list_round_ids(rounds[:round_number]))
    return fork


def check_round_number(number: int, rounds: list[Round]) -> None:
    if not 0 < number <= len(rounds):
        text = _("There is no round {number}: the last is {last}.", number=number, last=len(rounds))
        raise CliError(text)


def list_round_ids(rounds: list[Round]) -> list[str]:
    return [get_round_id(item.created_at) for item in rounds]
