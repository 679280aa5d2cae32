"""Writes cassette entries with secrets redacted, including secrets split across deltas.

Streamed text is searched once it is complete. Until then its frames are buffered, and so are all
later entries, to preserve the order.
"""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass, field
from itertools import accumulate
from typing import Any, BinaryIO

from mao_mock.journal import JournalEntry
from mao_mock.recording.cassette import HEADER
from mao_mock.secrets import SecretRedactor, Span, redact_spans
from mao_protocol.phases import TERMINAL_PHASES
from mao_protocol.wire import encode_json

# The field that holds each frame type's text. A tool call's `arguments` are cumulative.
_DELTA_FIELDS = {
    "content_delta": "delta",
    "thinking_delta": "delta",
    "tool_call_start": "arguments",
    "tool_call_args_delta": "arguments",
}


@dataclass(eq=False)
class _BufferedEntry:
    entry: JournalEntry
    delta_field: str = ""  # set while the entry is a chunk of an incomplete text
    spans: list[Span] = field(default_factory=list)

    @property
    def text(self) -> str:
        return str(self.entry.body["data"][self.delta_field])


@dataclass
class _SessionStream:
    """One session's incomplete texts, and the sockets that may deliver more chunks."""

    texts: dict[str, list[_BufferedEntry]] = field(default_factory=dict)
    socket_refs: set[int] = field(default_factory=set)


class CassetteWriter:
    def __init__(self, file: BinaryIO, redactor: SecretRedactor) -> None:
        self._file, self._redactor = file, redactor
        self._buffer: deque[_BufferedEntry] = deque()
        self._streams: dict[str, _SessionStream] = {}
        file.write(HEADER)
        file.flush()

    def write_entry(self, entry: JournalEntry) -> None:
        self._redactor.collect_secrets(entry)
        self._buffer.append(buffered := _BufferedEntry(entry))
        if entry.kind == "server" and entry.type and isinstance(entry.body.get("data"), dict):
            self._track_frame(buffered, str(entry.body.get("sessionId")), entry.body["data"])
        elif entry.kind == "close":  # the text may continue after a reconnect
            for stream in self._streams.values():
                stream.socket_refs.discard(entry.ref)
        self._flush_buffer()

    def close(self) -> None:
        for session_id in list(self._streams):
            self._redact_stream(session_id)
        self._flush_buffer()

    def _track_frame(self, buffered: _BufferedEntry, session_id: str, data: dict[str, Any]) -> None:
        frame_type, ref = buffered.entry.type, buffered.entry.ref
        if frame_type in _DELTA_FIELDS and isinstance(data.get(_DELTA_FIELDS[frame_type]), str):
            buffered.delta_field = _DELTA_FIELDS[frame_type]
            stream = self._streams.setdefault(session_id, _SessionStream())
            stream.texts.setdefault(str(data.get("tool_call_id", frame_type)), []).append(buffered)
            stream.socket_refs.add(ref)
        elif frame_type == "session_status" and session_id in self._streams:
            socket_refs = self._streams[session_id].socket_refs
            if str(data.get("phase")) in TERMINAL_PHASES:
                socket_refs.discard(ref)
                if not socket_refs:
                    self._redact_stream(session_id)

    def _redact_stream(self, session_id: str) -> None:
        for chunks in self._streams.pop(session_id).texts.values():
            if chunks[0].delta_field == "arguments":
                self._mark_argument_prefixes(chunks)
            else:
                self._mark_joined_deltas(chunks)
                for ref in {chunk.entry.ref for chunk in chunks}:
                    self._mark_joined_deltas([chunk for chunk in chunks if chunk.entry.ref == ref])
            for chunk in chunks:
                chunk.entry.body["data"][chunk.delta_field] = redact_spans(chunk.text, chunk.spans)
                chunk.delta_field = ""

    def _mark_joined_deltas(self, chunks: list[_BufferedEntry]) -> None:
        offsets = [0, *accumulate(len(chunk.text) for chunk in chunks)]
        for start, end in self._redactor.find_spans("".join(chunk.text for chunk in chunks)):
            for index in range(bisect_right(offsets, start) - 1, bisect_right(offsets, end - 1)):
                chunks[index].spans.append((start - offsets[index], end - offsets[index]))

    def _mark_argument_prefixes(self, chunks: list[_BufferedEntry]) -> None:
        full_text: str | None = None
        spans: list[Span] = []
        for chunk in reversed(chunks):
            if full_text is None or not full_text.startswith(chunk.text):
                full_text, spans = chunk.text, self._redactor.find_spans(chunk.text)
            chunk.spans = [span for span in spans if span[0] < len(chunk.text)]

    def _flush_buffer(self) -> None:
        while self._buffer and not self._buffer[0].delta_field:
            entry = self._redactor.redact_entry(self._buffer.popleft().entry)
            self._file.write(encode_json(entry) + b"\n")
        self._file.flush()
