"""Uploads what is new in each source, in chunks that the server commits one at a time."""

import hashlib
import threading
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from queue import SimpleQueue
from typing import Any, Literal

import msgspec

from mao_agent.client.rest import RestClient
from mao_agent.errors import INVALID_INPUT_REASONS, CliError
from mao_agent.importers.discovery import describe_read_error, get_read_errors
from mao_agent.importers.messages import MessageAssembler
from mao_agent.importers.transcript import Source, Transcript
from mao_agent.output.i18n import _
from mao_protocol import limits
from mao_protocol.import_chunks import ImportChunk, ImportState
from mao_protocol.objects import Session, SessionExport
from mao_protocol.wire import encode_json

type Status = Literal["imported", "updated", "unchanged", "deleted", "skipped", "failed"]

CHUNK_BYTES = 2 * limits.MIB
_THREAD_COUNT = 4  # the server stores up to three chunks at a time, while the fourth is parsed
# Memory grows with a file's longest line, and malloc retains it for each thread.
_LARGE_SOURCE_BYTES = 8 * limits.MIB


@dataclass
class Outcome:
    source: Source
    status: Status
    session_id: int | None = None
    notes: list[str] = field(default_factory=list)


class _RejectedChunkError(Exception):
    def __init__(self, state: ImportState) -> None:
        self.state = state


class Uploader:
    def __init__(self, api: RestClient, *, restore_deleted: bool) -> None:
        self._api, self._restore_deleted = api, restore_deleted
        self._states = {state.origin: state for state in api.list_imports()}

    def check_source(self, source: Source) -> Outcome | None:
        """Return the outcome of `source` if there is nothing to upload."""
        parent_state = self._states.get(source.parent_origin or "")
        state = self._states.get(source.origin)
        if any(item and item.status == "deleted" for item in (state, parent_state)):
            return None if self._restore_deleted else Outcome(source, "deleted")
        if state and state.version == source.version:
            return Outcome(source, "unchanged", state.session_id)
        return _describe_rejection(source, state) if state and state.status == "continued" else None

    def upload_sources(self, sources: list[Source]) -> Iterator[Outcome]:
        """Yield the outcomes as they complete. A parent is uploaded before its subagents."""
        origins = {source.origin for source in sources}
        children: defaultdict[str | None, list[Source]] = defaultdict(list)
        for source in sources:
            children[source.parent_origin if source.parent_origin in origins else None].append(
                source
            )
        small_tasks, large_tasks = SimpleQueue[Source | None](), SimpleQueue[Source | None]()
        queues = [small_tasks] * _THREAD_COUNT + [large_tasks]  # one for each thread
        results = SimpleQueue[Outcome | Exception]()

        def run_tasks(tasks: SimpleQueue[Source | None]) -> None:
            while source := tasks.get():
                try:
                    results.put(self._upload_source(source))
                except Exception as error:
                    results.put(error)

        for tasks in queues:  # daemons, so that Ctrl+C does not wait for a file
            threading.Thread(target=run_tasks, args=[tasks], daemon=True).start()
        ready_sources, running_count = children.pop(None, []), 0
        try:
            while ready_sources or running_count or children:
                if not (ready_sources or running_count):  # parent origins form a cycle
                    ready_sources = children.popitem()[1]
                while ready_sources and running_count < 2 * _THREAD_COUNT:
                    source = ready_sources.pop()
                    is_large = source.byte_count >= _LARGE_SOURCE_BYTES
                    (large_tasks if is_large else small_tasks).put(source)
                    running_count += 1
                if isinstance(outcome := results.get(), Exception):
                    raise outcome
                running_count -= 1
                ready_sources += children.pop(outcome.source.origin, [])
                yield outcome
        finally:
            for tasks in queues:
                tasks.put(None)

    def _upload_source(self, source: Source) -> Outcome:
        try:
            return self._upload_transcript(source, source.read_transcript())
        except _RejectedChunkError as error:
            return _describe_rejection(source, error.state)
        except CliError as error:
            if error.reason not in INVALID_INPUT_REASONS:
                raise
            return Outcome(source, "failed", notes=[str(error)])
        except get_read_errors() as error:
            return Outcome(source, "failed", notes=[describe_read_error(error)])

    def _upload_transcript(self, source: Source, transcript: Transcript) -> Outcome:
        state = self._states.get(source.origin)
        state = None if state and state.status == "deleted" else state
        iter_chunks = partial(_iter_chunks, source, transcript, state)
        try:
            new_state = self._send_chunks(transcript, iter_chunks(replace=False))
        except _DivergedError as error:
            assert state
            times = [time for time in (error.last_time, transcript.update_time) if time]
            if times and state.updated_at and max(times) < state.updated_at:
                note = _("session #{id} is newer than this file", id=state.session_id)
                return Outcome(source, "skipped", state.session_id, [note])
            new_state = self._send_chunks(transcript, iter_chunks(replace=True))
        if new_state is None:
            return _describe_empty_source(source, transcript)
        status: Status = "imported"
        if state and state.version:
            status = "unchanged" if state.digest == new_state.digest else "updated"
        return Outcome(source, status, new_state.session_id, transcript.warnings)

    def _send_chunks(
        self, transcript: Transcript, chunks: Iterable[ImportChunk]
    ) -> ImportState | None:
        for chunk in chunks:
            if chunk.version and not (chunk.digest or transcript.subagents):
                return None
            chunk.restore = self._restore_deleted
            if chunk.version and transcript.subagents:  # the version must imply that they exist
                self._send_chunk(msgspec.structs.replace(chunk, version=None))
                for subagent in transcript.subagents:
                    if not self.check_source(subagent):
                        transcript.warnings += self._upload_source(subagent).notes
            state = self._send_chunk(chunk)
        return state

    def _send_chunk(self, chunk: ImportChunk) -> ImportState:
        state = self._api.import_chunk(chunk)
        if state.status != "current":
            raise _RejectedChunkError(state)
        self._states[state.origin] = state
        return state


