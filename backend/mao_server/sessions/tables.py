from piccolo.columns import Array, BigInt, Boolean, ForeignKey, Integer, OnDelete, Text, Timestamptz
from piccolo.constraints import Check, Unique
from piccolo.table import Table

from mao_server.accounts.tables import Account
from mao_server.catalog.tables import Agent, Model
from mao_server.db import columns
from mao_server.db.engine import DB


class Session(Table, db=DB):
    id = columns.define_primary_key()
    owner = columns.define_foreign_key(Account)
    kind = Text(default="NORMAL")
    parent: ForeignKey[Session] = ForeignKey("self", null=True, on_delete=OnDelete.no_action)
    ancestors = Array(BigInt())  # the root first
    had_children = Boolean()  # lets list queries skip the descendant subquery for most rows
    status = Text(default="ACTIVE")
    title = Text()
    summary = columns.define_nullable_text()

    agent = ForeignKey(Agent, null=False, on_delete=OnDelete.restrict)
    model = ForeignKey(Model, null=True, on_delete=OnDelete.restrict)
    execution_mode = Text(default="CLOUD")
    workspace = columns.define_nullable_text()
    project_key = columns.define_nullable_text()
    permission_level = Text(default="READ_ONLY")
    is_git = Boolean(null=True, default=None)
    platform = columns.define_nullable_text()
    shell = columns.define_nullable_text()
    os_version = columns.define_nullable_text()
    source = columns.define_nullable_text()
    target_device_id = columns.define_nullable_text()
    target_device_name = columns.define_nullable_text()

    # Message positions run from 1 to `message_count`. The `*_through` columns are positions.
    message_count = Integer()
    inherited_through = Integer()
    inherited_summary = columns.define_nullable_text()
    compacted_through = Integer()
    compaction_summary = columns.define_nullable_text()
    context_tokens = Integer(null=True, default=None)

    phase = Text(default="IDLE")
    unread = Boolean()
    pending_approvals = Integer()
    pending_questions = Integer()
    last_error = columns.define_nullable_text()
    log_position = BigInt()  # the event log position at the end of the last finished run
    elapsed_ms = BigInt()
    started_at = columns.define_nullable_timestamp()
    created_at = Timestamptz()
    updated_at = Timestamptz()
    deleted_at = columns.define_nullable_timestamp()

    only_children_have_parents = Check("(kind = 'NORMAL') = (parent IS NULL)")


class Body(Table, db=DB):
    """A message's content. Immutable, so forks of a session share it."""

    id = columns.define_primary_key()
    owner = BigInt()
    content = Text()
    thinking = columns.define_nullable_text()
    images = columns.define_nullable_text()  # this and the next two are verbatim JSON text
    tool_calls = columns.define_nullable_text()
    file_changes = columns.define_nullable_text()
    tool_call_id = columns.define_nullable_text()
    metadata = columns.define_nullable_text()
    token_count = Integer()


class Message(Table, db=DB):
    """No foreign keys: their per-row checks would cost more than the copy in a promotion."""

    id = columns.define_primary_key()
    session = BigInt()
    position = Integer()
    role = Text()
    body = BigInt(index=True)
    created_at = Timestamptz()

    message_position = Unique([session, position])


class Rewind(Table, db=DB):
    """Undone messages, as parallel arrays: a row for each would cost more than a promotion."""

    id = columns.define_primary_key()
    session = columns.define_foreign_key(Session, index=True)
    owner = BigInt(index=True)
    position = Integer()  # of the last message that was kept
    previous_time = columns.define_nullable_timestamp()  # that message's `created_at`
    roles = Array(Text())
    bodies = Array(BigInt())
    times = Array(Timestamptz())
    session_state = columns.define_nullable_text()  # JSON: what else a redo restores


class Todo(Table, db=DB):
    id = columns.define_primary_key()
    session = columns.define_foreign_key(Session, index=True)
    position = Integer()
    content = Text()
    status = Text()


class SessionError(Table, db=DB):
    """`reason` applies while `error` equals `Session.last_error`, which older nodes also write."""

    id = columns.define_primary_key()
    session = columns.define_foreign_key(Session)
    error = Text()
    reason = Text()

    session_error_session = Unique([session])


class IdempotencyKey(Table, db=DB):
    id = columns.define_primary_key()
    owner = columns.define_foreign_key(Account)
    name = Text()
    request = Text()  # the SHA-256 digest of the request
    result = BigInt()
    created_at = Timestamptz(index=True)

    idempotency_key_name = Unique([owner, name])


class ImportRecord(Table, db=DB):
    """What was imported from another agent. It outlives `session`, which is no foreign key."""

    id = columns.define_primary_key()
    owner = columns.define_foreign_key(Account)
    origin = Text()
    session = BigInt()
    version = columns.define_nullable_text()  # null while the import is incomplete
    digest = Text()
    title_digest = Text()
    message_count = Integer()
    last_body = BigInt(null=True, default=None)

    import_record_origin = Unique([owner, origin])
