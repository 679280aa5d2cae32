"""Sums over `model_call`. A row belongs to the session that made the call, never to a copy."""

from datetime import datetime
from typing import NamedTuple

from piccolo.querystring import QueryString

from mao_protocol.objects import Usage
from mao_server.db.statement import Statement

# In the order of the fields of `Usage`.
_SUMS = """
    count(*), count(*) FILTER (WHERE is_estimated), sum(input_tokens)::bigint,
    sum(cached_tokens)::bigint, sum(cache_write_tokens)::bigint, sum(output_tokens)::bigint,
    sum(reasoning_tokens)::bigint,
    CASE WHEN count(cost_usd) = count(*) THEN sum(cost_usd)::float8 END,
    coalesce(sum(cost_usd), 0)::float8"""
SESSION_USAGE = QueryString(f"""(
    SELECT ROW({_SUMS}) FROM model_call WHERE model_call.session = session.id HAVING count(*) > 0
) AS usage""")
_SUM_BY_USER_AND_MODEL = Statement(f"""
    SELECT username, model, {_SUMS} FROM model_call LEFT JOIN account ON account.id = owner
    WHERE model_call.created_at >= coalesce($since::timestamptz, '-infinity')
        AND model_call.created_at < coalesce($until::timestamptz, 'infinity')
    GROUP BY username, model ORDER BY username, model""")


class UsageRow(NamedTuple):
    username: str | None  # None for removed users
    model: str
    usage: Usage


async def fetch_usage_report(since: datetime | None, until: datetime | None) -> list[UsageRow]:
    rows = await _SUM_BY_USER_AND_MODEL.fetch_rows(since=since, until=until)
    return [UsageRow(username, model, Usage(*sums)) for username, model, *sums in rows]
