"""The engine, prepared statements and migrations."""

MIN_POSTGRES_MAJOR = 15
