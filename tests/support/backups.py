"""Test data for backups, and a table dump for comparing two databases."""

from mao_server.backup import TRANSIENT_TABLES
from tests.support.server import fetch_rows

SPECIAL_CHARACTERS = 'tab\t newline\n return\r \\N \\.\n\\.\n "quotes" 登录 👩‍💻'


async def import_sample_session(user):
    messages = [
        {
            "role": "USER",
            "content": SPECIAL_CHARACTERS,
            "createdAt": "2020-02-29T01:02:03.456789+08:00",
        },
        {"role": "ASSISTANT", "content": "x" * 100_000, "thinkingContent": ""},
    ]
    side_task = {"format": "mao-session/1", "messages": messages}
    return await user.import_session(
        messages=messages,
        todos=[{"content": SPECIAL_CHARACTERS}],
        sideTasks=[side_task],
        rewinds=[{"messages": messages, "previousMessageCount": 0}],
    )


async def dump_tables(database_url):
    """Return the rows of all tables in the catalog that a backup must reproduce."""
    tables = await fetch_rows(
        database_url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'"
    )
    return {
        name: [dict(row) for row in await fetch_rows(database_url, f'TABLE "{name}" ORDER BY 1')]
        for (name,) in tables
        if name not in {"migration", *TRANSIENT_TABLES}
    }
