"""Finding the newest sessions that match a search's terms.

Every join is a lateral subquery with OFFSET 0, which forces one index lookup for each row: the
tables have no statistics for a minute after a first import.
"""

from datetime import datetime
from functools import lru_cache
from typing import Any, NamedTuple

from mao_protocol import limits
from mao_server.db.engine import DB, Row
from mao_server.db.indexes import IS_SEARCHED
from mao_server.db.statement import Statement
from mao_server.sessions.keywords import TermTraits, build_match_condition

type Terms = tuple[TermTraits, ...]


class Match(NamedTuple):
    """A match in the title has only the first two fields."""

    updated_at: datetime
    session_id: int
    message_id: int | None = None
    body_id: int | None = None
    rewind_id: int | None = None


MATCH_LIMIT = limits.SEARCH_HITS + 1  # the last one shows that there is another page
_FIRST_BODY_LIMIT, _FIRST_SESSION_LIMIT, _LIMIT_FACTOR = 500, 100, 4

# The planner underestimates the cost of LIKE, and needs a custom plan to fold each pattern once.
_CONFIGURE_PLANNER = Statement("""
    SELECT set_config('plan_cache_mode', 'force_custom_plan', true),
        set_config('enable_seqscan', 'off', true), EXISTS (SELECT FROM rewind WHERE owner = $owner)
""")
_SCOPE = """
    session.owner = $owner AND session.status = $status AND session.deleted_at IS NULL
    AND session.kind <> 'SUBAGENT' AND ($after::timestamptz IS NULL
        OR (session.updated_at, session.id) < ($after, $after_id))
"""
_NEWEST_FIRST = "ORDER BY session.updated_at DESC, session.id DESC"
_SELECT_NONEMPTY = f"SELECT * FROM session WHERE {_SCOPE} AND message_count > inherited_through"
_NEWEST_SESSIONS = f"""(
    SELECT * FROM (
        ({_SELECT_NONEMPTY} AND parent IS NULL {_NEWEST_FIRST}) UNION ALL
        ({_SELECT_NONEMPTY} AND kind = 'SIDE_TASK' {_NEWEST_FIRST})
    ) session {_NEWEST_FIRST} LIMIT $session_limit
) session"""
_COUNT_SESSIONS = Statement(f"SELECT count(*) FROM {_NEWEST_SESSIONS}")
_RANK_BODIES = Statement(f"""
    SELECT DISTINCT ON (session.updated_at, session.id)
        session.updated_at, session.id, message.id, message.body
    FROM unnest($bodies::bigint[]) matched (body),
    LATERAL (SELECT * FROM message WHERE body = matched.body OFFSET 0) message,
    LATERAL (SELECT * FROM session WHERE id = message.session OFFSET 0) session
    WHERE message.position > session.inherited_through AND {_SCOPE}
    {_NEWEST_FIRST}, message.position DESC LIMIT {MATCH_LIMIT}
""")


@lru_cache
def _build_title_select(terms: Terms) -> Statement:
    return Statement(f"""
        SELECT updated_at, id FROM (
            SELECT * FROM session WHERE deleted_at IS NULL
                AND {build_match_condition("title", terms, is_indexed=True)} OFFSET 0
        ) session WHERE {_SCOPE} {_NEWEST_FIRST} LIMIT {MATCH_LIMIT}
    """)


@lru_cache
def _build_body_select(terms: Terms) -> Statement:
    return Statement(f"""
        SELECT ARRAY(
            SELECT id FROM body WHERE {IS_SEARCHED}
                AND {build_match_condition("content", terms, is_indexed=True)}
            LIMIT $body_limit
        )
    """)


def _build_body_test(terms: Terms, body_id: str) -> str:
    condition = build_match_condition("content", terms, is_indexed=False)
    return f"(SELECT {condition} FROM body WHERE id = {body_id})"


@lru_cache
def _build_recency_scan(terms: Terms) -> Statement:
    return Statement(f"""
        SELECT session.updated_at, session.id, last_match.* FROM {_NEWEST_SESSIONS},
        LATERAL (
            SELECT id, body FROM (
                SELECT id, body FROM message WHERE message.session = session.id
                    AND position > session.inherited_through AND role <> 'TOOL'
                ORDER BY position DESC OFFSET 0
            ) message WHERE {_build_body_test(terms, "message.body")} LIMIT 1
        ) last_match
        {_NEWEST_FIRST} LIMIT {MATCH_LIMIT}
    """)


@lru_cache
def _build_undone_scan(terms: Terms, has_body_ids: bool) -> Statement:
    is_match = "body = ANY($bodies)" if has_body_ids else _build_body_test(terms, "item.body")
    return Statement(f"""
        SELECT DISTINCT ON (session.updated_at, session.id)
            session.updated_at, session.id, NULL::bigint, first_match.body, rewind.id
        FROM rewind, LATERAL (SELECT * FROM session WHERE id = rewind.session OFFSET 0) session,
        LATERAL (
            SELECT body FROM unnest(roles, bodies) item (role, body)
            WHERE role <> 'TOOL' AND {is_match} LIMIT 1
        ) first_match
        WHERE rewind.owner = $owner AND {_SCOPE}
        {_NEWEST_FIRST}, rewind.id DESC LIMIT {MATCH_LIMIT}
    """)


async def find_matches(
    terms: Terms, values: dict[str, Any], *, include_titles: bool
) -> list[Match]:
    """Return one match per session, newest first. A match in the history replaces any other."""
    async with DB.transaction():
        [(*_, has_rewinds)] = await _CONFIGURE_PLANNER.fetch_rows(**values)
        rows = await _build_title_select(terms).fetch_rows(**values) if include_titles else []
        message_rows, body_ids = await _find_messages(terms, values)
        if has_rewinds and body_ids != []:
            statement = _build_undone_scan(terms, has_body_ids=body_ids is not None)
            rows += await statement.fetch_rows(bodies=body_ids, **values)
    matches = {row[1]: Match(*row) for row in rows + message_rows}
    return sorted(matches.values(), reverse=True)[:MATCH_LIMIT]


async def _find_messages(
    terms: Terms, values: dict[str, Any]
) -> tuple[list[Row], list[int] | None]:
    """Return the matches in the history, and the ids of all matching bodies if they are known.

    Ranking all matching bodies is fast for a rare word, and scanning the newest sessions for a word
    that most of them contain. The two alternate with growing limits until one is complete.
    """
    body_limit, session_limit = _FIRST_BODY_LIMIT, _FIRST_SESSION_LIMIT
    while True:
        values = values | {"body_limit": body_limit, "session_limit": session_limit}
        body_ids = await _build_body_select(terms).fetch_value(**values)
        if len(body_ids) < body_limit:
            rows = await _RANK_BODIES.fetch_rows(bodies=body_ids, **values) if body_ids else []
            return rows, body_ids
        rows = await _build_recency_scan(terms).fetch_rows(**values)
        if len(rows) == MATCH_LIMIT or await _COUNT_SESSIONS.fetch_value(**values) < session_limit:
            return rows, None
        body_limit, session_limit = body_limit * _LIMIT_FACTOR, session_limit * _LIMIT_FACTOR
