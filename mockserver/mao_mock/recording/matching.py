"""Comparison of a client's requests and frames with the recorded ones."""

import glob
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from mao_mock.journal import JournalEntry
from mao_mock.secrets import REDACTED, map_entry
from mao_protocol.wire import encode_json, parse_json_object

# Values that the client generates or reads from its machine, which differ between runs.
_GENERATED_PATHS = (
    *(".eventId", ".clientRequestId", ".processId", ".device.id", ".targetDeviceId"),
    *(".workspace", ".workspaceWithin", ".worktreesWithin", ".after.executionId"),
)
# These also differ, but are too common as text to substitute in server output.
_IGNORED_PATHS = (
    *(".device.name", ".targetDeviceName", ".platform", ".osVersion", ".shell", ".isGit"),
    *(".timeZone", ".result.note"),
)
# Error prose and command output, of which only the presence is compared.
_FREE_TEXT_PATHS = "body.error", ".result.error", ".result.output"
# A newer client may add any field but these, whose absence had a meaning in the first release.
# `after` is not listed: whether a client has a cursor at a reconnect depends on timing.
_NON_ADDABLE_FIELDS = frozenset(
    {"body", "text", "agentId", "modelId", "title", "summary", "projectKey", "executionMode"}
    | {"workspace", "permissionLevel", "targetDeviceId", "images", "executionId", "customInput"}
    | {"contextMode", "inheritContext", "forkFromMessageId", "purge", "status", "keyword"}
    | {"cursor", "limit", "excludeId", "workspaceWithin", "beforeMessageId", "roundLimit"}
    | {"recursive", "includeArchived"}
)

type Comparison = tuple[list[str], dict[str, str]]  # the differences and the new bindings


class ValueBindings:
    """Maps each recorded client-generated value to its value in this run."""

    def __init__(self) -> None:
        self._bindings: dict[str, str] = {}
        self._bound_values: set[str] = set()
        self._directory_pattern: re.Pattern[str] | None = None

    def match_entries(self, recorded: JournalEntry, actual: JournalEntry) -> bool:
        """Return whether the entries match. If they do, keep their new bindings."""
        differences, new_bindings = self.compare_entries(recorded, actual)
        if not differences:
            self._bindings |= new_bindings
            self._bound_values.update(new_bindings.values())
            if any(map(_is_directory, new_bindings)):
                directories = list(filter(_is_directory, self._bindings))
                self._directory_pattern = compile_directory_pattern(directories)
        return not differences

    def substitute_values(self, entry: JournalEntry) -> JournalEntry:
        return map_entry(entry, lambda _, text: self._substitute_text(text))

    def compare_entries(self, recorded: JournalEntry, actual: JournalEntry) -> Comparison:
        differences = []
        new_bindings: dict[str, str] = {}
        is_cursor_ignored = _has_unacknowledged_message(recorded) != _has_unacknowledged_message(
            actual
        )
        for path, old, new in _zip_leaves("", _select_fields(recorded), _select_fields(actual)):
            if path.endswith(_IGNORED_PATHS) or (old is None and _is_addable(path)):
                continue
            if is_cursor_ignored and path.startswith(".body.after"):
                continue
            if path.endswith(_FREE_TEXT_PATHS) and old and new:
                continue
            if isinstance(old, str):
                is_unbound = isinstance(new, str) and new not in self._bound_values
                is_generated = old not in ("", REDACTED) and path.endswith(_GENERATED_PATHS)
                if is_generated and is_unbound and old not in self._bindings:
                    new_bindings.setdefault(old, new)
                if old == new and old not in self._bindings:  # may name the recorded directory
                    continue
                old = new_bindings.get(old) or self._substitute_text(old)
            if not _is_equal(old, new):
                differences.append(f"{path[1:]}: recorded {_to_json(old)}, got {_to_json(new)}")
        return differences, new_bindings

    def _substitute_text(self, text: str) -> str:
        if text in self._bindings or self._directory_pattern is None:
            return self._bindings.get(text, text)
        return self._directory_pattern.sub(lambda match: self._bindings[match[0]], text)


def compile_directory_pattern(directories: list[str]) -> re.Pattern[str]:
    """Match each of `directories` as a whole path or as a parent, in plain or JSON text."""
    alternatives = "|".join(map(re.escape, sorted(directories, key=len, reverse=True)))
    return re.compile(rf"(?:(?<![\w.-])|(?<=\\[nt]))(?:{alternatives})(?![\w-]|\.\w)")


def _has_unacknowledged_message(entry: JournalEntry) -> bool:
    """A message sent just before a disconnect gives a cursor with `seq` 0; one just after, not."""
    cursor = entry.body.get("after") if entry.type == "subscribe" else None
    return isinstance(cursor, dict) and cursor.get("seq") == 0


def _is_directory(value: str) -> bool:
    return value.startswith("/") and value != "/"


def _is_addable(path: str) -> bool:
    if path.startswith(".body.result."):
        return path != ".body.result.error"
    parent, _, name = path.rpartition(".")
    return parent not in ("", ".query", ".body", ".body.data") or name not in _NON_ADDABLE_FIELDS


def _is_equal(recorded: Any, actual: Any) -> bool:
    """Treat each `REDACTED` in `recorded` as a wildcard: its original text is unknown."""
    if isinstance(recorded, str) and isinstance(actual, str) and REDACTED in recorded:
        return fnmatchcase(actual, "*".join(map(glob.escape, recorded.split(REDACTED))))
    return bool(recorded == actual) and isinstance(recorded, bool) == isinstance(actual, bool)


def _select_fields(entry: JournalEntry) -> dict[str, Any]:
    fields = {name: getattr(entry, name) for name in ("method", "path", "query", "body", "text")}
    if entry.type == "tool_result" and isinstance(result := entry.body.get("result"), str):
        parsed_result = parse_json_object(result)
        fields["body"] = entry.body | {"result": result if parsed_result is None else parsed_result}
    return fields


def _zip_leaves(path: str, expected: Any, actual: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(actual, dict) and expected is None and path in (".body", ".body.data"):
        expected = {}
    if isinstance(expected, dict) and isinstance(actual, dict):
        for name in expected | actual:  # the protocol treats null and absent as equal
            yield from _zip_leaves(f"{path}.{name}", expected.get(name), actual.get(name))
    elif isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        for index, pair in enumerate(zip(expected, actual, strict=True)):
            yield from _zip_leaves(f"{path}[{index}]", *pair)
    else:
        yield path, expected, actual


def _to_json(value: Any) -> str:
    return "nothing" if value is None else encode_json(value).decode()[:200]
