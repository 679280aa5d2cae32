"""Response objects of the REST routes."""

from datetime import datetime
from typing import Any, Literal

import msgspec

from mao_protocol.phases import Phase
from mao_protocol.wire import WireStruct, decode_json, emit_default, parse_json_object

ExecutionMode = Literal["CLOUD", "LOCAL"]
ArchiveStatus = Literal["ACTIVE", "ARCHIVED"]
SessionType = Literal["NORMAL", "SIDE_TASK", "SUBAGENT"]
PermissionLevel = Literal["READ_ONLY", "READ_WRITE", "SMART", "PROXY", "FULL"]
TodoStatus = Literal["pending", "in_progress", "completed"]

PLACEHOLDER_TITLE = "未命名会话"  # Mao's placeholder; clients localize it
DEFAULT_CONTEXT_WINDOW = 256_000


class Envelope[T](WireStruct):
    code: int
    message: str = emit_default("success")
    timestamp: int = emit_default(0)
    data: T | None = None
    reason: str | None = None


class User(WireStruct):
    id: int
    username: str
    display_name: str | None = None
    auth_source: str = emit_default("LOCAL")
    permissions: list[str] | None = None
    is_admin: bool | None = None


class LoginResult(WireStruct):
    access_token: str
    refresh_token: str
    expires_in: int
    user: User


class Agent(WireStruct):
    id: int
    name: str
    description: str | None = None
    system_prompt: str = emit_default("")
    is_default: bool = emit_default(False)


class Model(WireStruct):
    id: int
    name: str
    model_id: str  # the vendor's string; everywhere else `modelId` is this row's `id`
    base_url: str = emit_default("")
    context_window_tokens: int | None = None
    supports_vision: bool = emit_default(False)
    is_default: bool = emit_default(False)
    provider: str | None = None
    model_type: str = emit_default("text")
    status: int = emit_default(1)


class Usage(WireStruct, omit_defaults=False):
    """Sums over model calls. Input includes both cache counts, and output includes reasoning."""

    call_count: int = 0
    estimated_call_count: int = 0  # calls for which the provider reported no tokens
    input_tokens: int = 0
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    output_tokens: int = 0
    reasoning_tokens: int = 0
    cost_usd: float | None = None  # None if the price of any call is unknown
    known_cost_usd: float = 0  # of the calls whose price is known

    def __add__(self, other: Usage) -> Usage:
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        sums: list[Any] = [None if None in pair else round(sum(pair), 10) for pair in pairs]
        return Usage(*sums)

    def format_cost(self, unknown_label: str) -> str:
        """Return text such as "$1.50" or "$1.50 + unknown". Only a cost of 0 reads as $0."""
        cost = self.known_cost_usd
        text = "<$0.0001" if 0 < cost < 0.0001 else f"${cost:,.{4 if 0 < cost < 1 else 2}f}"
        if self.cost_usd is not None:
            return text
        return f"{text} + {unknown_label}" if cost else unknown_label


class Session(WireStruct, gc=False):
    """Mao's timestamps are naive; `astimezone()` reads them as local time, as its client does."""

    id: int = emit_default(0)
    title: str = emit_default(PLACEHOLDER_TITLE)
    session_type: SessionType = emit_default("NORMAL")
    parent_session_id: int | None = None
    status: ArchiveStatus = emit_default("ACTIVE")
    summary: str | None = None
    project_key: str | None = None
    agent_id: int | None = None
    agent_name: str | None = None
    model_id: int | None = None
    model_name: str | None = None
    model_supports_vision: bool | None = None
    model_removed: bool = False  # the selected model was removed; the default is used
    execution_mode: str = emit_default("CLOUD")
    workspace: str | None = None
    permission_level: str = emit_default("READ_ONLY")
    is_git: bool | None = None
    platform: str | None = None
    shell: str | None = None
    os_version: str | None = None
    source: str | None = None
    target_device_id: str | None = None
    target_device_name: str | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    started_at: datetime | None = None
    elapsed_ms: int = emit_default(0)
    context_tokens: int | None = None
    phase: Phase = emit_default(Phase.IDLE)
    running: bool = emit_default(False)
    unread: bool = emit_default(False)
    pending_approval_count: int = emit_default(0)
    pending_question_count: int = emit_default(0)
    tree_pending_approval_count: int = emit_default(0)
    tree_pending_question_count: int = emit_default(0)
    tree_unread: bool = emit_default(False)
    tree_running: bool = emit_default(False)
    tree_failed: bool = emit_default(False)
    # List responses omit the next two fields.
    inherited_summary: str | None = None
    runtime_status: dict[str, Any] | None = None  # `executionError` and `reason` of a failed run
    usage: Usage | None = None  # with subagents; only in a GET of a session that called a model
    rewind_count: int = 0  # list responses omit it

    @property
    def last_error(self) -> str | None:
        error = (self.runtime_status or {}).get("executionError")
        return str(error) if error else None

    @property
    def last_error_reason(self) -> str:
        return str((self.runtime_status or {}).get("reason", ""))


