"""Stores the reason of a session's last error, by which clients translate it."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m008_session_errors"
DESCRIPTION = "Reasons of failed runs"

SCRIPT = """
CREATE TABLE session_error (
    id bigserial PRIMARY KEY,
    session bigint NOT NULL REFERENCES session ON DELETE CASCADE,
    error text NOT NULL,
    reason text NOT NULL,
    CONSTRAINT session_error_session UNIQUE (session)
);
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, SCRIPT)
