"""Shared column types. Piccolo's own nullable columns default to 0, '' or now, not NULL."""

from typing import Any

from piccolo.columns import BigSerial, ForeignKey, OnDelete, Text, Timestamptz


def define_primary_key() -> BigSerial:
    return BigSerial(primary_key=True)


def define_nullable_text() -> Text:
    return Text(null=True, default=None)


def define_nullable_timestamp() -> Timestamptz:
    return Timestamptz(null=True, default=None)


def define_foreign_key(table: Any, *, index: bool = False) -> ForeignKey[Any]:
    """Return a non-null foreign key with ON DELETE CASCADE."""
    return ForeignKey(table, null=False, on_delete=OnDelete.cascade, index=index)
