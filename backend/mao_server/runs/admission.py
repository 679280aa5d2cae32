"""Stores a message, claims its run and enters RUNNING in one transaction."""

import uuid
from dataclasses import dataclass, replace
from datetime import tzinfo

from mao_protocol import commands, events, limits, objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.phases import BUSY_PHASES, Phase
from mao_server.catalog.queries import authorize_endpoint, resolve_model
from mao_server.db.engine import DB, Row
from mao_server.db.statement import Statement, bind_parameter
from mao_server.providers.base import ModelEndpoint
from mao_server.runs.tables import Run
from mao_server.sessions import history
from mao_server.sessions.creation import derive_title, insert_child
from mao_server.sessions.idempotency import deduplicate_request
from mao_server.sessions.locking import lock_session
from mao_server.sessions.side_tasks import insert_side_task
from mao_server.stream.connection import ClientConnection
from mao_server.stream.event_log import Batch, RunStream

type RunCommand = commands.SendMessage | commands.RetryExecution | commands.CreateSideSession


@dataclass(frozen=True)
class AcceptedRun:
    session: Row
    run_id: int
    stream: RunStream
    initial_batch: Batch  # the run's first frames, already in the log
    endpoint: ModelEndpoint
    agents_md: str | None
    is_title_changed: bool
    time_zone: tzinfo | None  # the sender's; None selects the server's
    role_prompt: str = ""  # appended to the system prompt
    is_read_only: bool = False


@dataclass(frozen=True)
class DuplicateRun:
    session: Row
    run: Row


@dataclass(frozen=True)
class BusySession:
    execution_id: str | None


_IN_SESSION = Run.session == bind_parameter("session")
_FIND_RUN = Statement(
    Run.select().where(_IN_SESSION, Run.execution_id == bind_parameter("execution"))
)
_FIND_FIRST_RUN = Statement(Run.select().where(_IN_SESSION).order_by(Run.id).limit(1))
_FIND_ACTIVE_RUN = Statement(Run.select().where(_IN_SESSION, Run.ended_at.is_null()))
_CLAIM_RUN = Statement(f"""
    WITH run AS (
        INSERT INTO run (session, owner, execution_id, message, base, checkpoint, position)
        SELECT $session, $owner, $execution, $message, $first::bigint - 1, $last, $last
        WHERE (SELECT count(*) FROM run WHERE owner = $owner AND ended_at IS NULL)
            < {limits.RUNS_PER_USER}
        RETURNING id
    ), logged AS (
        INSERT INTO log_batch (session, first, last, frames)
        VALUES ($session, $first, $last, $frames)
    )
    UPDATE session SET phase = $phase, last_error = NULL, title = $title, model = $model,
        status = 'ACTIVE',
        started_at = clock_timestamp(), updated_at = clock_timestamp(),
        target_device_id = coalesce(target_device_id, $device_id),
        target_device_name = coalesce(target_device_name, $device_name)
    FROM run WHERE session.id = $session
    RETURNING session.*, run.id AS run_id
""")


async def admit_run(
    client: ClientConnection, command: RunCommand
) -> AcceptedRun | DuplicateRun | BusySession:
    assert command.data
    async with DB.transaction():
        if isinstance(command, commands.CreateSideSession):
            return await _admit_side_task(client, command.session_id, command.data)
        session = await lock_session(client.user_id, command.session_id)
        if run := await _FIND_RUN.fetch_row(session=session["id"], execution=command.data.event_id):
            return DuplicateRun(session, run)
        if session["phase"] in BUSY_PHASES:
            active_run = await _FIND_ACTIVE_RUN.fetch_row(session=session["id"])
            return BusySession(active_run["execution_id"] if active_run else None)
        if session["kind"] == "SUBAGENT":
            raise ApiError(
                ErrorReason.SUBAGENT_SESSION,
                f"Session #{session['id']} is a subagent of #{session['parent']}. Send it there.",
            )
        return await _claim_run(session, command.data, client)


async def _admit_side_task(
    client: ClientConnection, parent_id: int, prompt: commands.SidePrompt
) -> AcceptedRun | DuplicateRun:
    accepted = None

    async def create_child() -> int:
        nonlocal accepted
        side_task = await insert_side_task(await lock_session(client.user_id, parent_id), prompt)
        accepted = await _claim_run(side_task, prompt, client)
        return int(side_task["id"])

    key, fingerprint = prompt.client_request_id, ("side", parent_id, prompt.content)
    side_task_id = await deduplicate_request(client.user_id, key, fingerprint, create_child)
    if accepted:
        return accepted
    side_task = await lock_session(client.user_id, side_task_id)
    [run] = await _FIND_FIRST_RUN.fetch_rows(session=side_task_id)
    return DuplicateRun(side_task, run)


