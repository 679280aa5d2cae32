"""Assigns each request and frame of a client to the cassette line that it repeats.

A write is a frame, a new socket or a request other than GET. Writes in one queue keep their
recorded order, and writes in different queues are independent.
"""

import re
from bisect import bisect_left
from collections import defaultdict, deque
from difflib import SequenceMatcher

from mao_mock.journal import JournalEntry
from mao_mock.recording.cassette import CassetteLine
from mao_mock.recording.matching import ValueBindings

_CLIENT_KINDS = "request", "open", "client"
_APPROVAL_TYPES = "tool_deferred", "tool_approval"  # in the order in which a client sends them
_SUBSCRIPTION_TYPES = "subscribe", "unsubscribe", "subscribe_inbox"
# Frames that a client sends in reaction to the server, at a time that its user does not control.
_AUTOMATIC_TYPES = (
    *(*_SUBSCRIPTION_TYPES, *_APPROVAL_TYPES),
    *("tool_result", "tool_error", "skill_sync_done", "mcp_tools_report"),
)
SESSION_PATH = re.compile(r"/sessions/(\d+)")


class Expectations:
    def __init__(self, lines: list[CassetteLine]) -> None:
        self.bindings = ValueBindings()
        self.matched: set[CassetteLine] = set()
        self.released_gates: set[str] = set()
        self.indexes = {line: index for index, line in enumerate(lines)}
        self._lines = lines
        self._barriers = [line for line in lines if is_write(line.entry) or line.entry.gate]
        self._passed_count = 0  # the client has passed all of `_barriers[:_passed_count]`
        self._reads: dict[str, list[CassetteLine]] = defaultdict(list)
        self._queues: dict[object, deque[CassetteLine]] = defaultdict(deque)
        self._request_sockets: dict[str, set[int]] = defaultdict(set)  # by `requestId`
        self._drops = {x.entry.ref: x for x in lines if x.entry.kind == "close" and x.entry.status}
        for line in lines:
            if is_read(entry := line.entry):
                self._reads[entry.path].append(line)
            elif is_write(entry):
                self._queues[_get_queue_key(entry)].append(line)
            if request_id := _get_request_id(entry):
                self._request_sockets[request_id].add(entry.ref)

    def list_unmatched_lines(self) -> list[CassetteLine]:
        lines = (line for line in self._lines if line.entry.kind in _CLIENT_KINDS)
        return [line for line in lines if line not in self.matched]

    def has_pending_reply(self, request: JournalEntry) -> bool:
        replies = self._queues.get(_get_request_id(request), ())
        return any(reply not in self.matched for reply in replies)

    def is_read_before_purge(self, entry: JournalEntry) -> bool:
        """Return whether `entry` is an unrecorded history read that precedes a recorded purge.

        A client makes that read only if its input history has entries of other sessions.
        """
        if not (is_read(entry) and entry.path.endswith("/messages")):
            return False
        for line in self.list_unmatched_lines():
            if is_write(line.entry) or line.entry.path == entry.path:
                return line.entry.method == "DELETE" and "purge" in line.entry.query
        return False

    def is_lost_in_disconnect(self, frame: JournalEntry) -> bool:
        """Return whether the server dropped the recorded socket before `frame` could arrive."""
        if frame.ref not in self._drops or self._queues.get(_get_queue_key(frame)):
            return False
        later_lines = self._lines[self.indexes[self._drops[frame.ref]] :]
        resent_frames = (line.entry for line in later_lines if line.entry.kind == "client")
        return frame.type in _SUBSCRIPTION_TYPES or any(
            not self.bindings.compare_entries(resent, frame)[0] for resent in resent_frames
        )

    def match_write(self, entry: JournalEntry) -> CassetteLine | None:
        """For a frame, `entry.ref` must be the recorded ref of its socket."""
        queue = self._queues[_get_queue_key(entry)]
        if queue and len(self._request_sockets[_get_request_id(entry)]) > 1:
            return self._match_repeatable_reply(entry, queue)
        if not queue or not self.bindings.match_entries(queue[0].entry, entry):
            return None
        self.matched.add(line := queue.popleft())
        return line

    def match_read(self, entry: JournalEntry) -> CassetteLine | None:
        """Prefer an unmatched read that is due, then a repeat in this window, then a later read."""
        start, stop = self._find_window(entry)
        ranked_lines = []
        for line in self._reads.get(entry.path, ()):
            index, has_other_query = (
                self.indexes[line],
                line.entry.query.keys() != entry.query.keys(),
            )
            if line not in self.matched:
                ranked_lines.append(((has_other_query, 0 if index < stop else 2, index), line))
            elif start < index < stop:
                ranked_lines.append(((has_other_query, 1, -index), line))
        for _, line in sorted(ranked_lines, key=lambda item: item[0]):
            if self.bindings.match_entries(line.entry, entry):
                self.matched.add(line)
                return line
        return None

    def describe_mismatch(self, entry: JournalEntry) -> list[str]:
        """Return the nearest recorded line and its differences from `entry`."""

        def get_distance(line: CassetteLine) -> tuple[float, bool, int, bool]:
            old, new = (f"{item.method} {item.path} {item.type}" for item in (line.entry, entry))
            dissimilarity = 1 - SequenceMatcher(None, old, new).ratio()
            is_other_call = _get_request_id(line.entry) != _get_request_id(entry)
            differences, _ = self.bindings.compare_entries(line.entry, entry)
            return dissimilarity, is_other_call, len(differences), line in self.matched

        candidates = (line for line in self._lines if line.entry.kind == entry.kind)
        if (nearest := min(candidates, key=get_distance, default=None)) is None:
            return []
        differences, _ = self.bindings.compare_entries(nearest.entry, entry)
        timing = "already played" if nearest in self.matched else "recorded later"
        heading = f"nearest is {nearest.location}: {nearest.entry}"
        return [heading, *(differences or [f"it is the same, but {timing}"])]

    def _match_repeatable_reply(
        self, entry: JournalEntry, replies: deque[CassetteLine]
    ) -> CassetteLine | None:
        """Match a reply to a request that was pending during a reconnect.

        A client resends only its latest reply, so timing decides how often each one arrives, and
        whether a deferral or an approval arrives before a later reply supersedes it.
        """
        if entry.type in _APPROVAL_TYPES:
            superseded_types = _APPROVAL_TYPES[: _APPROVAL_TYPES.index(entry.type) + 1]
            self.matched.update(r for r in replies if r.entry.type in superseded_types)
        elif any(self.bindings.match_entries(r.entry, entry) for r in replies):
            self.matched.update(replies)
        else:
            return None
        return replies[0]

    def _find_window(self, read: JournalEntry) -> tuple[int, int]:
        """Return the indexes of the barriers around the client's position that affect `read`."""
        barriers, session_id = self._barriers, get_session_id(read)

        def is_relevant(line: CassetteLine) -> bool:
            is_unrelated = session_id not in ("", get_session_id(line.entry))
            return not (is_unrelated and line.entry.type in _AUTOMATIC_TYPES)

        def is_passed(line: CassetteLine) -> bool:
            return line in self.matched or line.entry.gate in self.released_gates

        while self._passed_count < len(barriers) and is_passed(barriers[self._passed_count]):
            self._passed_count += 1
        later = (b for b in barriers[self._passed_count :] if is_relevant(b) and not is_passed(b))
        stop = next((self.indexes[barrier] for barrier in later), len(self._lines))
        earlier = reversed(barriers[: bisect_left(barriers, stop, key=self.indexes.__getitem__)])
        return next((self.indexes[b] for b in earlier if is_relevant(b)), -1), stop


def is_read(entry: JournalEntry) -> bool:
    return entry.kind == "request" and entry.method == "GET"


def is_write(entry: JournalEntry) -> bool:
    return entry.kind in _CLIENT_KINDS and not is_read(entry)


def _get_queue_key(entry: JournalEntry) -> object:
    """Replies have one queue per request, on any socket; other writes have one per session."""
    socket_ref = entry.ref if entry.kind == "client" else 0
    return _get_request_id(entry) or (entry.kind, socket_ref, get_session_id(entry))


def _get_request_id(entry: JournalEntry) -> str:
    if not entry.type:
        return ""
    data = entry.body.get("data")
    return str((data if isinstance(data, dict) else entry.body).get("requestId") or "")


def get_session_id(entry: JournalEntry) -> str:
    if match := SESSION_PATH.search(entry.path):
        return match[1]
    return str(entry.body.get("sessionId") or "") if entry.type else ""
