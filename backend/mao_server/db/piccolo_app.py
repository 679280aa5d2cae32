from piccolo.conf.apps import AppConfig, table_finder

from mao_server.db.migrate import APP_NAME, MIGRATIONS_PATH

APP_CONFIG = AppConfig(
    app_name=APP_NAME,
    migrations_folder_path=MIGRATIONS_PATH,
    table_classes=table_finder(
        [f"mao_server.{domain}.tables" for domain in ("accounts", "catalog", "sessions", "runs")],
        exclude_imported=True,
    ),
)
