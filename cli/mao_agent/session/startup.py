"""Connects to the server and prepares the first session, new or resumed."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, cast

from mao_agent.client import listing
from mao_agent.client.threads import run_in_thread
from mao_agent.client.websocket import get_local_device
from mao_agent.config.options import Options
from mao_agent.config.paths import is_within
from mao_agent.config.worktrees import get_origin, is_workspace_within
from mao_agent.errors import CliError, ExitCode
from mao_agent.local import trust
from mao_agent.local.workspace import WorkspaceError, describe_workspace, resolve_workspace
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls
from mao_agent.session import last_session
from mao_agent.session.attachment import get_device_name, is_on_other_device
from mao_agent.session.last_session import is_in_project
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.subscription import RECAP_ROUNDS
from mao_agent.session.switching import SessionSwitcher, check_if_running
from mao_agent.session.transport import Transport
from mao_agent.session.updates import Notice, StatusChanged
from mao_protocol import limits
from mao_protocol.bodies import SessionPatch
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import PermissionLevel, Session
from mao_protocol.phases import BUSY_PHASES
from mao_protocol.wire import sanitize_text

type ConnectionState = Literal["connecting", "online", "reconnecting", "offline"]


@dataclass
class Connector:
    _registry: SessionRegistry
    _switcher: SessionSwitcher
    _transport: Transport
    _options: Options
    _is_started: bool = False
    _is_outage_reported: bool = False
    _fatal_error: CliError | None = None

    @property
    def error(self) -> CliError | None:
        return self._transport.socket.last_error or self._registry.foreground.channel.sync_error

    @property
    def state(self) -> ConnectionState:
        if self._transport.socket.is_online and self._is_started:
            return "reconnecting" if self.error else "online"
        if self.error or self._is_outage_reported:
            return "offline"
        return "reconnecting" if self._is_started else "connecting"

    async def ensure_connected(self) -> None:
        """Connect, and complete the start-up if necessary. The caller holds an operation slot."""
        if self._fatal_error:
            raise self._fatal_error
        socket = self._transport.socket
        try:
            await (socket.wait_until_online() if self._is_started else self._run_startup())
        except CliError as error:
            self._fatal_error = error if error.is_fatal else None
            self._is_outage_reported = True
            raise
        self._is_outage_reported = False

    def handle_socket_change(self) -> None:
        """Report each outage once, regardless of the number of connection attempts."""
        error, foreground = self._transport.socket.last_error, self._registry.foreground
        if error and self._is_started and not self._is_outage_reported:
            foreground.show_update(Notice(str(error), "warn"))
        self._is_outage_reported = error is not None
        foreground.show_update(StatusChanged())

    async def _run_startup(self) -> None:
        options, catalog = self._options, self._transport.catalog
        await catalog.load_entries()
        model = catalog.find_model(options.model) if options.model else None
        if options.local and (options.workspace or not isinstance(options.resume, int)):
            self._registry.foreground.workspace = resolve_workspace(options.workspace or ".")
        await (self._prepare_new_session() if options.resume is None else self._resume_session())
        foreground, self._is_started = self._registry.foreground, True
        if model:
            foreground.channel.model_id = model.id
        if not catalog.models and not options.print_mode:
            foreground.show_update(Notice(str(catalog.create_no_model_error()), "warn"))
        foreground.show_update(StatusChanged())

    async def _prepare_new_session(self) -> None:
        unstored = self._registry.foreground
        if agent := self._transport.catalog.find_agent(self._options.agent):
            unstored.session.agent_id, unstored.session.agent_name = agent.id, agent.name
        if unstored.workspace:
            unstored.session.workspace = str(unstored.workspace)
            await self._enable_tools(unstored.workspace)
        await self._transport.socket.wait_until_online()

    async def _resume_session(self) -> None:
        """Unlike a switch, this adopts the session's mode and workspace."""
        options, origin = self._options, self._registry.foreground
        session = await self._find_resume_target()
        check_if_running(session, options.if_running)
        if isinstance(options.resume, int):
            session = await self._move_session(session)
        origin.mode, root, origin.workspace = session.execution_mode, origin.workspace, None
        if origin.mode == "LOCAL":
            session = await self._take_over_session(session)
            if is_on_other_device(session):
                origin.workspace = Path(session.workspace or "/")
            else:
                workspace = get_origin(_resolve_session_workspace(session))
                await self._enable_tools(root if root and is_within(workspace, root) else workspace)
        await self._transport.socket.wait_until_online()
        round_count = limits.ROUNDS_PER_PAGE if options.replay_full else RECAP_ROUNDS
        round_count = 1 if options.print_mode else round_count
        await self._switcher.open_session(session, round_count, is_switch=False)
        if options.if_running == "cancel":
            self._registry.foreground.channel.cancel_run()

    async def _find_resume_target(self) -> Session:
        requested, fetch_session = self._options.resume, self._switcher.fetch_session
        if isinstance(requested, int):
            return await fetch_session(requested)
        origin = self._registry.foreground
        mode, workspace = origin.mode if self._options.local else None, origin.workspace
        if requested == "last":
            return await self._find_last_session(mode, workspace)
        if not (newest := await self._list_sessions(1, mode, workspace)):
            raise CliError(_("There is no session to resume. Start one with mao-agent."))
        return await fetch_session(newest[0].id)

    async def _find_last_session(self, mode: str | None, workspace: Path | None) -> Session:
        """Return the session last used in this project, or else the project's newest."""
        rest, fetch_session = self._transport.rest, self._switcher.fetch_session
        project = last_session.get_current_project(self._options)
        last_ids = await run_in_thread(lambda: last_session.read_last_session_ids(rest.server))
        if last_id := last_ids.get(sanitize_text(str(project))):
            try:
                session = await fetch_session(last_id)
                is_own = session.execution_mode != "LOCAL" or is_in_project(session, project)
                if is_own and listing.is_in_scope(session, mode, workspace):
                    return session
            except CliError as error:
                if error.reason != ErrorReason.SESSION_NOT_FOUND:
                    raise
        # A CLOUD session has no workspace, so only a record tells whether it is another project's.
        has_other_project = len(last_ids) > bool(last_id)
        for session in await self._list_sessions(1, mode, workspace):
            is_unclaimed = session.execution_mode != "LOCAL" and not has_other_project
            if is_unclaimed or is_in_project(session, project):
                return await fetch_session(session.id)
            for older in await self._list_sessions(None, "LOCAL", workspace or project):
                if is_in_project(older, project):
                    return await fetch_session(older.id)
        message = _(
            "There is no session to resume in {path}. "
            "Open another with mao-agent resume ID, or start one with mao-agent.",
            path=escape_controls(sanitize_text(str(workspace or project))),
        )
        raise CliError(message)

    async def _list_sessions(
        self, limit: int | None, mode: str | None, workspace: Path | None
    ) -> list[Session]:
        rest = self._transport.rest
        page = await run_in_thread(listing.list_newest_sessions, rest, limit, "", mode, workspace)
        return page.items

    async def _move_session(self, session: Session) -> Session:
        """Bind `session` to `--workspace`, or with `--local` to this directory if it has none."""
        options, is_local = self._options, session.execution_mode == "LOCAL"
        old_path = session.workspace or ""
        is_present = is_local and os.path.isdir(old_path)
        has_workspace = is_present and session.target_device_id  # an import has no device
        if not (options.workspace or (options.local and not has_workspace)):
            return session
        workspace = resolve_workspace(options.workspace or ".")
        if is_present and is_workspace_within(old_path, workspace):
            return session
        if is_on_other_device(session) and not await self._confirm_takeover(session, workspace):
            return session
        await self._check_trust(workspace)
        device, environment = await run_in_thread(get_local_device), describe_workspace(workspace)
        patch = SessionPatch(
            permission_level=None if is_local else cast(PermissionLevel, options.permission_level),
            target_device_id=device.id,
            target_device_name=device.name,
            workspace=environment.workspace,
            is_git=environment.is_git,
            platform=environment.platform,
            shell=environment.shell,
            os_version=environment.os_version,
        )
        moved = await run_in_thread(self._transport.rest.update_session, session.id, patch)
        if (moved.execution_mode, moved.workspace) != ("LOCAL", environment.workspace):
            message = _("This server cannot change the workspace of a session.")
            raise CliError(message, is_fatal=True)
        return moved

    async def _confirm_takeover(self, session: Session, workspace: Path | str) -> bool:
        question = _(
            "This session works on {device}. Take it over on this machine?",
            device=get_device_name(session),
        )
        details = escape_controls(str(workspace))
        return await self._registry.ui.request_confirmation(question, details)

    async def _take_over_session(self, session: Session) -> Session:
        workspace = session.workspace or ""
        is_available = session.phase not in BUSY_PHASES and os.path.isdir(workspace)
        if not (is_on_other_device(session) and is_available):
            return session
        if not await self._confirm_takeover(session, workspace):
            return session
        await self._check_trust(get_origin(resolve_workspace(workspace)))
        device = await run_in_thread(get_local_device)
        patch = SessionPatch(target_device_id=device.id, target_device_name=device.name)
        return await run_in_thread(self._transport.rest.update_session, session.id, patch)

    async def _enable_tools(self, workspace: Path) -> None:
        await self._check_trust(workspace)
        origin = self._registry.foreground
        origin.workspace = workspace
        origin.executor = origin.executor or self._registry.requests.create_executor(workspace)

    async def _check_trust(self, workspace: Path) -> None:
        # `--trust` covers the directory that the user named, never one that a server names.
        root = self._options.trust and resolve_workspace(self._options.workspace or ".")
        if (root and is_within(workspace, root)) or trust.is_trusted(workspace):
            return
        if not await self._registry.ui.request_confirmation(*trust.build_trust_prompt(workspace)):
            text = _(
                "{path} is not trusted. Say yes in a terminal, or start there with --trust.",
                path=escape_controls(str(workspace)),
            )
            raise CliError(text, exit_code=ExitCode.REFUSED, is_fatal=True)
        with suppress(WorkspaceError):  # the next start prompts again
            trust.trust_workspace(workspace)


def _resolve_session_workspace(session: Session) -> Path:
    try:
        return resolve_workspace(session.workspace or "")
    except WorkspaceError as error:
        hint = _("If it has moved, run mao-agent resume {id} --workspace DIR.", id=session.id)
        raise WorkspaceError(f"{error} {hint}") from None
