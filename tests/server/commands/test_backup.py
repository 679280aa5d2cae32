import zipfile

from mao_server import backup
from tests.support.admin import run_failing_command, run_successful_command
from tests.support.backups import (
    SPECIAL_CHARACTERS,
    dump_tables,
    import_sample_session,
)
from tests.support.model import embed_replies, generate_marker
from tests.support.release import RELEASE_BACKUP
from tests.support.server import create_database, fetch_rows


async def test_backup_covers_every_stored_column(database_url, run_sql, tmp_path):
    run_successful_command(database_url, "backup", tmp_path / "mao.zip")
    with backup.open_backup(tmp_path / "mao.zip") as (_, manifest):
        actual = {(table, name) for table, names in manifest.columns.items() for name in names}
    columns_sql = """SELECT table_name, column_name FROM information_schema.columns
        WHERE table_schema = 'public' AND is_generated = 'NEVER' AND table_name <> ALL($1)"""
    expected = await run_sql(columns_sql, ["migration", *backup.TRANSIENT_TABLES])
    assert actual == set(map(tuple, expected))
    references_sql = """SELECT conname FROM pg_constraint
        WHERE confrelid::regclass::text = ANY($1) AND conrelid::regclass::text <> ALL($1)"""
    assert await run_sql(references_sql, list(backup.TRANSIENT_TABLES)) == []


async def test_restore_reproduces_data_and_is_usable(
    fresh_database, cluster_url, start_server, user_factory, tmp_path
):
    user = user_factory(start_server(fresh_database))
    session, purged_session = await import_sample_session(user), await user.create_session()
    await user.delete(f"/sessions/{purged_session['id']}", purge=1)
    backup_path, target_url = tmp_path / "mao.zip", create_database(cluster_url)

    assert "Wrote 2 sessions" in run_successful_command(fresh_database, "backup", backup_path)
    assert backup_path.stat().st_mode & 0o777 == 0o600
    assert "Restored 2 sessions" in run_successful_command(target_url, "restore", backup_path)
    assert await dump_tables(target_url) == await dump_tables(fresh_database)

    user = user.with_server(start_server(target_url))
    assert (await user.fetch_history(session["id"]))[0]["content"] == SPECIAL_CHARACTERS
    assert (await user.get("/sessions/search", keyword="登录"))["items"]
    assert (await user.create_session())["id"] > purged_session["id"]
    frames = await (await user.open_socket()).run_turn(session["id"], "again")
    assert frames[-1]["data"]["phase"] == "COMPLETED"

    assert "--force" in run_failing_command(target_url, "restore", backup_path)
    assert "Stop it first" in run_failing_command(target_url, "restore", backup_path, "--force")
    assert "exists" in run_failing_command(target_url, "backup", backup_path)


async def test_active_run_is_restored_as_failed(
    user, model, database_url, fresh_database, tmp_path
):
    session, gate, socket = await user.create_session(), generate_marker(), await user.open_socket()
    await socket.send_message(session["id"], embed_replies("slow", {"text": "late", "gate": gate}))
    await socket.read_until_type("session_status", phase="RUNNING")
    run_successful_command(database_url, "backup", tmp_path / "mao.zip")
    model.release_gate(gate)
    run_successful_command(fresh_database, "restore", tmp_path / "mao.zip")
    phase_sql = "SELECT phase, started_at FROM session WHERE id = $1"
    assert tuple(*await fetch_rows(fresh_database, phase_sql, session["id"])) == ("FAILED", None)


async def test_corrupt_backup_leaves_database_unchanged(
    user, database_url, fresh_database, tmp_path
):
    await import_sample_session(user)
    backup_path, contents_before = tmp_path / "mao.zip", await dump_tables(fresh_database)
    run_successful_command(database_url, "backup", backup_path)
    archive_bytes = backup_path.read_bytes()
    with zipfile.ZipFile(backup_path) as archive:
        zip_info = archive.getinfo("message.copy")
    offset = zip_info.header_offset + 62 + zip_info.compress_size // 2
    flipped_bytes = bytearray(archive_bytes)
    flipped_bytes[offset] ^= 1
    for corrupted in archive_bytes[: len(archive_bytes) // 2], flipped_bytes:
        backup_path.write_bytes(corrupted)
        assert "Nothing was changed" in run_failing_command(fresh_database, "restore", backup_path)
        assert await dump_tables(fresh_database) == contents_before


async def test_backup_rejects_other_schema_version(fresh_database, tmp_path):
    await fetch_rows(fresh_database, "ALTER TABLE session ADD pinned boolean")
    await fetch_rows(
        fresh_database, "INSERT INTO migration (name, app_name) VALUES ('m999', 'mao')"
    )
    assert "newer schema (m999)" in run_failing_command(
        fresh_database, "backup", tmp_path / "mao.zip"
    )


def test_failed_backup_leaves_no_file(cluster_url, tmp_path):
    empty_url = create_database(cluster_url)
    assert "nothing to back up" in run_failing_command(empty_url, "backup", tmp_path / "mao.zip")
    assert list(tmp_path.iterdir()) == []


async def test_restore_refuses_accounts_without_force_and_active_runs_always(fresh_database):
    await fetch_rows(fresh_database, "INSERT INTO account (username) VALUES ('linus')")
    assert "--force" in run_failing_command(fresh_database, "restore", RELEASE_BACKUP)
    run_successful_command(fresh_database, "restore", RELEASE_BACKUP, "--force")
    live_run_sql = """INSERT INTO run (
        session, owner, execution_id, base, checkpoint, position, heartbeat_at
    ) VALUES (1, 1, 'live', 0, 0, 0, 'infinity')"""
    await fetch_rows(fresh_database, live_run_sql)
    assert "active run" in run_failing_command(fresh_database, "restore", RELEASE_BACKUP, "--force")
    names = await fetch_rows(fresh_database, "SELECT username FROM account ORDER BY id")
    assert [name for (name,) in names] == ["ada", "grace"]


async def test_restore_names_what_it_erases_including_deleted_sessions(fresh_database):
    run_successful_command(fresh_database, "restore", RELEASE_BACKUP)
    deleted_rows = await fetch_rows(
        fresh_database, "UPDATE session SET deleted_at = now() RETURNING id"
    )
    expected = f"accounts (2), sessions ({len(deleted_rows)}, including deleted ones)"
    assert expected in run_failing_command(fresh_database, "restore", RELEASE_BACKUP)
    assert expected in run_successful_command(fresh_database, "restore", RELEASE_BACKUP, "--force")
