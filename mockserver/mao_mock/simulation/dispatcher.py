"""Dispatch of the commands that clients send over the WebSocket."""

from typing import Any

import msgspec
from msgspec.structs import replace

from mao_mock.backend import GateRegistry, SocketConnection
from mao_mock.simulation.account import SessionRecord
from mao_mock.simulation.hub import Hub, SocketClient
from mao_mock.simulation.run import ScriptedRun
from mao_protocol import commands, events, limits
from mao_protocol.address import AUTH_FAILED_CLOSE_CODE
from mao_protocol.commands import Cursor
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import PLACEHOLDER_TITLE, Message
from mao_protocol.phases import Phase
from mao_protocol.wire import encode_json


class CommandDispatcher:
    def __init__(self, hub: Hub, gates: GateRegistry) -> None:
        self._hub, self._account, self._gates = hub, hub.account, gates
        self._runs: dict[int, list[ScriptedRun]] = {}
        self._side_requests: dict[str, events.SideSessionCreated] = {}
        for record, message in self._account.initial_prompts:
            self._start_run(None, record, commands.Prompt(message))

    async def handle_connection(self, connection: SocketConnection) -> None:
        client = SocketClient(connection)
        if "token" in connection.handshake.entry.query:
            self._log_in(client, commands.Auth(connection.handshake.entry.query["token"]))
        async for text in connection.receive_frames():
            try:
                command = commands.decode_command(text)
                if client not in self._hub.clients:
                    self._log_in(client, command)
                elif command:
                    self._dispatch_command(client, command)
            except commands.InvalidCommandError as error:
                _send_error(client, error.fields, ErrorReason.INVALID_PARAMETER, str(error))
            except msgspec.DecodeError as error:
                _send_error(client, {}, ErrorReason.MALFORMED_REQUEST, str(error))
            except ApiError as error:
                _send_error(client, msgspec.to_builtins(command), error.reason, error.message)
        if client in self._hub.clients:
            self._hub.clients.remove(client)
            for *_, run in self._runs.values():
                run.transfer_request()

    def abort_runs(self) -> None:
        """Stop every run without sending a frame."""
        for *_, run in self._runs.values():
            if run.task:
                run.task.cancel()

    def _log_in(self, client: SocketClient, command: commands.Command | None) -> None:
        if not (isinstance(command, commands.Auth) and self._account.is_valid_token(command.token)):
            client.connection.close(AUTH_FAILED_CLOSE_CODE)
            return
        client.process_id = command.process_id
        client.device_id = command.device.id if command.device else None
        self._hub.clients.append(client)
        has_cursors = self._hub.has_cursors
        client.send_event(None, events.Connected(self._account.user.id, has_cursors, has_cursors))
        for *_, run in self._runs.values():
            if command.process_id and run.sender and run.sender.process_id == command.process_id:
                run.sender = client
                if isinstance(run.pending_request, events.ToolExecute) and self._hub.has_cursors:
                    client.send_event(run.record.id, run.pending_request)

    def _dispatch_command(self, client: SocketClient, command: commands.Command) -> None:
        match command:
            case commands.Ping():
                client.send_event(None, events.Pong())
            case commands.Subscribe():
                self._subscribe_client(client, command)
                if run := self._get_active_run(command.session_id):
                    run.transfer_request()
            case commands.SubscribeInbox() if self._hub.has_cursors:
                client.inbox_frame = ""
                self._hub.schedule_inbox()
            case commands.Unsubscribe():
                client.subscribed_ids.discard(command.session_id)
                client.sending_ids.discard(command.session_id)
            case commands.SendMessage():
                record = self._account.get_record(command.session_id)
                _require_content(command.data)
                if self._check_admission(client, record.id, command.data.event_id):
                    self._start_run(client, record, command.data)
            case commands.CreateSideSession():
                self._create_side_task(client, command)
            case commands.RetryExecution():
                self._retry_run(client, command)
            case commands.Cancel():
                self._cancel_run(command.session_id, command.execution_id)
            case commands.CancelSideTask():
                self._cancel_run(command.side_session_id, None)
            case commands.ToolDeferred():
                self._defer_request(client, command)
            case commands.ToolApproval(claim=True):
                self._claim_request(client, command)
            case commands.ToolApproval():
                self._resolve_request(command.session_id, command.request_id, None)
            case commands.ToolResult(result=result):
                text = result if isinstance(result, str) else "{}"
                self._resolve_request(command.session_id, command.request_id, text)
            case commands.ToolError():
                text = encode_json({"error": command.error}).decode()
                self._resolve_request(command.session_id, command.request_id, text)
            case commands.AskUserQuestionsResult():
                text = encode_json({"answers": command.data.answers}).decode()
                self._resolve_request(command.session_id, command.data.request_id, text)

    def _get_active_run(self, session_id: int) -> ScriptedRun | None:
        runs = self._runs.get(self._account.get_record(session_id).id)
        return runs[-1] if runs and runs[-1].is_active else None

    def _cancel_run(self, session_id: int, execution_id: str | None) -> None:
        if (run := self._get_active_run(session_id)) and execution_id in (None, run.id):
            run.cancel_turn()

    def _find_requesting_run(
        self, client: SocketClient, command: commands.ToolDeferred | commands.ToolApproval
    ) -> ScriptedRun | None:
        """Return the run that waits for `client` to answer `command.request_id`."""
        run = self._get_active_run(command.session_id)
        request = run.pending_request if run and run.sender is client else None
        return run if request and request.request_id == command.request_id else None

    def _defer_request(self, client: SocketClient, command: commands.ToolDeferred) -> None:
        if run := self._find_requesting_run(client, command):
            run.is_deferred = True
            if run.phase is Phase.RUNNING:  # the client's own policy requires the approval
                run.set_phase(Phase.WAITING_APPROVAL)
        else:
            client.send_event(command.session_id, events.ToolClaimResult(command.request_id, False))

    def _claim_request(self, client: SocketClient, command: commands.ToolApproval) -> None:
        if run := self._find_requesting_run(client, command):
            run.resolve_request(command.request_id, None)
        result = events.ToolClaimResult(command.request_id, run is not None)
        client.send_event(command.session_id, result)

    def _resolve_request(self, session_id: int, request_id: str, result: str | None) -> None:
        if run := self._get_active_run(session_id):
            run.resolve_request(request_id, result)

    def _subscribe_client(self, client: SocketClient, command: commands.Subscribe) -> None:
        record, after = self._account.get_record(command.session_id), command.after
        client.subscribed_ids.add(record.id)
        run = self._get_active_run(record.id)
        execution_id = run.id if run else None
        snapshot = events.SessionSnapshot(record.to_wire().phase, execution_id=execution_id)
        if not self._hub.has_cursors:
            client.send_event(record.id, snapshot)
            return
        snapshot.todos = record.todos
        snapshot.context_tokens = record.session.context_tokens
        snapshot.last_message_id = record.last_message_id
        if after and self._replay_frames(client, record.id, after):
            client.send_event(record.id, replace(snapshot, resumed=True))
            return
        client.send_event(record.id, snapshot, run.stored_seq if run else None)
        if run:
            client.send_event(record.id, events.LlmStreamReset(execution_id=run.id))
            for frame in run.frames[run.stored_seq :]:
                client.connection.send_text(frame.encode())

    def _replay_frames(self, client: SocketClient, session_id: int, after: Cursor) -> bool:
        runs = self._runs.get(session_id, [])
        run = next((run for run in runs if run.id == after.execution_id), None)
        if run and after.seq <= len(run.frames):
            frames = [*later_run.frames for later_run in runs[runs.index(run) :]]
            for frame in frames[after.seq :]:
                client.connection.send_text(frame.encode())
            return True
        phase = run.phase if run else None
        client.send_event(session_id, events.HistoryReload(phase, execution_id=after.execution_id))
        if run and not run.is_active:
            client.send_event(session_id, events.SessionStatus(run.phase, execution_id=run.id))
        return False

    def _check_admission(self, client: SocketClient, session_id: int, event_id: str | None) -> bool:
        """Return whether a new run may start. If not, send `client` the reason."""
        if run := next((r for r in self._runs.get(session_id, []) if r.id == event_id), None):
            event = events.UserMessageSaved(run.user_message.id, run.id, execution_id=run.id)
            client.send_event(session_id, event)
            if not run.is_active:
                client.send_event(session_id, events.SessionStatus(run.phase, execution_id=run.id))
        elif run := self._get_active_run(session_id):
            error = events.SessionAlreadyRunning("The session is running.", execution_id=run.id)
            client.send_event(session_id, error)
        return run is None

    def _start_run(
        self, sender: SocketClient | None, record: SessionRecord, prompt: commands.Prompt
    ) -> None:
        self._account.set_catalog_ids(record.session, None, prompt.model_id)
        message = Message("USER", prompt.content, images=prompt.images)
        self._account.store_messages(record, [message])
        run = ScriptedRun(self._hub, record, prompt.event_id, sender)
        self._runs.setdefault(record.id, []).append(run)
        content = prompt.content if self._hub.has_cursors else None
        run.emit_event(events.UserMessageSaved(run.user_message.id, prompt.event_id, content))
        run.start_turn(self._gates)
        if record.session.title == PLACEHOLDER_TITLE:
            record.session.title = _derive_title(prompt)
            self._hub.broadcast_event(record.id, events.SessionTitleUpdated(record.session.title))

    def _retry_run(self, client: SocketClient, command: commands.RetryExecution) -> None:
        record = self._account.get_record(command.session_id)
        event_id = command.data.event_id if command.data else None
        has_prompt = any(message.role == "USER" for message in record.messages)
        if not self._check_admission(client, record.id, event_id):
            return
        if not has_prompt or record.session.phase not in (Phase.FAILED, Phase.CANCELLED):
            raise ApiError(ErrorReason.NOTHING_TO_RETRY, "The last run did not fail.")
        run = ScriptedRun(self._hub, record, event_id, client)
        self._runs.setdefault(record.id, []).append(run)
        run.set_phase(Phase.RESUMING)
        run.start_turn(self._gates)

    def _create_side_task(self, client: SocketClient, command: commands.CreateSideSession) -> None:
        parent, prompt = self._account.get_record(command.session_id), command.data
        _require_content(prompt)
        if created := self._side_requests.get(prompt.client_request_id or ""):
            client.send_event(parent.id, created)
            return
        fork_id = prompt.fork_from_message_id
        if fork_id and all(message.id != fork_id for message in parent.messages):
            reason = ErrorReason.INVALID_PARAMETER
            raise ApiError(reason, "forkFromMessageId is not in this session.")
        title = _derive_title(prompt)
        side_task = self._account.add_session(parent.copy_settings(title), parent)
        if prompt.context_mode == "fork":
            inherited = [m for m in parent.messages if not fork_id or m.id <= fork_id]
            self._account.store_messages(side_task, [replace(m, inherited=True) for m in inherited])
        created = events.SideSessionCreated(side_task.id, title, prompt.client_request_id)
        if prompt.client_request_id:
            self._side_requests[prompt.client_request_id] = created
        self._hub.broadcast_event(parent.id, created)
        self._start_run(client, side_task, prompt)


def _derive_title(prompt: commands.Prompt) -> str:
    return prompt.content.strip().partition("\n")[0][: limits.TITLE_CHARS] or PLACEHOLDER_TITLE


def _require_content(prompt: commands.Prompt) -> None:
    if not prompt.content.strip() and not prompt.images:
        raise ApiError(ErrorReason.MISSING_PARAMETER, "The message is empty.")


def _send_error(client: SocketClient, frame: Any, reason: ErrorReason, message: str) -> None:
    """Reject `frame`, which is a raw JSON object because it may have failed validation."""
    session_id = frame["sessionId"] if isinstance(frame.get("sessionId"), int) else None
    data = frame["data"] if isinstance(frame.get("data"), dict) else {}
    error = events.Error(message, reason=reason, execution_id=data.get("eventId"))
    if frame.get("type") == "create_side_session":
        error.code, error.client_request_id = "side_session_rejected", data.get("clientRequestId")
    client.send_event(session_id, error)
    if frame.get("type") in ("send_message", "retry_execution"):
        failed = events.SessionStatus(Phase.FAILED, execution_id=error.execution_id)
        client.send_event(session_id, failed)
