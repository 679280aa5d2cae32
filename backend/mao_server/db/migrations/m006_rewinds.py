"""Stores undone rounds outside `message`, so that positions there stay contiguous."""

from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.migrations import build_sql_migration

ID = "m006_rewinds"
DESCRIPTION = "Undone rounds"

# The triggers make `rewind.bodies` count as references in the purges of every node, including a
# node of an earlier version. Per statement, they need no index on the array's elements.
SCRIPT = """
CREATE TABLE rewind (
    id bigserial PRIMARY KEY,
    session bigint NOT NULL REFERENCES session ON DELETE CASCADE,
    owner bigint NOT NULL,
    position integer NOT NULL,
    previous_time timestamptz,
    roles text[] NOT NULL,
    bodies bigint[] NOT NULL,
    times timestamptz[] NOT NULL,
    session_state text
);
ALTER TABLE rewind ALTER roles SET STORAGE EXTERNAL, ALTER bodies SET STORAGE EXTERNAL,
    ALTER times SET STORAGE EXTERNAL;
CREATE INDEX rewind_session ON rewind (session);
CREATE INDEX rewind_owner ON rewind (owner);

CREATE OR REPLACE FUNCTION keep_undone_bodies() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    -- A concurrent redo moves a reference from `rewind` to `message`, so check both.
    INSERT INTO body SELECT * FROM deleted_body
    WHERE id IN (
        SELECT unnest(bodies) FROM rewind WHERE owner IN (SELECT owner FROM deleted_body)
        UNION SELECT body FROM message WHERE body = ANY(ARRAY(SELECT id FROM deleted_body))
    );
    RETURN NULL;
END $$;
CREATE TRIGGER keep_undone_bodies AFTER DELETE ON body REFERENCING OLD TABLE AS deleted_body
    FOR EACH STATEMENT EXECUTE FUNCTION keep_undone_bodies();

CREATE OR REPLACE FUNCTION delete_undone_bodies() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM body WHERE id = ANY(OLD.bodies)
        AND NOT EXISTS (SELECT FROM message WHERE message.body = body.id OFFSET 0);
    RETURN NULL;
END $$;
CREATE TRIGGER delete_undone_bodies AFTER DELETE ON rewind
    FOR EACH ROW EXECUTE FUNCTION delete_undone_bodies();
"""


async def forwards() -> MigrationManager:
    return build_sql_migration(ID, DESCRIPTION, SCRIPT)
