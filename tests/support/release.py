"""Data that version 0.1.0 wrote. The files are never regenerated or edited."""

import json
from pathlib import Path

import asyncpg

RELEASE_DIRECTORY = Path(__file__).parents[1] / "upgrade" / "0.1.0"
RELEASE_BACKUP = RELEASE_DIRECTORY / "backup.zip"


def read_release_json(name):
    return json.loads((RELEASE_DIRECTORY / name).read_text())


async def load_release_database(database_url):
    connection = await asyncpg.connect(database_url)
    try:
        await connection.execute((RELEASE_DIRECTORY / "database.sql").read_text())
    finally:
        await connection.close()
    return database_url
