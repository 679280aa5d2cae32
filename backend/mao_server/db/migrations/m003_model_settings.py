"""Adds the provider and the reasoning effort of a model, and marks a default context window."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m003_model_settings"
DESCRIPTION = "Providers and reasoning effort"

# The first schema stored 256000 when `--context-window` was omitted.
SCRIPT = """
ALTER TABLE model
    ADD COLUMN provider text NOT NULL DEFAULT 'openai-compatible',
    ADD COLUMN reasoning_effort text,
    ADD COLUMN is_window_default boolean NOT NULL DEFAULT false;
UPDATE model SET is_window_default = true WHERE context_window = 256000;
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, SCRIPT)
