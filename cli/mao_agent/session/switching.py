"""Brings an existing session to the foreground."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from msgspec.structs import replace

from mao_agent.client.threads import run_in_thread
from mao_agent.config.worktrees import is_workspace_within
from mao_agent.errors import UNREACHABLE, CliError
from mao_agent.local.workspace import resolve_workspace
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import escape_controls, sanitize_line
from mao_agent.session.attachment import AttachedSession, check_device, is_on_other_device
from mao_agent.session.channel import ALREADY_RUNNING, SessionChannel
from mao_agent.session.last_session import get_current_project, save_last_session
from mao_agent.session.registry import SessionRegistry
from mao_agent.session.subscription import RECAP_ROUNDS
from mao_agent.session.transport import Transport
from mao_agent.session.updates import NewSessionOpened, Notice, SessionOpened, StatusChanged
from mao_protocol.objects import Message, Session
from mao_protocol.phases import BUSY_PHASES

_BEST_EFFORT_TIMEOUT = 1.5  # for requests whose failure is ignored


@dataclass
class SessionSwitcher:
    _registry: SessionRegistry
    _transport: Transport
    _ensure_connected: Callable[[], Awaitable[None]]

    async def switch_session(self, session_id: int, require_idle: bool = True) -> None:
        """The caller holds an operation slot."""
        if require_idle:
            check_idle(self._registry.foreground)
        if session_id == self._registry.foreground.id:
            raise CliError(_("Already in session #{id}", id=session_id))
        try:
            await self._ensure_connected()
            session = self._get_running_session(session_id) or await self.fetch_session(session_id)
            origin = self._registry.foreground
            if task := origin.side_tasks.get(session_id):  # Mao does not send the session type
                session.session_type = "SIDE_TASK"
                session.parent_session_id = task.parent_session_id or origin.id
            _check_compatible(session, origin)
            if require_idle:
                check_if_running(session, self._transport.options.if_running)
            await self.open_session(session, RECAP_ROUNDS, is_switch=True)
        except CliError as error:
            if error.reason != UNREACHABLE:
                raise
            hint = _("If it stays so, exit and run mao-agent resume {id}.", id=session_id)
            raise CliError(f"{error} {hint}", UNREACHABLE) from None

    def _get_running_session(self, session_id: int) -> Session | None:
        """Return a main session whose run this process owns and has received whole."""
        attached = self._registry.sessions.get(session_id)
        if not attached or attached.session.session_type != "NORMAL":
            return None
        session, channel = attached.session, attached.channel
        if not (channel.is_busy and self._get_whole_run_id(channel)):
            return None
        return replace(
            session,
            title=channel.view.title,
            phase=channel.view.phase,
            model_id=channel.model_id or session.model_id,
            model_removed=False,
            tree_running=True,
        )

    async def fetch_session(self, session_id: int) -> Session:
        session = await run_in_thread(self._transport.rest.get_session, session_id)
        if session.session_type == "SUBAGENT":
            text = _(
                "#{id} is a subagent of session #{parent}; open that instead.",
                id=session.id,
                parent=session.parent_session_id,
            )
            raise CliError(text)
        return session

    async def open_session(self, session: Session, round_count: int, is_switch: bool) -> None:
        """The previous session is released last, so that a failure has nothing to roll back."""
        registry, previous = self._registry, self._registry.foreground
        model_id, is_fallback_model = await self._resolve_model(session)
        attached = registry.attach_session(session, previous)
        channel, registry.joining_id = attached.channel, session.id
        try:
            async with self._join_stream(channel, round_count) as recap:
                tokens = channel.view.context_tokens or session.context_tokens
                view = replace(channel.view, title=session.title, context_tokens=tokens)
                attached.session, channel.view, channel.model_id = session, view, model_id
                attached.reset_display(recap)
                registry.set_foreground(attached)
                current = replace(session, phase=view.phase)
                is_running, omitted_count = bool(view.live_run), channel.omitted_round_count
                attached.show_update(
                    SessionOpened(current, recap, is_running, is_switch, omitted_count)
                )
                _show_warnings(attached, is_fallback_model)
                attached.show_transcript(is_prompt_shown=True)
                attached.restore_draft()
        finally:
            registry.joining_id = None
            registry.release_session(attached)
        registry.release_session(previous)
        await asyncio.gather(self.mark_read(previous), self.save_last_session(session))
        if session.tree_running or session.tree_unread or session.tree_failed:
            await self._load_side_tasks(attached)

    @asynccontextmanager
    async def _join_stream(
        self, channel: SessionChannel, round_count: int
    ) -> AsyncIterator[list[Message]]:
        """Yield the recap. A run that was received whole in the background needs no snapshot."""
        if run_id := self._get_whole_run_id(channel):
            get_page = self._transport.rest.get_message_page
            page = await run_in_thread(
                get_page, channel.id, roundLimit=round_count, brief=True, numbered=True
            )
            if self._get_whole_run_id(channel) == run_id and (run := channel.view.run):
                channel.omitted_round_count = page.earlier_round_count if page.has_more else 0
                yield [message for message in page.messages if message.id <= run.after_message_id]
                return
        async with channel.join_stream(round_count) as recap:
            yield recap

    def _get_whole_run_id(self, channel: SessionChannel) -> str | None:
        run = channel.view.live_run
        # Recordings of servers without `inbox` expect a `subscribe` in every switch.
        is_current = self._transport.socket.has_inbox and channel.is_synchronized
        return run.id if is_current and run and not run.has_gap else None

    async def open_unstored(self) -> None:
        """Leave the foreground session, whose run continues. The caller holds an operation slot."""
        registry, previous = self._registry, self._registry.foreground
        if previous.is_stored:
            if previous.mode == "LOCAL" and not previous.executor:  # it is only being watched
                raise CliError(_("No workspace is open here. Exit, and run mao-agent --local."))
            registry.set_foreground(registry.prepare_unstored())
        has_run = previous.channel.is_busy or previous.channel.is_watching
        registry.foreground.show_update(NewSessionOpened(previous.id if has_run else None))
        registry.foreground.restore_draft()
        registry.release_session(previous)
        await self.mark_read(previous)

    async def mark_read(self, attached: AttachedSession) -> None:
        """Skip a run that continues in the background: its end could precede the request."""
        is_left_running = attached.channel.is_busy and not attached.is_foreground
        if attached.is_stored and self._transport.socket.is_online and not is_left_running:
            with suppress(CliError, TimeoutError):
                async with asyncio.timeout(_BEST_EFFORT_TIMEOUT):
                    await run_in_thread(self._transport.rest.mark_session_read, attached.id)

    async def save_last_session(self, session: Session) -> None:
        """Record `session` for `--continue`."""
        if self._transport.options.ephemeral:
            return
        rest, project = self._transport.rest, get_current_project(self._transport.options)
        with suppress(CliError):
            await run_in_thread(lambda: save_last_session(rest.server, session, project))

    async def _load_side_tasks(self, attached: AttachedSession) -> None:
        with suppress(CliError, TimeoutError):
            async with asyncio.timeout(_BEST_EFFORT_TIMEOUT):
                tasks = await run_in_thread(self._transport.rest.list_side_tasks, attached.id)
            for task in tasks:
                attached.side_tasks.setdefault(task.id, task)
            attached.show_update(StatusChanged())

    async def _resolve_model(self, session: Session) -> tuple[int | None, bool]:
        """Return the next message's model id, and whether it replaces a removed model."""
        catalog = self._transport.catalog
        if session.model_id is None:
            return self._registry.foreground.channel.model_id, session.model_removed
        if not catalog.get_model(session.model_id):
            await catalog.load_models()
        if catalog.get_model(session.model_id):
            return session.model_id, session.model_removed
        default = catalog.get_model(None)
        return default.id if default else None, default is not None


