"""Searching sessions by message content."""

from mao_protocol import limits, search
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import ArchiveStatus, SearchHit, SearchResult
from mao_protocol.wire import sanitize_text
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.sessions import keywords
from mao_server.sessions.listing import decode_cursor, encode_cursor
from mao_server.sessions.search_matches import Match, find_matches

# Folding can change the length of the text before the match (ß becomes ss), hence `corrected`.
_SELECT_HITS = Statement("""
    SELECT session.id, session.title, session.kind, session.parent, hit.updated_at,
        session.phase, (SELECT name FROM agent WHERE id = session.agent), session.execution_mode,
        session.workspace, hit.message, hit.rewind,
        substr(matched.text, greatest(corrected.at - $context, 1),
            least(corrected.at - 1, $context) + length($term) + $context) AS snippet,
        corrected.at - 1 > $context AS has_prefix,
        corrected.at - 1 + length($term) + $context < length(matched.text) AS has_suffix
    FROM unnest(
        $updated_at::timestamptz[], $session_id::bigint[], $message_id::bigint[],
        $body_id::bigint[], $rewind_id::bigint[]
    ) hit (updated_at, id, message, body, rewind),
    LATERAL (SELECT * FROM session WHERE id = hit.id OFFSET 0) session,
    LATERAL (
        SELECT coalesce((SELECT content FROM body WHERE id = hit.body), session.title) OFFSET 0
    ) matched (text),
    LATERAL (SELECT strpos(fold_text(matched.text), fold_text($term)) OFFSET 0) folded (at),
    LATERAL (SELECT left(matched.text, folded.at) OFFSET 0) prefix (text),
    LATERAL (
        SELECT greatest(folded.at + length(prefix.text) - length(fold_text(prefix.text)), 1)
        OFFSET 0
    ) corrected (at)
    ORDER BY hit.updated_at DESC, hit.id DESC
""")


async def search_messages(
    owner_id: int, status: ArchiveStatus, keyword: str | None, query: str | None, cursor: str | None
) -> SearchResult:
    """Match `keyword` literally in messages, or all terms of `query` in a message or a title."""
    if keyword and query:
        raise ApiError(ErrorReason.INVALID_PARAMETER, "keyword: cannot be combined with terms")
    text = sanitize_text(query or keyword or "").strip()
    terms = search.split_terms(text) if query else [text] * bool(text)
    if not terms:
        name = "terms" if query else "keyword"
        raise ApiError(ErrorReason.MISSING_PARAMETER, f"{name}: must not be blank")
    values = {
        "owner": owner_id,
        "status": status,
        "patterns": [keywords.build_substring_pattern(term) for term in terms],
        **(decode_cursor(cursor) if cursor else {"after": None, "after_id": None}),
    }
    traits = tuple(map(keywords.classify_term, terms))
    if not (matches := await find_matches(traits, values, include_titles=bool(query))):
        return SearchResult([])
    page, has_more = matches[: limits.SEARCH_HITS], len(matches) > limits.SEARCH_HITS
    rows = await _SELECT_HITS.fetch_rows(
        term=max(terms, key=len),
        context=search.TERMS_CONTEXT_CHARS if query else search.KEYWORD_CONTEXT_CHARS,
        **dict(zip(Match._fields, zip(*page, strict=True), strict=True)),
    )
    hits = [_build_hit(row, is_word_aligned=bool(query)) for row in rows]
    return SearchResult(hits, encode_cursor(hits[-1]) if hits and has_more else None)


def _build_hit(row: Row, *, is_word_aligned: bool) -> SearchHit:
    snippet = search.format_snippet(
        row["snippet"], row["has_prefix"], row["has_suffix"], is_word_aligned=is_word_aligned
    )
    return SearchHit(row["id"], row["title"], snippet, *row[2:11])
