"""The scenario file: an account's sessions, and the turns that answer new messages."""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from mao_mock.backend import MockConfigError
from mao_mock.yamlfile import YamlDocument
from mao_protocol import objects
from mao_protocol.bodies import Id, Title
from mao_protocol.objects import ExecutionMode, PermissionLevel, TodoStatus

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
type Seconds = Annotated[float, Meta(ge=0, le=3600)]
type Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]
type NameList = Annotated[list[str], Meta(min_length=1)]


class StrictStruct(msgspec.Struct, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Todo(StrictStruct):
    content: str
    status: TodoStatus = "pending"


class Round(StrictStruct):
    user: str
    assistant: str | None = None


class Session(StrictStruct):
    title: Title
    id: Id | None = None
    age: Annotated[str, Meta(pattern=r"^[0-9]{1,5}[smhd]\Z")] = "1h"  # since the last update
    agent: str | None = None
    model: str | None = None
    mode: ExecutionMode | None = None  # default CLOUD; a side task inherits this and the next three
    workspace: str | None = None
    permission_level: PermissionLevel | None = None
    device: str | None = None
    phase: Literal["IDLE", "COMPLETED", "FAILED", "CANCELLED"] | None = None
    unread: bool = False
    archived: bool = False
    context_tokens: Count | None = None
    history: list[Round] = []
    todos: list[Todo] = []
    running: str | None = None  # a message whose turn is already running at startup
    side_tasks: list[Session] = []


class Tool(StrictStruct):
    name: str
    arguments: str = "{}"  # JSON text
    result: str | None = None  # JSON text; without it the client is asked to run the tool


class Question(StrictStruct):
    question: str
    options: list[str]


class Step(StrictStruct):
    think: str | None = None
    say: str | None = None
    gate: str | None = None
    pause: Seconds | None = None
    todos: list[Todo] | None = None
    tool: Tool | None = None
    ask: Question | None = None
    fail: str | None = None

    def __post_init__(self) -> None:
        if sum(value is not None for value in msgspec.structs.astuple(self)) != 1:
            raise ValueError(f"a step is exactly one of {', '.join(self.__struct_fields__)}")


class Turn(StrictStruct):
    steps: list[Step]
    when: str = ""  # a message gets the first turn whose `when` is a substring of it
    pace: Seconds = 0  # delay between deltas


class Scenario(StrictStruct):
    format: Literal["mao-scenario/1"]
    username: str = "demo"
    password: str = "demo"
    token: str | None = None  # None accepts any token
    agents: NameList = msgspec.field(default_factory=lambda: ["Assistant"])
    models: NameList = msgspec.field(default_factory=lambda: ["scripted"])
    sessions: list[Session] = []
    turns: list[Turn] = []

    def find_turn(self, message: str) -> Turn:
        echo_turn = Turn([Step(say=f"You said: {message}")])
        return next((turn for turn in self.turns if turn.when in message), echo_turn)


def load_scenario(path: Path) -> Scenario:
    try:
        return parse_scenario(path.read_bytes(), path)
    except OSError as error:
        raise MockConfigError(f"{path}: {error.strerror}") from None


def parse_scenario(content: bytes | str, name: str | Path = "scenario") -> Scenario:
    document = YamlDocument(content.encode() if isinstance(content, str) else content, name)
    scenario = document.convert_to(Scenario)
    _check_references(scenario, document)
    return scenario


def walk_sessions(roots: list[Session], path: str = "$.sessions") -> Iterator[tuple[str, Session]]:
    """Yield each session with its JSON path, depth first."""
    for index, session in enumerate(roots):
        yield f"{path}[{index}]", session
        yield from walk_sessions(session.side_tasks, f"{path}[{index}].side_tasks")


def _check_references(scenario: Scenario, document: YamlDocument) -> None:
    used_ids: set[int] = set()
    for path, session in walk_sessions(scenario.sessions):
        for field, names in ("agent", scenario.agents), ("model", scenario.models):
            if (name := getattr(session, field)) not in (None, *names):
                cause = f"{name!r} is not one of {', '.join(names)}"
                raise document.build_error(f"{path}.{field}", cause)
        if session.id in used_ids:
            raise document.build_error(f"{path}.id", f"another session has the id {session.id}")
        if session.id:
            used_ids.add(session.id)


def build_export(session: Session, parent: objects.Session | None = None) -> objects.SessionExport:
    """Build the export document from which a server imports `session`."""
    parent = parent or objects.Session(permission_level="READ_WRITE")
    age_seconds = int(session.age[:-1]) * _SECONDS_PER_UNIT[session.age[-1]]
    updated_at = datetime.now(UTC) - timedelta(seconds=age_seconds)
    created_at = updated_at - timedelta(minutes=len(session.history))
    settings = objects.Session(
        title=session.title,
        status="ARCHIVED" if session.archived else "ACTIVE",
        agent_name=session.agent or parent.agent_name,
        model_name=session.model or parent.model_name,
        execution_mode=session.mode or parent.execution_mode,
        workspace=session.workspace or parent.workspace,
        permission_level=session.permission_level or parent.permission_level,
        target_device_id=session.device or parent.target_device_id,
        created_at=created_at,
        updated_at=updated_at,
    )
    messages = [
        objects.Message(role, text, created_at=created_at + timedelta(minutes=minute))
        for minute, exchange in enumerate(session.history, 1)
        for role, text in (("USER", exchange.user), ("ASSISTANT", exchange.assistant))
        if text is not None
    ]
    todos = [objects.Todo(todo.content, todo.status) for todo in session.todos]
    children = [build_export(child, settings) for child in session.side_tasks]
    return objects.SessionExport("mao-session/1", settings, messages, todos, children)
