"""Input history, persisted and shared by the user's terminals."""

import json
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import msgspec

from mao_agent.config.state import StateFile
from mao_agent.errors import CliError
from mao_protocol.wire import sanitize_text

_MAX_ENTRIES = 200
_MAX_SAVED_LENGTH = 20_000  # a longer entry is kept in memory only

type SessionKey = tuple[str, int]  # the server's identity and the session's id


class HistoryEntry(msgspec.Struct):
    text: str
    sessions: set[SessionKey] = set()  # deleting one of them deletes the entry


class InputHistory:
    """Replaces prompt_toolkit's history, which ignores Up while it reloads after each line."""

    def __init__(self) -> None:
        self._texts = [entry.text for entry in load_entries()]  # newest first
        self._index = -1
        self._edits: dict[int, str] = {}
        self._unsaved_texts: set[str] = set()
        # Replacing the file takes milliseconds, which would delay each submitted line.
        self._writer = ThreadPoolExecutor(1)
        # Only the writer uses these two.
        self._unlinked_texts: set[str] = set()  # added since the last `link_session`
        self._current_sessions: set[SessionKey] = set()

    def add_entry(self, text: str) -> None:
        self._index, self._edits, text = -1, {}, sanitize_text(text)
        if self._texts[:1] != [text]:
            self._texts.insert(0, text)
        self._unsaved_texts.add(text)
        if len(text) <= _MAX_SAVED_LENGTH:
            self._writer.submit(self._save_entry, text)

    def link_session(self, session: SessionKey, *, is_foreground: bool) -> None:
        """Link the latest entries to `session`, which they may have created or opened."""
        self._writer.submit(self._save_links, session, is_foreground)

    def _save_entry(self, text: str) -> None:
        with suppress(CliError):
            with _edit_entries() as entries:
                if not (entries and entries[0].text == text):
                    entries.insert(0, HistoryEntry(text))
                entries[0].sessions |= self._current_sessions
            self._unsaved_texts.discard(text)
            self._unlinked_texts.add(text)

    def _save_links(self, session: SessionKey, is_foreground: bool) -> None:
        texts, self._unlinked_texts = self._unlinked_texts, set()
        if texts and session not in self._current_sessions:
            with suppress(CliError), _edit_entries() as entries:
                for entry in entries:
                    if entry.text in texts:
                        entry.sessions.add(session)
        if is_foreground:
            self._current_sessions = {session}

    def recall_entry(self, offset: int, current_text: str) -> str:
        """Move `offset` entries back and return that entry. Keep `current_text` as an edit."""
        if not self._edits:  # another process may have removed entries
            kept_texts = self._unsaved_texts.copy() | {entry.text for entry in load_entries()}
            self._texts = [text for text in self._texts if text in kept_texts]
        self._edits[self._index] = current_text
        self._index = max(min(self._index + offset, len(self._texts) - 1), -1)
        edit = self._edits.get(self._index)
        return self._texts[self._index] if edit is None else edit


def load_entries() -> list[HistoryEntry]:
    """A plain string in the file is an entry whose sessions are unknown."""
    with suppress(ValueError, TypeError):
        return [
            HistoryEntry(sanitize_text(item))
            if isinstance(item, str)
            else msgspec.convert(item, HistoryEntry)
            for item in json.loads(StateFile("history").read_value() or "[]")
        ]
    return []


def remove_entries(is_match: Callable[[HistoryEntry], bool]) -> None:
    if any(map(is_match, load_entries())):
        with _edit_entries() as entries:
            entries[:] = [entry for entry in entries if not is_match(entry)]


@contextmanager
def _edit_entries() -> Iterator[list[HistoryEntry]]:
    history_file = StateFile("history")
    with history_file.hold_lock():
        yield (entries := load_entries())
        history_file.write_value(msgspec.json.encode(entries[:_MAX_ENTRIES]).decode())
