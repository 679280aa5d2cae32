"""Streaming of JSON Lines files, and selection of the current branch of a tree of records."""

import os
from array import array
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO
lazy from compression import zstd

import msgspec

from mao_agent.importers.transcript import Source, Transcript
from mao_agent.output.i18n import ngettext
from mao_protocol.limits import MIB
from mao_protocol.wire import decode_json

MAX_LINE_BYTES = 32 * MIB
_MAX_CACHED_BYTES = 4 * MIB
_BUFFER_BYTES = 64 * 1024


class RecordFile[T]:
    """Iterating yields the valid records. A small file is decoded only once."""

    def __init__(
        self,
        path: Path,
        record_type: type[T],
        shorten_line: Callable[[bytes], bytes] | None = None,
    ) -> None:
        self._path, self._record_type, self._shorten_line = path, record_type, shorten_line
        self._cached_records: list[T] | None = None
        self._invalid_line_numbers = array("q")

    def __iter__(self) -> Iterator[T]:
        return self._read_records() if self._cached_records is None else iter(self._cached_records)

    def list_warnings(self) -> list[str]:
        """Describe the invalid lines that the last iteration skipped, except a torn last line."""
        if not (numbers := self._invalid_line_numbers):
            return []
        warning = ngettext(
            "line {line} is invalid or over {size} MiB, and was left out",
            "{count} lines from line {line} on are invalid or over {size} MiB, and were left out",
            len(numbers),
            line=numbers[0],
            size=MAX_LINE_BYTES // MIB,
        )
        return [warning]

    def _read_records(self) -> Iterator[T]:
        self._invalid_line_numbers = array("q")
        records: list[T] = []
        byte_count, decode_line = 0, msgspec.json.Decoder(self._record_type).decode
        with _open_file(self._path) as file:
            for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), 1):
                byte_count += len(line)
                if is_truncated := len(line) == MAX_LINE_BYTES and not line.endswith(b"\n"):
                    while (remainder := file.readline(MIB)) and not remainder.endswith(b"\n"):
                        pass
                text = self._shorten_line(line) if self._shorten_line else line
                try:
                    record: T | None = decode_line(text)
                except ValueError, RecursionError:
                    record = self._repair_line(text)
                if record is not None:
                    if byte_count <= _MAX_CACHED_BYTES:
                        records.append(record)
                    yield record
                elif is_truncated or (line.strip() and line.endswith(b"\n")):
                    self._invalid_line_numbers.append(number)
        self._cached_records = records if byte_count <= _MAX_CACHED_BYTES else None

    def _repair_line(self, line: bytes) -> T | None:
        """Decode a `line` that has a BOM, invalid UTF-8 or a lone surrogate."""
        try:
            return decode_json(line, self._record_type)
        except msgspec.DecodeError:
            return None


def _open_file(path: Path) -> zstd.ZstdFile | BinaryIO:
    return zstd.ZstdFile(path) if path.name.endswith(".zst") else path.open("rb", _BUFFER_BYTES)


def iter_objects(path: Path) -> Iterator[dict[str, Any]]:
    return iter(RecordFile(path, dict[str, Any]))


def format_version(status: os.stat_result) -> str:
    return f"{status.st_size}:{status.st_mtime_ns}"


def build_file_source(
    path: Path, origin: str, read_transcript: Callable[[Source], Transcript]
) -> Source:
    """Return the source that is the whole file `path`. Of two copies, the later one is current."""
    status = path.stat()
    version, size = format_version(status), status.st_size
    source = Source(origin, version, path, size, lambda: read_transcript(source))
    source.priority = status.st_mtime
    return source


class RecordTree:
    """Assigns each record of a file, in order, to a node. A parent precedes its children."""

    ROOT, NONE = 0, 1

    def __init__(self) -> None:
        self.last_node = self.ROOT
        self._nodes_by_hash: dict[int, int] = {}  # the ids themselves would triple the memory
        self._parent_nodes = array("i", [self.ROOT, self.ROOT])
        self._record_nodes = array("i")

    def find_node(self, record_id: str | None) -> int | None:
        return self._nodes_by_hash.get(hash(record_id)) if record_id else None

    def add_node(self, parent_node: int) -> int:
        self.last_node = len(self._parent_nodes)
        self._parent_nodes.append(parent_node)
        return self.last_node

    def add_record(self, node: int, record_id: str | None = None) -> None:
        self._record_nodes.append(node)
        if record_id:
            self._nodes_by_hash[hash(record_id)] = node

    def select_branch(self, leaf_node: int) -> bytes:
        """Return a flag for each record: whether its node is on the path to `leaf_node`."""
        is_on_branch = bytearray(len(self._parent_nodes))
        while leaf_node > self.NONE:
            is_on_branch[leaf_node], leaf_node = True, self._parent_nodes[leaf_node]
        return bytes([is_on_branch[node] for node in self._record_nodes])
