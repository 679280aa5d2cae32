"""Applies a rewind, redo or merge to the server and the workspace. Every function blocks.

The order is journal, idempotent request, files, so the next start can finish after a crash.
"""

import os
from datetime import datetime

import msgspec

from mao_agent.client.rest import RestClient
from mao_agent.errors import TRANSIENT_REASONS, CliError
from mao_agent.output.i18n import _
from mao_protocol.branches import MergeRequest, RedoRequest, RewindRequest
from mao_protocol.errors import ErrorReason
from mao_protocol.round_ids import get_round_id
lazy from mao_agent.local.checkpoints import restore
lazy from mao_agent.local.checkpoints.planning import Plan
lazy from mao_agent.local.checkpoints.store import get_owner

# After these errors, the server may have applied this attempt or an earlier one.
_INCONCLUSIVE_REASONS = (
    *(None, *TRANSIENT_REASONS, ErrorReason.INTERNAL, ErrorReason.SERVER_BUSY),
    *(ErrorReason.UNAUTHENTICATED, ErrorReason.ACCOUNT_DISABLED),
)


class PendingOperationError(CliError):
    """The server's outcome is unknown, so the operation stays in the journal."""


class _Request(msgspec.Struct, tag=True, kw_only=True):
    session_id: int  # the session whose history changes
    key: str = msgspec.field(default_factory=lambda: os.urandom(16).hex())


class Rewind(_Request):
    body: RewindRequest
    round_time: datetime  # of the first undone round


class Redo(_Request):
    body: RedoRequest
    round_time: datetime


class Merge(_Request):
    body: MergeRequest
    side_task_id: int


type BranchRequest = Rewind | Redo | Merge


def apply_request(rest: RestClient, request: BranchRequest, plan: Plan | None) -> list[str]:
    """Return warnings about files. With `plan` None, only the conversation changes."""
    if plan is None:
        _send_request(rest, request)
        return []
    owner = get_owner(rest.server.identity, request.session_id)
    operation = restore.begin_operation(plan, owner, msgspec.json.encode(request).decode())
    return _finish_operation(rest, operation, request, is_recovery=False)


def recover_operations(rest: RestClient) -> tuple[list[str], bool]:
    """Complete or abort the journaled operations. Return warnings, and whether any is left."""
    warnings, has_pending = [], False
    for operation in restore.claim_pending_operations(rest.server.identity):
        request = msgspec.json.decode(operation.request, type=BranchRequest)
        try:
            warnings += _finish_operation(rest, operation, request, is_recovery=True)
            text = _("Completed an interrupted change to session #{id}.", id=request.session_id)
        except PendingOperationError:
            has_pending = True
            continue
        except CliError as error:
            text = _(
                "An interrupted change to session #{id} was not completed: {cause}",
                id=request.session_id,
                cause=error,
            )
        warnings.append(text)
    return warnings, has_pending


def _finish_operation(
    rest: RestClient, operation: restore.Operation, request: BranchRequest, *, is_recovery: bool
) -> list[str]:
    try:
        try:
            is_applied = is_recovery and _is_applied(rest, request)
            round_id = None if is_applied else _send_request(rest, request)
        except CliError as error:
            if error.reason not in _INCONCLUSIVE_REASONS:
                operation.discard_plan()
            elif operation.plan.writes:
                hint = _("The change is completed as soon as the server answers.")
                raise PendingOperationError(f"{error}\n{hint}", error.reason) from None
            raise
        return operation.apply_plan(round_id)
    finally:
        operation.release_lock()


def _is_applied(rest: RestClient, request: BranchRequest) -> bool:
    """Check the history, because `request.key` expires. A merge is idempotent without its key."""
    if isinstance(request, Merge):
        return False
    rounds = rest.list_rounds(request.session_id).rounds
    return any(item.created_at == request.round_time for item in rounds) == isinstance(
        request, Redo
    )


def _send_request(rest: RestClient, request: BranchRequest) -> str | None:
    """Return the id of the round that a merge added."""
    match request:
        case Rewind():
            rest.rewind_session(request.session_id, request.body, request.key)
        case Redo():
            rest.redo_rewind(request.session_id, request.body, request.key)
        case Merge():
            result = rest.merge_side_task(request.side_task_id, request.body, request.key)
            return get_round_id(result.created_at)
    return None
