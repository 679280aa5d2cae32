"""History pages and message search."""

from bisect import bisect_left, bisect_right
from operator import attrgetter

import msgspec

from mao_mock.simulation.account import SessionRecord
from mao_protocol import search
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import Message, MessageMatch, MessagePage, SearchHit
from mao_protocol.wire import encode_json


def read_page(
    messages: list[Message],
    *,
    round_limit: int,
    message_limit: int,
    before_id: int,
    from_id: int,
    from_round: int,
    is_numbered: bool,
) -> MessagePage:
    """Read forward if `from_id` or `from_round` is not 0, and else backward from `before_id`."""
    starts = [index for index, message in enumerate(messages) if message.role == "USER"]
    if from_round > max(len(starts), 1):
        message = f"fromRound: the session has {len(starts)} rounds, not {from_round}"
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    if is_forward := bool(from_id or from_round):
        first = bisect_left(messages, from_id, key=attrgetter("id"))
        first = starts[from_round - 1] if from_round > 1 else first
        later_starts = starts[bisect_right(starts, first) :][round_limit - 1 :]
        end = min(*later_starts[:1], first + message_limit, len(messages))
    else:
        end = bisect_left(messages, before_id, key=attrgetter("id"))
        first = max(end - message_limit, 0)
        page_starts = [index for index in starts if first <= index < end]
        first = page_starts[-round_limit] if len(page_starts) > round_limit else first
    page = MessagePage(messages[first:end], first > 0, messages[first].id if first < end else None)
    if is_forward and end < len(messages):
        page.next_from_message_id = messages[end].id
    if is_numbered:
        page.earlier_round_count, page.round_count = bisect_left(starts, first), len(starts)
    return page


def find_message(
    messages: list[Message], keyword: str, start_id: int, *, is_backward: bool
) -> MessageMatch:
    if not keyword:
        raise ApiError(ErrorReason.MISSING_PARAMETER, "keyword is missing.")
    for message in reversed(messages) if is_backward else messages:
        if not start_id or (message.id < start_id if is_backward else message.id > start_id):
            changes = message.file_changes and encode_json(message.file_changes).decode()
            texts = message.content, message.thinking_content, message.tool_calls, changes
            if any(search.contains_terms(text, [keyword]) for text in texts if text):
                return MessageMatch(message.id)
    return MessageMatch()


def search_records(records: list[SessionRecord], keyword: str, query: str) -> list[SearchHit]:
    """Match `keyword` literally in messages, or all terms of `query` in a message or a title."""
    if keyword and query:
        raise ApiError(ErrorReason.INVALID_PARAMETER, "keyword cannot be combined with terms.")
    if not (terms := search.split_terms(query) or list(filter(None, [keyword.strip()]))):
        raise ApiError(ErrorReason.MISSING_PARAMETER, "keyword is missing.")
    hits = []
    for record in records:
        texts: list[tuple[dict[str, int], str]] = [({}, record.session.title)] if query else []
        for rewind in record.rewinds:
            undone = (m for m in rewind.export.messages if m.role != "TOOL")
            texts += (({"rewindId": rewind.id}, m.content) for m in undone)
        own_messages = (m for m in record.messages if m.role != "TOOL" and not m.inherited)
        texts += (({"messageId": m.id}, m.content) for m in own_messages)
        for location, text in reversed(texts):
            if search.contains_terms(text, terms):
                snippet = _build_snippet(text, max(terms, key=len), is_word_aligned=bool(query))
                fields = {"snippet": snippet, **location}
                hits.append(
                    msgspec.convert(msgspec.to_builtins(record.session) | fields, SearchHit)
                )
                break
    return hits


def _build_snippet(text: str, term: str, *, is_word_aligned: bool) -> str:
    margin = search.TERMS_CONTEXT_CHARS if is_word_aligned else search.KEYWORD_CONTEXT_CHARS
    offset = text.casefold().index(term.casefold())
    start, end = max(offset - margin, 0), offset + len(term) + margin
    return search.format_snippet(
        text[start:end], start > 0, end < len(text), is_word_aligned=is_word_aligned
    )
