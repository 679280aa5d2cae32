"""Decides whether a database is personal, and so may be migrated without being asked."""

from mao_server.db.engine import DB
from mao_server.db.migrate import MIGRATION_NAMES, apply_migrations, fetch_schema_version
from mao_server.errors import CommandError

USERNAME = "me"


async def require_current_schema(*, is_private: bool) -> None:
    """Migrate for the personal server, unless a team's nodes may be using the database."""
    if is_private or not await fetch_schema_version() or not await count_team_accounts():
        await apply_migrations()
    elif schema_error := await check_schema():
        raise schema_error


async def check_schema() -> CommandError | None:
    """Return an error if the schema is outdated."""
    if (version := await fetch_schema_version()) == MIGRATION_NAMES[-1]:
        return None
    return CommandError(
        f"The database has schema {version}, and this program needs {MIGRATION_NAMES[-1]}. "
        "Run `mao-server migrate`, or use the version that serves the database."
    )


async def count_team_accounts() -> int:
    """Count all accounts except the one that the personal server creates for itself."""
    count_sql = "SELECT count(*) FROM account WHERE username <> $1 OR password_hash IS NOT NULL"
    return int((await DB.fetch_rows(count_sql, [USERNAME]))[0][0])