async def admit_subagent(
    parent: Row, parent_run: AcceptedRun, agent_type: str, task: str
) -> AcceptedRun:
    """The current transaction must hold the row lock on `parent`."""
    child = await insert_child(parent, "SUBAGENT", title=derive_title(task))
    prompt = commands.Prompt(task, agents_md_content=parent_run.agents_md)
    accepted = await _claim_run(child, prompt, parent_run)
    is_read_only = agent_type != "coder"
    restriction = " You can read, but not change, files." if is_read_only else ""
    role_prompt = f"\nYou work as a {agent_type} for another agent.{restriction}"
    return replace(accepted, role_prompt=role_prompt, is_read_only=is_read_only)


def _resolve_device(session: Row, client: ClientConnection) -> commands.Device | None:
    """Return the device to which the first message binds a LOCAL session."""
    if session["execution_mode"] != "LOCAL":
        return None
    hint = f"`mao-agent resume {session['id']}`"
    if not client.can_run_tools:
        raise ApiError(ErrorReason.NO_EXECUTOR, f"This session runs tools locally. Use {hint}.")
    if client.device and session["target_device_id"] not in (None, client.device.id):
        raise ApiError(
            ErrorReason.OTHER_DEVICE,
            f"This session runs on {session['target_device_name'] or 'another device'}. "
            f"Take it over with {hint}.",
        )
    return client.device


async def _claim_run(
    session: Row,
    prompt: commands.Prompt | commands.RetryOptions,
    sender: ClientConnection | AcceptedRun,
) -> AcceptedRun:
    """`sender` is the parent's run if `session` is a subagent, which uses that run's endpoint."""
    execution_id = prompt.event_id or str(uuid.uuid4())
    requested_model_id = prompt.model_id if isinstance(prompt, commands.Prompt) else None
    model_id = session["model"]
    if isinstance(sender, AcceptedRun):
        device, endpoint = None, sender.endpoint
    else:
        device = _resolve_device(session, sender)
        model = await resolve_model(requested_model_id or model_id)
        root_id = next(iter(session["ancestors"]), session["id"])
        endpoint = authorize_endpoint(model, sender.process_id, root_id)
        model_id = model.id if requested_model_id or model.is_personal else model_id
    title, message_id = session["title"], None
    if isinstance(prompt, commands.Prompt):
        message_id = await _store_prompt(session, prompt, endpoint)
        title = derive_title(prompt.content) if title == objects.PLACEHOLDER_TITLE else title
        phase = Phase.RUNNING
        initial_events = [events.UserMessageSaved(message_id, execution_id, prompt.content)]
    else:
        tail = await history.read_messages_after(session, session["message_count"] - 1)
        if not tail or (tail[0].role == "ASSISTANT" and not tail[0].is_interrupted):
            raise ApiError(ErrorReason.NOTHING_TO_RETRY, "There is no unfinished answer to retry.")
        phase, initial_events = Phase.RESUMING, []
    stream = RunStream(session["id"], execution_id, session["log_position"])
    batch = stream.encode_batch(
        [*initial_events, events.SessionStatus(phase)], stream.base_position
    )
    claimed_row = await _CLAIM_RUN.fetch_row(
        session=session["id"],
        owner=session["owner"],
        execution=execution_id,
        message=message_id,
        first=batch.first_position,
        last=batch.last_position,
        frames="\n".join(batch.frames),
        phase=phase,
        title=title,
        model=model_id,
        device_id=device and device.id,
        device_name=device and device.name,
    )
    if claimed_row is None:
        message = f"You have {limits.RUNS_PER_USER} active runs, the maximum. Wait for one to end."
        raise ApiError(ErrorReason.TOO_MANY_RUNS, message)
    return AcceptedRun(
        claimed_row,
        claimed_row["run_id"],
        stream,
        batch,
        endpoint,
        prompt.agents_md_content,
        is_title_changed=title != session["title"],
        time_zone=sender.time_zone,
    )


async def _store_prompt(session: Row, prompt: commands.Prompt, endpoint: ModelEndpoint) -> int:
    if not (prompt.content.strip() or prompt.images):
        raise ApiError(ErrorReason.MISSING_PARAMETER, "content: must not be blank")
    if prompt.images and not endpoint.supports_vision:
        raise ApiError(ErrorReason.NO_VISION, f"The model {endpoint.model} takes no images.")
    message = objects.Message("USER", prompt.content, images=prompt.images)
    [message_id] = await history.append_messages(session, [message])
    return message_id
