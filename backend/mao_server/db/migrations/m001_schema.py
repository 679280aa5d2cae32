"""The first schema. A test compares it with the table classes."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.engine import DB

ID = "m001_schema"
DESCRIPTION = "Accounts, catalogue, sessions and runs"

TABLES = """
CREATE TABLE account (
    id bigserial PRIMARY KEY,
    username text NOT NULL UNIQUE,
    password_hash text,
    disabled boolean NOT NULL DEFAULT false,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE login (
    id bigserial PRIMARY KEY,
    account bigint NOT NULL REFERENCES account ON DELETE CASCADE,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE token (
    id bigserial PRIMARY KEY,
    login bigint NOT NULL REFERENCES login ON DELETE CASCADE,
    digest bytea NOT NULL UNIQUE,
    is_refresh boolean NOT NULL DEFAULT false,
    expires_at timestamptz
);
CREATE TABLE login_attempt (
    id bigserial PRIMARY KEY,
    username text NOT NULL,
    address text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE TABLE agent (
    id bigserial PRIMARY KEY,
    name text NOT NULL UNIQUE,
    description text,
    system_prompt text NOT NULL,
    is_default boolean NOT NULL DEFAULT false
);
CREATE TABLE model (
    id bigserial PRIMARY KEY,
    name text NOT NULL,
    base_url text NOT NULL,
    vendor_id text NOT NULL,
    api_key_env text,
    context_window integer NOT NULL,
    supports_vision boolean NOT NULL DEFAULT false,
    is_default boolean NOT NULL DEFAULT false,
    removed boolean NOT NULL DEFAULT false,
    personal boolean NOT NULL DEFAULT false,
    CONSTRAINT model_name UNIQUE (name, personal)
);
CREATE TABLE session (
    id bigserial PRIMARY KEY,
    owner bigint NOT NULL REFERENCES account ON DELETE CASCADE,
    kind text NOT NULL DEFAULT 'NORMAL',
    parent bigint REFERENCES session,
    ancestors bigint[] NOT NULL DEFAULT '{}',
    had_children boolean NOT NULL DEFAULT false,
    status text NOT NULL DEFAULT 'ACTIVE',
    title text NOT NULL,
    summary text,
    agent bigint NOT NULL REFERENCES agent ON DELETE RESTRICT,
    model bigint REFERENCES model ON DELETE RESTRICT,
    execution_mode text NOT NULL DEFAULT 'CLOUD',
    workspace text,
    project_key text,
    permission_level text NOT NULL DEFAULT 'READ_ONLY',
    is_git boolean,
    platform text,
    shell text,
    os_version text,
    source text,
    target_device_id text,
    target_device_name text,
    message_count integer NOT NULL DEFAULT 0,
    inherited_through integer NOT NULL DEFAULT 0,
    inherited_summary text,
    compacted_through integer NOT NULL DEFAULT 0,
    compaction_summary text,
    context_tokens integer,
    phase text NOT NULL DEFAULT 'IDLE',
    unread boolean NOT NULL DEFAULT false,
    pending_approvals integer NOT NULL DEFAULT 0,
    pending_questions integer NOT NULL DEFAULT 0,
    last_error text,
    log_position bigint NOT NULL DEFAULT 0,
    elapsed_ms bigint NOT NULL DEFAULT 0,
    started_at timestamptz,
    created_at timestamptz NOT NULL DEFAULT now(),
    updated_at timestamptz NOT NULL DEFAULT now(),
    deleted_at timestamptz,
    CONSTRAINT only_children_have_parents CHECK ((kind = 'NORMAL') = (parent IS NULL))
);
CREATE TABLE body (
    id bigserial PRIMARY KEY,
    owner bigint NOT NULL,
    content text NOT NULL,
    thinking text,
    images text,
    tool_calls text,
    file_changes text,
    tool_call_id text,
    metadata text,
    token_count integer NOT NULL DEFAULT 0
);
CREATE TABLE message (
    id bigserial PRIMARY KEY,
    session bigint NOT NULL,
    position integer NOT NULL,
    role text NOT NULL,
    body bigint NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT message_position UNIQUE (session, position)
);
CREATE TABLE todo (
    id bigserial PRIMARY KEY,
    session bigint NOT NULL REFERENCES session ON DELETE CASCADE,
    position integer NOT NULL,
    content text NOT NULL,
    status text NOT NULL
);
CREATE TABLE idempotency_key (
    id bigserial PRIMARY KEY,
    owner bigint NOT NULL REFERENCES account ON DELETE CASCADE,
    name text NOT NULL,
    request text NOT NULL,
    result bigint NOT NULL DEFAULT 0,
    created_at timestamptz NOT NULL DEFAULT now(),
    CONSTRAINT idempotency_key_name UNIQUE (owner, name)
);
CREATE TABLE run (
    id bigserial PRIMARY KEY,
    session bigint NOT NULL REFERENCES session ON DELETE CASCADE,
    owner bigint NOT NULL,
    execution_id text NOT NULL,
    message bigint,
    base bigint NOT NULL,
    checkpoint bigint NOT NULL,
    position bigint NOT NULL,
    cancel_requested boolean NOT NULL DEFAULT false,
    heartbeat_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    outcome text,
    reaped boolean NOT NULL DEFAULT false,
    pruned boolean NOT NULL DEFAULT false,
    ended_at timestamptz,
    CONSTRAINT run_execution UNIQUE (session, execution_id)
) WITH (fillfactor = 70);
CREATE TABLE log_batch (
    id bigserial PRIMARY KEY,
    session bigint NOT NULL,
    first bigint NOT NULL,
    last bigint NOT NULL,
    frames text NOT NULL
);
CREATE TABLE request (
    id bigserial PRIMARY KEY,
    request_id text NOT NULL UNIQUE,
    run bigint NOT NULL REFERENCES run ON DELETE CASCADE,
    session bigint NOT NULL,
    owner bigint NOT NULL,
    frame text,
    process text,
    delivered boolean NOT NULL DEFAULT false,
    decided boolean NOT NULL DEFAULT false,
    answer text,
    seen_at timestamptz NOT NULL DEFAULT now()
);
"""

INDEXES = r"""
CREATE INDEX login_account ON login (account);
CREATE INDEX token_login ON token (login);
CREATE INDEX login_attempt_username ON login_attempt (username);
CREATE INDEX login_attempt_address ON login_attempt (address);
CREATE UNIQUE INDEX agent_one_default ON agent (is_default) WHERE is_default;
CREATE UNIQUE INDEX model_one_default ON model (is_default) WHERE is_default;

CREATE INDEX session_newest ON session (owner, status, updated_at DESC, id DESC)
    WHERE deleted_at IS NULL AND parent IS NULL;
CREATE INDEX session_newest_by_mode
    ON session (owner, status, execution_mode, updated_at DESC, id DESC)
    WHERE deleted_at IS NULL AND parent IS NULL;
CREATE INDEX session_workspace ON session (owner, workspace text_pattern_ops)
    WHERE deleted_at IS NULL AND parent IS NULL AND workspace IS NOT NULL;
CREATE INDEX session_newest_side_task ON session (owner, status, updated_at DESC, id DESC)
    WHERE deleted_at IS NULL AND kind = 'SIDE_TASK';
CREATE INDEX session_parent ON session (parent) WHERE parent IS NOT NULL;
CREATE INDEX session_root ON session ((ancestors[1]))
    WHERE deleted_at IS NULL AND parent IS NOT NULL;
CREATE INDEX session_deleted ON session (deleted_at) WHERE deleted_at IS NOT NULL;
CREATE INDEX message_body ON message (body);
CREATE INDEX todo_session ON todo (session);
CREATE INDEX idempotency_key_created_at ON idempotency_key (created_at);

CREATE UNIQUE INDEX run_one_live ON run (session) WHERE ended_at IS NULL;
CREATE INDEX run_live_by_owner ON run (owner) WHERE ended_at IS NULL;
CREATE INDEX run_unpruned ON run (ended_at) WHERE ended_at IS NOT NULL AND NOT pruned;
CREATE INDEX log_batch_position ON log_batch (session, last);
CREATE INDEX request_run ON request (run);

-- Trigrams need three characters, and most Chinese words have two: those go by single characters.
CREATE EXTENSION IF NOT EXISTS pg_trgm;
CREATE FUNCTION non_ascii_characters(text) RETURNS text[]
    LANGUAGE sql IMMUTABLE PARALLEL SAFE
    RETURN CASE WHEN octet_length($1) = length($1) THEN '{}'::text[]
        ELSE string_to_array(regexp_replace($1, '[\x01-\x7f]+', '', 'g'), NULL) END;
CREATE INDEX session_title_trigrams ON session USING gin (title gin_trgm_ops)
    WITH (gin_pending_list_limit = 256) WHERE deleted_at IS NULL AND parent IS NULL;
CREATE INDEX body_trigrams ON body USING gin (content gin_trgm_ops)
    WITH (gin_pending_list_limit = 1024) WHERE tool_call_id IS NULL;
CREATE INDEX body_characters ON body USING gin (non_ascii_characters(content))
    WITH (gin_pending_list_limit = 1024) WHERE tool_call_id IS NULL;
"""

DEFAULT_AGENT = """
INSERT INTO agent (name, description, system_prompt, is_default) VALUES (
    'Mao', 'A general assistant',
    'You are a careful, concise assistant. Answer in the language that the user writes in.', true
);
"""


async def forwards() -> MigrationManager:
    async def create() -> None:
        await DB.run_script(TABLES + INDEXES + DEFAULT_AGENT)

    manager = MigrationManager(migration_id=ID, app_name="mao", description=DESCRIPTION)
    manager.add_raw(create)
    return manager
