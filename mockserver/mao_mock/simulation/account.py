"""The in-memory state of a scenario's account."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime

from msgspec.structs import replace

from mao_mock import scenario as script
from mao_mock.exportfile import walk_exports
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import (
    Agent,
    Message,
    Model,
    RewindExport,
    Session,
    SessionExport,
    Todo,
    User,
)
from mao_protocol.phases import BUSY_PHASES, Phase


@dataclass(eq=False)
class RewindRecord:
    id: int
    export: RewindExport
    phase: Phase = Phase.IDLE  # a redo restores this and `todos`
    todos: list[Todo] | None = None


@dataclass(eq=False)
class SessionRecord:
    session: Session
    parent: SessionRecord | None
    messages: list[Message] = field(default_factory=list)
    todos: list[Todo] = field(default_factory=list)
    children: list[SessionRecord] = field(default_factory=list)
    rewinds: list[RewindRecord] = field(default_factory=list)

    @property
    def id(self) -> int:
        return self.session.id

    @property
    def last_message_id(self) -> int:
        return self.messages[-1].id if self.messages else 0

    def iter_subtree(self) -> Iterator[SessionRecord]:
        yield self
        for child in self.children:
            yield from child.iter_subtree()

    def copy_settings(self, title: str) -> Session:
        """Return a new idle session with the settings of this one."""
        fields = "agent_id", "model_id", "execution_mode", "workspace", "permission_level"
        settings = {name: getattr(self.session, name) for name in (*fields, "target_device_id")}
        return Session(title=title, **settings)

    def update_timestamp(self) -> None:
        self.session.updated_at = datetime.now(UTC)

    def to_wire(self) -> Session:
        _, *descendants = (record.session for record in self.iter_subtree())
        subtree = [self.session, *(child for child in descendants if child.status == "ACTIVE")]
        return replace(
            self.session,
            phase=Phase.RUNNING if self.session.phase is Phase.RESUMING else self.session.phase,
            rewind_count=len(self.rewinds),
            running=self.session.phase in BUSY_PHASES,
            tree_pending_approval_count=sum(session.pending_approval_count for session in subtree),
            tree_pending_question_count=sum(session.pending_question_count for session in subtree),
            tree_unread=any(session.unread for session in subtree),
            tree_running=any(session.phase in BUSY_PHASES for session in subtree),
            tree_failed=any(session.phase is Phase.FAILED for session in subtree),
        )

    def require_idle(self) -> None:
        if (phase := self.session.phase) in BUSY_PHASES:
            message = f"Session #{self.id} is busy ({phase})."
            raise ApiError(ErrorReason[f"SESSION_{phase}"], message)


class Account:
    def __init__(self, scenario: script.Scenario, export: SessionExport | None = None) -> None:
        self.scenario = scenario
        self.user = User(1, scenario.username)
        self.agents = [Agent(n, a, is_default=n == 1) for n, a in enumerate(scenario.agents, 1)]
        self.models = [Model(n, m, m, is_default=n == 1) for n, m in enumerate(scenario.models, 1)]
        self.records: dict[int, SessionRecord] = {}
        self.initial_prompts: list[tuple[SessionRecord, str]] = []
        explicit_ids = [session.id or 0 for _, session in script.walk_sessions(scenario.sessions)]
        if export:
            explicit_ids += [item.session.id for item in walk_exports(export) if item.session]
        self._session_ids = itertools.count(max([0, *explicit_ids]) + 1)
        self._row_ids = itertools.count(1)
        for session in scenario.sessions:
            self._load_session(session, None)
        if export:
            self._load_export(export, None)

    def _load_session(self, source: script.Session, parent: SessionRecord | None) -> None:
        export = script.build_export(source, parent.session if parent else None)
        export.side_tasks = []
        export.session = replace(
            export.session or Session(),
            id=source.id or 0,
            phase=Phase(source.phase or ("COMPLETED" if source.history else "IDLE")),
            unread=source.unread,
            context_tokens=source.context_tokens,
        )
        record = self._load_export(export, parent)
        if source.running:
            self.initial_prompts.append((record, source.running))
        for child in source.side_tasks:
            self._load_session(child, record)

    def _load_export(self, export: SessionExport, parent: SessionRecord | None) -> SessionRecord:
        source = export.session or Session()
        session = replace(
            source,
            id=source.id if source.id > 0 and source.id not in self.records else 0,
            session_type="NORMAL",
            parent_session_id=None,
            phase=Phase.IDLE if source.phase in BUSY_PHASES else source.phase,
            pending_approval_count=0,
            pending_question_count=0,
            agent_id=next((a.id for a in self.agents if a.name == source.agent_name), None),
            model_id=next((m.id for m in self.models if m.name == source.model_name), None),
        )
        record = self.add_session(session, parent)
        self.store_messages(record, export.messages)
        self.set_todos(record, export.todos)
        for rewind in export.rewinds:
            self.add_rewind(record, rewind)
        for child in export.side_tasks:
            self._load_export(child, record)
        return record

    def is_valid_token(self, token: str | None) -> bool:
        return bool(token) and self.scenario.token in (None, token)

    def get_record(self, session_id: int) -> SessionRecord:
        if session_id not in self.records:
            raise ApiError(ErrorReason.SESSION_NOT_FOUND, f"Session #{session_id} does not exist.")
        return self.records[session_id]

    def add_session(self, session: Session, parent: SessionRecord | None = None) -> SessionRecord:
        self.set_catalog_ids(session, session.agent_id or 1, session.model_id or 1)
        session.id = session.id or next(self._session_ids)
        session.created_at = session.created_at or datetime.now(UTC)
        session.updated_at = session.updated_at or session.created_at
        record = self.records[session.id] = SessionRecord(session, parent)
        if parent:
            session.session_type, session.parent_session_id = "SIDE_TASK", parent.id
            parent.children.append(record)
        return record

    def copy_session(self, source: SessionRecord, title: str, message_count: int) -> SessionRecord:
        """Add a main session with the todos and the first `message_count` messages of `source`."""
        record = self.add_session(source.copy_settings(title))
        messages = [replace(m, inherited=False) for m in source.messages[:message_count]]
        self.store_messages(record, messages)
        self.set_todos(record, source.todos)
        return record

    def add_rewind(self, record: SessionRecord, export: RewindExport) -> RewindRecord:
        record.rewinds.append(RewindRecord(next(self._row_ids), export))
        return record.rewinds[-1]

    def set_catalog_ids(self, session: Session, agent_id: int | None, model_id: int | None) -> None:
        if agent_id and agent_id > len(self.agents):
            raise ApiError(ErrorReason.AGENT_NOT_FOUND, f"There is no agent {agent_id}.")
        if model_id and model_id > len(self.models):
            raise ApiError(ErrorReason.MODEL_NOT_FOUND, f"There is no model {model_id}.")
        if agent_id:
            session.agent_id, session.agent_name = agent_id, self.agents[agent_id - 1].name
        if model_id:
            session.model_id, session.model_name = model_id, self.models[model_id - 1].name

    def store_messages(self, record: SessionRecord, messages: list[Message]) -> None:
        record.messages += [
            replace(m, id=next(self._row_ids), created_at=m.created_at or datetime.now(UTC))
            for m in messages
        ]

    def set_todos(self, record: SessionRecord, todos: list[Todo]) -> None:
        record.todos = [replace(todo, id=next(self._row_ids)) for todo in todos]
