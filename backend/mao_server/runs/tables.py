from piccolo.columns import UUID, BigInt, Boolean, Numeric, Text, Timestamptz
from piccolo.constraints import Unique
from piccolo.table import Table

from mao_server.db import columns
from mao_server.db.engine import DB
from mao_server.sessions.tables import Session

# A condition on `request`: no process can have started the call, so it may go to another one.
IS_UNSTARTED = "(NOT delivered OR (deferred AND NOT decided))"


class Run(Table, db=DB):
    """Log positions are per session, across runs; a frame's `seq` is position - base."""

    id = columns.define_primary_key()
    session = columns.define_foreign_key(Session)
    owner = BigInt()
    execution_id = Text()
    message = BigInt(null=True, default=None)  # the triggering message; null for a retry
    base = BigInt()
    checkpoint = BigInt()  # events through this position are stored as messages
    position = BigInt()
    cancel_requested = Boolean()
    heartbeat_at = Timestamptz()
    outcome = columns.define_nullable_text()
    reaped = Boolean()
    pruned = Boolean()
    ended_at = columns.define_nullable_timestamp()

    run_execution = Unique([session, execution_id])


class LogBatch(Table, db=DB):
    """Newline-separated frames. A retried append can overlap a batch; readers skip the overlap."""

    id = columns.define_primary_key()
    session = BigInt()
    first = BigInt()
    last = BigInt()
    frames = Text()


class Request(Table, db=DB):
    """A tool call or a question that waits for a client, which may be on another node."""

    id = columns.define_primary_key()
    request_id = Text(unique=True)
    run = columns.define_foreign_key(Run, index=True)
    session = BigInt()
    owner = BigInt()
    frame = columns.define_nullable_text()  # `tool_execute`; null for a question, which is logged
    tool_call_id = columns.define_nullable_text()
    process = columns.define_nullable_text()
    delivered = Boolean()
    deferred = Boolean()  # `process` reported that the call waits for the user's decision
    decided = Boolean()
    answer = columns.define_nullable_text()
    seen_at = Timestamptz()  # when `process` was last connected


class ModelCall(Table, db=DB):
    """One request to a model. It has no foreign keys, because it outlives its session and user."""

    id = columns.define_primary_key()
    call_id = UUID(unique=True)
    owner = BigInt()
    session = BigInt(index=True)  # the parent, if a subagent made the call
    model = Text()  # the provider's id
    input_tokens = BigInt()
    cached_tokens = BigInt()
    cache_write_tokens = BigInt()
    output_tokens = BigInt()
    reasoning_tokens = BigInt()
    is_estimated = Boolean()
    cost_usd = Numeric(null=True, default=None)  # the list price at the time; null if unknown
    created_at = Timestamptz(index=True)
