"""Adds a row for each conversation that was imported from another agent."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m007_imports"
DESCRIPTION = "Imports from other agents"

SCRIPT = """
CREATE TABLE import_record (
    id bigserial PRIMARY KEY,
    owner bigint NOT NULL REFERENCES account ON DELETE CASCADE,
    origin text NOT NULL,
    session bigint NOT NULL,
    version text,
    digest text NOT NULL,
    title_digest text NOT NULL,
    message_count integer NOT NULL,
    last_body bigint,
    CONSTRAINT import_record_origin UNIQUE (owner, origin)
);
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, SCRIPT)
