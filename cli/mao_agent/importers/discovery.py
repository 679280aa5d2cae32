"""Locates histories, and identifies the format of each file by its content."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
lazy import sqlite3
lazy from compression import zstd

from mao_agent.importers import claude_code, codex, opencode, pi
from mao_agent.importers.jsonl import iter_objects
from mao_agent.importers.transcript import Source
from mao_agent.output.i18n import _

_JSONL_SUFFIXES = ".jsonl", ".jsonl.zst"
_IGNORED_NAMES = "journal.jsonl", "history.jsonl", "session_index.jsonl"
_MAX_LEADING_RECORDS = 1000  # bookkeeping records before a file's first message
_OPENCODE_EXPORT = re.compile(
    r'\s*\{\s*"(info|messages)"\s*:.*"(id|sessionID)"\s*:\s*"(ses|msg)_', re.DOTALL
)
_MAO_EXPORT = re.compile(r'\s*\{\s*"format"\s*:\s*"mao-session/')


@dataclass
class Inventory:
    sources: dict[str, Source] = field(default_factory=dict)  # by origin
    skipped_files: list[tuple[Path, str]] = field(default_factory=list)  # with the reason
    failed_files: list[tuple[Path, str]] = field(default_factory=list)

    def add_sources(self, sources: Iterable[Source]) -> None:
        for source in sources:
            previous = self.sources.get(source.origin, source)
            older, newer = sorted([previous, source], key=lambda item: item.priority)
            self.sources[source.origin] = newer
            # Codex's older file is the base of the newer one.
            if older.path != newer.path and not source.origin.startswith("codex:"):
                reason = _("{file} is a newer copy of this session", file=newer.path)
                self.skipped_files.append((older.path, reason))

    def add_path(self, path: Path) -> None:
        """Add the histories in the file or directory `path`."""
        for file in self._iter_files(path) if path.is_dir() else [path]:
            try:
                self.add_sources(sources := identify_sources(file))
                if sources:
                    continue
                if file.name.endswith(_JSONL_SUFFIXES):
                    self._add_unidentified_file(file)
                elif _MAO_EXPORT.match(_read_head(file)):
                    self.skipped_files.append((file, _("import a mao-agent export by its name")))
            except get_read_errors() as error:
                self.failed_files.append((file, describe_read_error(error)))

    def _add_unidentified_file(self, file: Path) -> None:
        if not file.stat().st_size:
            self.skipped_files.append((file, _("it has no messages")))
        elif next(iter_objects(file), None) is None:
            self.failed_files.append((file, _("it is not JSON Lines in UTF-8")))
        else:
            self.skipped_files.append((file, _("it has no conversation in a known format")))

    def _iter_files(self, root: Path) -> Iterator[Path]:
        def add_error(error: OSError) -> None:
            self.failed_files.append((Path(error.filename), describe_read_error(error)))

        visited_directories = set[str]()  # symbolic links may form a cycle
        for directory, directory_names, file_names in os.walk(
            root, onerror=add_error, followlinks=True
        ):
            if (real_path := os.path.realpath(directory)) in visited_directories:
                directory_names.clear()
                continue
            visited_directories.add(real_path)
            directory_names[:] = sorted(set(directory_names) - {"tool-results"})
            for name in sorted(file_names):
                is_candidate = name.endswith((*_JSONL_SUFFIXES, ".json", ".db"))
                file = Path(directory, name)
                if is_candidate and name not in _IGNORED_NAMES and file.is_file():
                    yield file


def list_default_paths() -> list[Path]:
    """Return the usual locations of the histories, whether or not they exist."""

    def get_directory(variable_name: str, default: str | Path) -> Path:
        return Path(os.environ.get(variable_name) or default).expanduser()

    codex_home = get_directory("CODEX_HOME", "~/.codex")
    opencode_home = get_directory("XDG_DATA_HOME", "~/.local/share") / "opencode"
    pi_sessions = get_directory("PI_CODING_AGENT_DIR", "~/.pi/agent") / "sessions"
    paths = [
        get_directory("CLAUDE_CONFIG_DIR", "~/.claude") / "projects",
        *(codex_home / name for name in codex.SESSION_DIRECTORIES),
        pi_sessions,
        get_directory("PI_CODING_AGENT_SESSION_DIR", pi_sessions),
        opencode_home / "opencode.db",
        opencode_home / (os.environ.get("OPENCODE_DB") or "opencode.db"),
        *sorted(opencode_home.glob("opencode-*.db")),  # of other release channels
    ]
    return list(dict.fromkeys(paths))


def is_history_file(path: Path) -> bool:
    """Return False for a mao-agent export, or for a file whose error that importer reports."""
    try:
        head = _read_head(path)
    except OSError:
        return False
    if _MAO_EXPORT.match(head):
        return False
    try:
        return path.name.endswith(_JSONL_SUFFIXES) or bool(identify_sources(path))
    except get_read_errors():
        return True


def identify_sources(path: Path) -> list[Source]:
    if not path.name.endswith(_JSONL_SUFFIXES):
        head = _read_head(path)
        if head.startswith("SQLite format 3"):
            return opencode.list_database_sources(path)
        if _OPENCODE_EXPORT.match(head):
            return [opencode.identify_export(path)]
        if path.suffix in (".json", ".db"):
            return []
    for record in islice(iter_objects(path), _MAX_LEADING_RECORDS):
        for parser in claude_code, codex, pi:
            if source := parser.identify_source(path, record):
                return [source]
    return []


def _read_head(path: Path) -> str:
    with path.open("rb") as file:
        head = file.read(4096)
    return head.decode(json.detect_encoding(head), "replace")


def get_read_errors() -> tuple[type[Exception], ...]:
    """A function, so that sqlite3 and zstd are imported only when an exception is matched."""
    return OSError, EOFError, ValueError, RecursionError, sqlite3.Error, zstd.ZstdError


def describe_read_error(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)