def check_empty_source(source: Source) -> Outcome | None:
    """Return the outcome of `source` if it has no messages. The upload reports a read error."""
    with suppress(*get_read_errors()):
        transcript = source.read_transcript()
        messages = MessageAssembler().iter_messages(transcript.iter_entries())
        if not transcript.subagents and next(messages, None) is None:
            return _describe_empty_source(source, transcript)
    return None


def _describe_empty_source(source: Source, transcript: Transcript) -> Outcome:
    return Outcome(source, "skipped", notes=[_("it has no messages"), *transcript.warnings])


def _describe_rejection(source: Source, state: ImportState) -> Outcome:
    if state.status == "deleted":
        return Outcome(source, "deleted")
    if state.status == "continued":
        note = _("session #{id} was continued here, so it is not updated", id=state.session_id)
    else:
        note = _("another import is writing session #{id}", id=state.session_id)
    return Outcome(source, "skipped", state.session_id, [note])


class _DivergedError(Exception):
    """The stored messages are not a prefix of the transcript, for example after a rewind."""

    def __init__(self, last_time: datetime | None) -> None:
        self.last_time = last_time


def _iter_chunks(
    source: Source, transcript: Transcript, state: ImportState | None, *, replace: bool
) -> Iterator[ImportChunk]:
    """Yield the messages after those of `state`, or all if `replace`. The last has the version."""
    assembler, hasher = MessageAssembler(), hashlib.sha256()
    messages = assembler.iter_messages(transcript.iter_entries())
    base_digest = state.digest if state else ""
    message_count, last_time = 0, None
    if state and state.message_count and not replace:
        for message in messages:
            hasher.update(encode_json(message))
            message_count, last_time = message_count + 1, message.created_at
            if message_count == state.message_count and hasher.hexdigest() == base_digest:
                break
        else:
            raise _DivergedError(last_time)
    encoded_messages: list[Any] = []

    def build_chunk() -> ImportChunk:
        document = SessionExport("mao-session/1", _build_session(transcript), encoded_messages)
        digest = hasher.hexdigest() if message_count else ""
        return ImportChunk(
            source.origin, document, base_digest, digest, source.parent_origin, replace
        )

    byte_count = 0
    for message in messages:
        if byte_count >= CHUNK_BYTES and message.role != "TOOL":
            yield build_chunk()
            encoded_messages, byte_count, base_digest, replace = [], 0, hasher.hexdigest(), False
        hasher.update(encoded := encode_json(message))
        encoded_messages.append(msgspec.Raw(encoded))
        message_count, byte_count = message_count + 1, byte_count + len(encoded)
    chunk = build_chunk()
    chunk.version, chunk.compaction = source.version, assembler.compaction
    yield chunk


def _build_session(transcript: Transcript) -> Session:
    return Session(
        title=" ".join(transcript.title.split())[: limits.TITLE_CHARS],
        status="ARCHIVED" if transcript.is_archived else "ACTIVE",
        execution_mode="LOCAL" if transcript.workspace else "CLOUD",
        workspace=transcript.workspace or None,
        permission_level="READ_WRITE",
    )
