"""Queries compiled once, which halves their cost on hot paths."""

import re
from typing import Any

from piccolo.query.base import Query
from piccolo.querystring import QueryString

from mao_server.db.engine import DB, Row

_PARAMETER = re.compile(r"\B\$([a-z_]+)")  # not the "session$agent" of a Piccolo join


def bind_parameter(name: str) -> Any:
    """Return a placeholder for a Piccolo query; `name` is bound when the statement executes."""
    return QueryString(f"${name}")


def bind_any(name: str) -> Any:
    """Return an `ANY($name)` placeholder, for comparing a column to a list with `==`."""
    return QueryString(f"ANY(${name})")


class Statement:
    """A Piccolo query with placeholders, or raw SQL with `$name` parameters."""

    def __init__(self, query: Query[Any, Any] | str) -> None:
        sql, self._constants = (
            (query, []) if isinstance(query, str) else query.querystrings[0].compile_string()
        )
        self._names = list(dict.fromkeys(_PARAMETER.findall(sql)))
        offset = len(self._constants) + 1
        self.sql = _PARAMETER.sub(lambda match: f"${offset + self._names.index(match[1])}", sql)

    async def fetch_rows(self, **values: Any) -> list[Row]:
        arguments = [values[name] for name in self._names]
        return await DB.fetch_rows(self.sql, [*self._constants, *arguments])

    async def fetch_row(self, **values: Any) -> Row | None:
        return next(iter(await self.fetch_rows(**values)), None)

    async def fetch_value(self, **values: Any) -> Any:
        row = await self.fetch_row(**values)
        return None if row is None else row[0]


# A generic plan ignores the selectivity of a keyword or workspace. Scoped to the transaction.
FORCE_CUSTOM_PLAN = Statement("SET LOCAL plan_cache_mode = force_custom_plan")
