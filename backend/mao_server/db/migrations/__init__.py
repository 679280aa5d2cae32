from piccolo.apps.migrations.auto.migration_manager import MigrationManager

from mao_server.db.engine import DB


def build_sql_migration(migration_id: str, description: str, script: str) -> MigrationManager:
    async def run_script() -> None:
        await DB.run_script(script)

    manager = MigrationManager(migration_id=migration_id, app_name="mao", description=description)
    manager.add_raw(run_script)
    return manager