class SessionPage(WireStruct):
    items: list[Session]
    total: int  # at most `limits.SESSION_COUNT_CAP`; `total_capped` is True if it was capped
    has_more: bool
    next_cursor: str | None = None
    any_unfiltered: bool = emit_default(False)  # a match exists without mode and workspace filters
    total_capped: bool = False


class Inbox(WireStruct):
    items: list[Session]
    has_more: bool = emit_default(False)  # older unread sessions were omitted


class ChildSession(WireStruct):
    """A row of the side-task or subagent list."""

    id: int
    title: str
    phase: Phase
    parent_session_id: int | None = None
    status: ArchiveStatus = emit_default("ACTIVE")
    model_id: int | None = None
    permission_level: str | None = None
    created_at: datetime | None = None
    updated_at: datetime | None = None
    started_at: datetime | None = None
    unread: bool = emit_default(False)
    pending_approval_count: int = emit_default(0)
    pending_question_count: int = emit_default(0)
    is_merged: bool = False  # the parent's history contains its final answer


class SearchHit(WireStruct):
    id: int
    title: str
    snippet: str
    session_type: SessionType = emit_default("NORMAL")
    parent_session_id: int | None = None
    updated_at: datetime | None = None
    phase: Phase = emit_default(Phase.IDLE)
    agent_name: str | None = None
    execution_mode: str | None = None
    workspace: str | None = None
    message_id: int | None = None  # the newest matching message; None if only the title matches
    rewind_id: int | None = None  # replaces `message_id` if only an undone round matches


class SearchResult(WireStruct):
    items: list[SearchHit]
    next_cursor: str | None = None


class Todo(WireStruct):
    content: str
    status: TodoStatus = emit_default("pending")
    id: int = emit_default(0)


class FileChange(WireStruct):
    path: str
    type: str = emit_default("MODIFIED")
    lines_added: int = emit_default(0)
    lines_deleted: int = emit_default(0)
    diff_mode: str | None = None
    before_content: str | None = None
    after_content: str | None = None
    patch_content: str | None = None
    patch_truncated: bool = emit_default(False)
    diff_unavailable_reason: str | None = None


class FunctionCall(WireStruct):
    name: str
    arguments: str = emit_default("")


class ToolCall(WireStruct):
    id: str
    function: FunctionCall
    type: str = emit_default("function")
    summary: str | None = None
    extra_content: dict[str, Any] | None = None  # provider-specific, such as a thought signature


class Message(WireStruct):
    role: str  # USER, ASSISTANT or TOOL
    content: str = emit_default("")
    id: int = emit_default(0)
    created_at: datetime | None = None
    thinking_content: str | None = None
    images: list[str] | None = None
    tool_calls: str | None = None  # JSON text, as Mao sends it
    tool_call_id: str | None = None
    file_changes: list[FileChange] | None = None
    metadata: str | None = None  # JSON text
    token_count: int = emit_default(0)
    inherited: bool = False  # copied from the parent when this side task was forked

    def __post_init__(self) -> None:
        # Runs on decoding too. Roles are case-insensitive, and unknown roles are accepted.
        self.role = self.role.upper()

    @property
    def parsed_tool_calls(self) -> list[ToolCall]:
        return decode_json(self.tool_calls, list[ToolCall]) if self.tool_calls else []

    @property
    def is_interrupted(self) -> bool:
        # Imported metadata is free-form.
        fields = parse_json_object(self.metadata) if self.metadata else None
        return fields is not None and fields.get("interrupted") is True


INTERRUPTED_METADATA = '{"interrupted":true}'


class MessagePage(WireStruct):
    messages: list[Message]
    has_more: bool = emit_default(False)
    next_before_message_id: int | None = None
    compaction_events: list[dict[str, Any]] | None = None
    shared_message_count: int = 0  # omitted by `omitShared`
    next_from_message_id: int | None = None  # when reading forward, unless the history ends here
    # With `numbered`: the rounds that start before this page, and those of the whole session.
    earlier_round_count: int | None = None
    round_count: int | None = None


class MessageMatch(WireStruct):
    message_id: int | None = None  # None if no further message matches


class RewindExport(WireStruct):
    """Undone rounds. The other fields are those of `branches.Rewind`."""

    messages: list[Message]
    previous_message_count: int
    previous_message_time: datetime | None = None


class SessionExport(WireStruct):
    """An export file, and the body of `POST /v1/sessions/import`."""

    format: Literal["mao-session/1"]
    session: Session | None = None
    messages: list[Message] = msgspec.field(default_factory=list)
    todos: list[Todo] = msgspec.field(default_factory=list)
    side_tasks: list[SessionExport] = msgspec.field(default_factory=list)
    shared_message_count: int = 0  # the parent's leading messages that precede `messages`
    rewinds: list[RewindExport] = msgspec.field(default_factory=list)