def check_idle(attached: AttachedSession) -> None:
    if attached.channel.is_busy:
        text = _("A task is still running: wait for it to end or /cancel, then switch.")
        raise CliError(f"{text}\n" + _("/new and /inbox switch and leave it running."))


def check_if_running(session: Session, if_running: str) -> None:
    if if_running == "fail" and (session.running or session.phase in BUSY_PHASES):
        text = _("That session is still running (--if-running=fail): #{id}", id=session.id)
        raise CliError(text, ALREADY_RUNNING)


def _check_compatible(session: Session, origin: AttachedSession) -> None:
    """Require `session` to have the mode of `origin`, and to be inside its workspace."""
    if session.execution_mode != origin.mode:
        text = _(
            "Cannot switch: that session is in {theirs} mode, and this process in {ours} mode.",
            theirs=sanitize_line(session.execution_mode),
            ours=origin.mode,
        )
    elif origin.workspace and not is_workspace_within(session.workspace or "", origin.workspace):
        text = _(
            "Cannot switch: that session's workspace is {theirs}, which is not inside {ours}.",
            theirs=escape_controls(session.workspace or _("(none)")),
            ours=escape_controls(str(origin.workspace)),
        )
    else:
        if origin.workspace and not is_on_other_device(session):
            resolve_workspace(session.workspace or "")
        return
    raise CliError(f"{text}\n" + _("Exit, and open it with mao-agent resume {id}.", id=session.id))


def _show_warnings(attached: AttachedSession, is_fallback_model: bool) -> None:
    if is_fallback_model:
        text = _("This session's model was removed; using {name}.", name=attached.model_name)
        attached.show_update(Notice(sanitize_line(text), "warn"))
    try:
        check_device(attached.session)
    except CliError as error:
        attached.show_update(Notice(str(error), "warn"))
