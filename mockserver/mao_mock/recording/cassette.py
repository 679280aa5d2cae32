"""The cassette format: a header line, then one journal entry per line."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import msgspec

from mao_mock.backend import MockConfigError
from mao_mock.journal import JournalEntry
from mao_protocol.wire import decode_json, encode_json

FORMAT = "mao-cassette/1"
_OPENING_KIND = {"response": "request", "client": "open", "server": "open", "close": "open"}


class _Header(msgspec.Struct):
    format: str


HEADER = encode_json(_Header(FORMAT)) + b"\n"


@dataclass(eq=False)
class CassetteLine:
    location: str  # file and line number
    entry: JournalEntry


def create_private_file(path: Path) -> BinaryIO:
    """Create or truncate `path` for writing, with mode 0600."""
    if path.is_file():
        path.chmod(0o600)
    return open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600))


def load_cassette(path: Path) -> list[CassetteLine]:
    try:
        return parse_cassette(path.read_bytes(), path)
    except OSError as error:
        raise MockConfigError(f"{path}: {error.strerror}") from None


def parse_cassette(content: bytes, name: str | Path = "cassette") -> list[CassetteLine]:
    numbered_lines = enumerate(content.splitlines(), 1)
    texts = [(f"{name}:{number}", text) for number, text in numbered_lines if text.strip()]
    _check_header(*texts[0] if texts else (f"{name}:1", b""))
    lines = []
    last_kinds: dict[int, str] = {}
    for location, text in texts[1:]:
        try:
            entry = decode_json(text, JournalEntry)
            _validate_entry(entry, last_kinds)
        except (msgspec.DecodeError, ValueError) as error:
            raise MockConfigError(f"{location}: {error}") from None
        lines.append(CassetteLine(location, entry))
    return lines


def _check_header(location: str, text: bytes) -> None:
    try:
        actual = decode_json(text, _Header).format
    except msgspec.DecodeError:
        expected = f"UTF-8 text that begins with {HEADER.decode().strip()}"
        raise MockConfigError(f"{location}: not a cassette; expected {expected}") from None
    if actual != FORMAT:
        raise MockConfigError(f"{location}: expected {FORMAT}, got {actual}; record it again")


def _validate_entry(entry: JournalEntry, last_kinds: dict[int, str]) -> None:
    """Raise ValueError if `entry` is invalid here. Update `last_kinds`, which is keyed by ref."""
    if entry.kind in ("request", "open"):
        if entry.ref in last_kinds:
            raise ValueError(f"ref {entry.ref} is used twice")
        if not entry.method or not entry.path:
            raise ValueError("a request needs `method` and `path`")
    elif entry.kind not in _OPENING_KIND:
        if entry.kind != "release" or not entry.gate:
            raise ValueError("expected a `release` of a `gate`")
    elif last_kinds.get(entry.ref) != _OPENING_KIND[entry.kind]:
        raise ValueError(f"no `{_OPENING_KIND[entry.kind]}` with ref {entry.ref} is pending here")
    if entry.kind == "response" and not 200 <= entry.status <= 599:
        raise ValueError("a response needs an HTTP `status`")
    if entry.kind == "close" and entry.status and not 1000 <= entry.status <= 4999:
        raise ValueError(f"{entry.status} is not a close code")
    if entry.kind not in ("client", "server", "release"):
        last_kinds[entry.ref] = entry.kind
