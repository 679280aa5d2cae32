"""Records the tool call of a request, and whether its client is waiting for an approval."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m005_request_calls"
DESCRIPTION = "Tool calls that have not started"

SCRIPT = """
ALTER TABLE request
    ADD COLUMN tool_call_id text,
    ADD COLUMN deferred boolean NOT NULL DEFAULT false;
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, SCRIPT)
