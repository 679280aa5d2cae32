"""Backups: a zip archive of a manifest and COPY data, portable across PostgreSQL versions."""

import os
import zipfile
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any, Literal, NamedTuple

import msgspec
from piccolo.table import sort_table_classes

from mao_protocol.phases import BUSY_PHASES
from mao_protocol.wire import WireStruct, decode_json, encode_json
from mao_server.db.engine import DB
from mao_server.db.indexes import INDEXES, OBSOLETE_INDEXES
from mao_server.db.migrate import LOCK_NAME, MIGRATION_NAMES, fetch_schema_version, migrate_through
from mao_server.db.piccolo_app import APP_CONFIG
from mao_server.errors import CommandError

# Every other table is backed up. A test checks that none of those references one of these.
TRANSIENT_TABLES = {"run", "log_batch", "request", "idempotency_key", "login_attempt"}

_MANIFEST_NAME = "manifest.json"
_TABLES = {table._meta.tablename: table for table in sort_table_classes(APP_CONFIG.table_classes)}
_STORED_COLUMNS = """
    SELECT attname FROM pg_attribute
    WHERE attrelid = to_regclass(quote_ident($1)) AND attname = ANY($2) AND attgenerated = ''
    ORDER BY attnum"""
_ID_SEQUENCE = "pg_get_serial_sequence(quote_ident($1), 'id')"
_HAS_LIVE_RUN = """
    SELECT EXISTS (SELECT FROM run WHERE ended_at IS NULL AND heartbeat_at > now() - interval '5 s')
"""
_FAIL_BUSY_SESSIONS = """
    UPDATE session SET phase = 'FAILED', pending_approvals = 0, pending_questions = 0,
        started_at = NULL, last_error = 'This run was under way when the backup was made.'
    WHERE phase = ANY($1)"""


class Manifest(WireStruct):
    format: Literal["mao-backup/1"]
    schema: str
    last_ids: dict[str, int]  # sequence values by table, so that purged ids are not reused
    columns: dict[str, list[str]] = msgspec.field(default_factory=dict)  # default: all


class Backup(NamedTuple):
    archive: zipfile.ZipFile
    manifest: Manifest


async def write_backup(path: Path) -> int:
    """Write a consistent snapshot to `path` atomically. Return the session count."""
    if path.exists():
        raise CommandError(f"{path} already exists. Choose another file name.")
    if not path.parent.is_dir():
        raise CommandError(f"There is no directory {path.parent}.")
    with NamedTemporaryFile(dir=path.parent, prefix=".mao-backup-", delete=False) as file:
        try:
            with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
                session_count = await _dump_tables(archive)
            file.flush()
            os.fsync(file)
            os.rename(file.name, path)
        finally:
            Path(file.name).unlink(missing_ok=True)
    return session_count


@contextmanager
def open_backup(path: Path) -> Iterator[Backup]:
    """Read the manifest of `path`. Corruption found within the block raises `CommandError` too."""
    try:
        with zipfile.ZipFile(path) as archive:
            manifest = decode_json(archive.read(_MANIFEST_NAME), Manifest)
            if manifest.schema not in MIGRATION_NAMES:
                raise CommandError(
                    f"{path} has a newer schema ({manifest.schema}) than this server. "
                    "Upgrade mao-sessions on this machine."
                )
            yield Backup(archive, manifest)
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, msgspec.DecodeError) as error:
        raise CommandError(
            f"{path} is corrupt, or not a backup that this version reads ({error}). "
            "Nothing was changed."
        ) from None


async def restore_backup(backup: Backup, check_target: Callable[[], Awaitable[None]]) -> int:
    """Recreate the backup's schema, load it and migrate, in one transaction.

    `check_target` runs while the old tables are locked. Return the session count.
    """
    archive, manifest = backup
    async with DB.hold_lock(LOCK_NAME), _open_transaction() as connection:
        if await fetch_schema_version():
            await connection.execute(f"LOCK {await _fetch_table_list()}")
            await check_target()
            await _drop_schema(connection)
        await migrate_through(manifest.schema)
        for name in OBSOLETE_INDEXES:
            await connection.execute(f"DROP INDEX IF EXISTS {name}")
        await connection.execute(f"TRUNCATE {await _fetch_table_list()}")  # seeded rows
        for name in await _fetch_backup_columns():
            with archive.open(f"{name}.copy") as source:
                columns = manifest.columns.get(name)
                await connection.copy_to_table(name, columns=columns, source=source)
            last_id = max(manifest.last_ids[name], 1)
            await connection.execute(f"SELECT setval({_ID_SEQUENCE}, $2)", name, last_id)
        await migrate_through(MIGRATION_NAMES[-1])
        for name, definition in INDEXES.items():
            await connection.execute(f"CREATE INDEX {name} {definition}")
        await connection.execute(_FAIL_BUSY_SESSIONS, list(BUSY_PHASES))
        await connection.execute(f"ANALYZE {await _fetch_table_list()}")
        return await count_sessions()


async def count_sessions() -> int:
    return int((await DB.fetch_rows("SELECT count(*) FROM session WHERE deleted_at IS NULL"))[0][0])


async def _dump_tables(archive: zipfile.ZipFile) -> int:
    async with _open_transaction() as connection:
        await connection.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY")
        if not (schema := await fetch_schema_version()):
            raise CommandError("This database contains nothing to back up. Check MAO_DATABASE_URL.")
        manifest = Manifest("mao-backup/1", schema, {}, await _fetch_backup_columns())
        for name, columns in manifest.columns.items():
            with archive.open(f"{name}.copy", "w", force_zip64=True) as output:
                await connection.copy_from_table(name, columns=columns, output=output)
            last_id_sql = f"SELECT pg_sequence_last_value({_ID_SEQUENCE})"
            manifest.last_ids[name] = await connection.fetchval(last_id_sql, name) or 0
        archive.writestr(_MANIFEST_NAME, encode_json(manifest))
        return await count_sessions()


async def _drop_schema(connection: Any) -> None:
    if await connection.fetchval(_HAS_LIVE_RUN):
        raise CommandError("A server has an active run in this database. Stop the server first.")
    # Migrations after the first use CREATE OR REPLACE FUNCTION.
    await connection.execute(
        f"DROP TABLE migration, {await _fetch_table_list()};"
        "DROP FUNCTION IF EXISTS non_ascii_characters CASCADE"
    )


async def _fetch_columns() -> dict[str, list[str]]:
    """Return the columns by table that the database's schema has, referenced tables first."""
    columns = {}
    for name, table in _TABLES.items():
        known_names = [column._meta.db_column_name for column in table._meta.columns]
        if rows := await DB.fetch_rows(_STORED_COLUMNS, [name, known_names]):
            columns[name] = [row[0] for row in rows]
    return columns


async def _fetch_backup_columns() -> dict[str, list[str]]:
    columns = await _fetch_columns()
    return {name: names for name, names in columns.items() if name not in TRANSIENT_TABLES}


async def _fetch_table_list() -> str:
    return ", ".join(f'"{name}"' for name in await _fetch_columns())


@asynccontextmanager
async def _open_transaction() -> AsyncIterator[Any]:
    """Yield the asyncpg connection of a transaction that has no timeouts."""
    async with DB.transaction():
        await DB.run_script(
            "SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL statement_timeout = 0;"
            " SET LOCAL DateStyle = ISO"
        )
        transaction = DB.current_transaction.get()
        assert transaction
        yield transaction.connection
