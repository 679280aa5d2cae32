"""Random access to a session's history, with the same results on every server."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mao_agent.client.rest import RestClient
from mao_agent.errors import CliError
from mao_agent.output.i18n import ngettext
from mao_protocol.errors import ErrorReason
from mao_protocol.limits import ROUNDS_PER_PAGE
from mao_protocol.objects import Message, MessagePage

_PAGE_MESSAGES = 100
_MAX_WINDOW_MESSAGES = 2000


class HistoryWindow(NamedTuple):
    """Consecutive messages of a session."""

    messages: list[Message]
    earlier_round_count: int  # the rounds that start before `messages`
    round_count: int
    has_earlier: bool = False
    next_id: int | None = None  # of the message that follows `messages`


def count_rounds(messages: Iterable[Message]) -> int:
    return sum(message.role == "USER" for message in messages)


def build_complete_window(messages: list[Message]) -> HistoryWindow:
    return HistoryWindow(messages, 0, count_rounds(messages))


def get_json_safe_part(text: str) -> str:
    """Return the longest part of `text` that JSON does not escape. Tool calls are JSON text."""
    return max(re.split(r'["\\]', text), key=len) or text[:1]


class HistoryReader:
    """Reads all pages at once from a server that does not number rounds, such as Mao's."""

    def __init__(self, rest: RestClient, session_id: int, messages: list[Message] | None = None):
        """With `messages`, read those and make no request."""
        self._rest, self._session_id = rest, session_id
        self._complete_window = None if messages is None else build_complete_window(messages)

    def read_last_window(self) -> HistoryWindow:
        return self._read_window()

    def read_round_window(self, number: int) -> HistoryWindow:
        try:
            window = self._read_window(fromRound=number)
        except CliError as error:
            if error.reason != ErrorReason.INVALID_PARAMETER:
                raise
            window = self._read_window()
        if number > window.round_count:
            message = ngettext(
                "This session has only {count} round.",
                "This session has only {count} rounds.",
                window.round_count,
            )
            raise CliError(message)
        return window

    def read_message_window(self, message_id: int) -> HistoryWindow:
        window = self._read_window(fromMessageId=message_id)
        return self.extend_backward(window) if window.has_earlier else window

    def extend_backward(self, window: HistoryWindow) -> HistoryWindow:
        page = self._fetch_page(beforeMessageId=window.messages[0].id)
        messages = page.messages + window.messages
        dropped = messages[_MAX_WINDOW_MESSAGES:]
        return HistoryWindow(
            messages[:_MAX_WINDOW_MESSAGES],
            window.earlier_round_count - count_rounds(page.messages),
            window.round_count,
            page.has_more,
            dropped[0].id if dropped else window.next_id,
        )

    def extend_forward(self, window: HistoryWindow) -> HistoryWindow:
        page = self._fetch_page(fromMessageId=window.next_id)
        messages = window.messages + page.messages
        dropped = messages[:-_MAX_WINDOW_MESSAGES]
        return HistoryWindow(
            messages[-_MAX_WINDOW_MESSAGES:],
            window.earlier_round_count + count_rounds(dropped),
            max(window.round_count, window.earlier_round_count + count_rounds(messages)),
            window.has_earlier or bool(dropped),
            page.next_from_message_id,
        )

    def find_message(self, text: str, start_id: int | None, is_backward: bool) -> int | None:
        """Return the nearest message that may contain `text`. The caller verifies the match."""
        return self._rest.find_message(
            self._session_id, get_json_safe_part(text), start_id, is_backward
        )

    def _read_window(self, **query: int) -> HistoryWindow:
        if self._complete_window:
            return self._complete_window
        page = self._fetch_page(numbered=True, **query)
        if page.round_count is not None and page.earlier_round_count is not None:
            counts = page.earlier_round_count, page.round_count
            return HistoryWindow(page.messages, *counts, page.has_more, page.next_from_message_id)
        messages = page.messages
        while page.has_more and page.messages:
            page = self._fetch_page(beforeMessageId=messages[0].id)
            messages[:0] = page.messages
        self._complete_window = build_complete_window(messages)
        return self._complete_window

    def _fetch_page(self, **query: int | None) -> MessagePage:
        return self._rest.get_message_page(
            self._session_id, roundLimit=ROUNDS_PER_PAGE, messageLimit=_PAGE_MESSAGES, **query
        )
