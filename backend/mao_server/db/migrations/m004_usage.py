"""Adds a row for each model call."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m004_usage"
DESCRIPTION = "Tokens and cost of model calls"

SCRIPT = """
CREATE TABLE model_call (
    id bigserial PRIMARY KEY,
    call_id uuid NOT NULL UNIQUE,
    owner bigint NOT NULL,
    session bigint NOT NULL,
    model text NOT NULL,
    input_tokens bigint NOT NULL,
    cached_tokens bigint NOT NULL,
    cache_write_tokens bigint NOT NULL,
    output_tokens bigint NOT NULL,
    reasoning_tokens bigint NOT NULL,
    is_estimated boolean NOT NULL,
    cost_usd numeric,
    created_at timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX model_call_session ON model_call (session);
CREATE INDEX model_call_created_at ON model_call (created_at);
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, SCRIPT)
