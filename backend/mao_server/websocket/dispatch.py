import asyncio
import logging
import uuid
from functools import partial

import msgspec

from mao_protocol import commands, events
from mao_protocol.errors import ApiError, ErrorReason, build_internal_error
from mao_protocol.wire import encode_json
from mao_server.background import spawn_task
from mao_server.db.engine import DatabaseUnavailableError
from mao_server.node import Node
from mao_server.runs import admission
from mao_server.stream.connection import ClientConnection, CloseStatus
from mao_server.websocket.errors import reject_command
from mao_server.websocket.subscription import subscribe_client

_logger = logging.getLogger(__name__)
_RETRY_SECONDS = 0.25
_MAX_RETRIES = 240
# These have no acknowledgment, so the client cannot retry them and the server must.
_UNACKNOWLEDGED_COMMANDS = (
    commands.Cancel,
    commands.CancelSideTask,
    commands.ToolDeferred,
    commands.ToolApproval,
    commands.ToolResult,
    commands.ToolError,
    commands.AskUserQuestionsResult,
)


async def dispatch_command(
    node: Node, client: ClientConnection, command: commands.Command, retry_count: int = 0
) -> None:
    try:
        await _execute_command(node, client, command)
    except DatabaseUnavailableError as error:
        if not isinstance(command, _UNACKNOWLEDGED_COMMANDS):
            reject_command(client, msgspec.to_builtins(command), error)
        elif retry_count < _MAX_RETRIES:
            retry = partial(dispatch_command, node, client, command, retry_count + 1)
            asyncio.get_running_loop().call_later(_RETRY_SECONDS, lambda: spawn_task(retry()))
        else:
            client.close(CloseStatus.RESYNC)  # pending requests are resent after the reconnect
    except ApiError as error:
        reject_command(client, msgspec.to_builtins(command), error)
    except Exception:
        _logger.exception("Command %s failed", type(command).__name__)
        reject_command(client, msgspec.to_builtins(command), build_internal_error())


async def _execute_command(node: Node, client: ClientConnection, command: commands.Command) -> None:
    match command:
        case commands.Subscribe():
            await subscribe_client(node.hub, client, command.session_id, command.after)
            if client.can_run_tools:
                node.broker.dispatcher.schedule_run()
        case commands.SubscribeInbox():
            node.notifier.inbox.add_subscriber(client)
        case commands.Unsubscribe():
            node.hub.remove_follower(client, command.session_id)
        case commands.SendMessage() | commands.RetryExecution() | commands.CreateSideSession():
            await _start_run(node, client, command)
        case commands.Cancel():
            await node.runner.cancel_run(client.user_id, command.session_id, command.execution_id)
        case commands.CancelSideTask():
            await node.runner.cancel_run(client.user_id, command.side_session_id, None)
        case commands.ToolDeferred():
            await node.broker.defer_request(client, command.session_id, command.request_id)
        case commands.ToolApproval(claim=True):
            await node.broker.claim_request(client, command.session_id, command.request_id)
        case commands.ToolApproval():
            await node.broker.submit_answer(client, command.session_id, command.request_id, None)
        case commands.ToolResult():
            result = command.result if isinstance(command.result, str) else "{}"
            await node.broker.submit_answer(client, command.session_id, command.request_id, result)
        case commands.ToolError():
            result = encode_json({"error": command.error}).decode()
            await node.broker.submit_answer(client, command.session_id, command.request_id, result)
        case commands.AskUserQuestionsResult(data=data):
            answers = encode_json(data.answers).decode()
            await node.broker.submit_answer(
                client, command.session_id, data.request_id, answers, is_question=True
            )


async def _start_run(node: Node, client: ClientConnection, command: admission.RunCommand) -> None:
    if command.data is None:
        command.data = commands.RetryOptions()
    command.data.event_id = (command.data.event_id or "").strip() or str(uuid.uuid4())
    if node.is_draining:
        raise ApiError(ErrorReason.SHUTTING_DOWN, "The server is shutting down. Try again shortly.")
    result = await admission.admit_run(client, command)
    if isinstance(result, admission.BusySession):
        # Mao's older client drops a frame that carries another run's id.
        rejection = events.SessionAlreadyRunning(
            "The session is still running. Wait for it, or cancel it.",
            execution_id=None if client.has_url_token else result.execution_id,
        )
        client.send_event(command.session_id, rejection)
        return
    if isinstance(command, commands.CreateSideSession):
        side_task, request_id = result.session, command.data.client_request_id
        event = events.SideSessionCreated(side_task["id"], side_task["title"], request_id)
        if isinstance(result, admission.DuplicateRun):
            client.send_event(command.session_id, event)
        else:
            node.notifier.notify_user(client.user_id, command.session_id, event)
    if isinstance(result, admission.DuplicateRun):
        await _acknowledge_duplicate(node, client, result)
    else:
        node.runner.launch_run(result, client)


async def _acknowledge_duplicate(
    node: Node, client: ClientConnection, duplicate: admission.DuplicateRun
) -> None:
    session_id, run = duplicate.session["id"], duplicate.run
    execution_id = run["execution_id"]
    if run["message"]:
        event = events.UserMessageSaved(run["message"], execution_id, execution_id=execution_id)
        client.send_event(session_id, event)
    if run["outcome"]:
        status = events.SessionStatus(run["outcome"], execution_id=execution_id)
        client.send_event(session_id, status)
    elif session_id not in client.session_ids:
        await subscribe_client(node.hub, client, session_id, commands.Cursor(execution_id, 0))
