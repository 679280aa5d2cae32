"""A YAML reader that keeps line numbers for error messages.

Scalars stay strings until their target type is known, so `2024` or `no` is a valid title.
"""

import re
from pathlib import Path
from typing import Any

import msgspec
import yaml

from mao_mock.backend import MockConfigError
from mao_protocol.wire import sanitize_text

_MAX_DEPTH = 40
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class YamlDocument:
    def __init__(self, content: bytes, name: str | Path) -> None:
        self._name = name
        self._line_numbers: dict[str, int] = {}
        try:
            self._events = iter(yaml.parse(content, _LOADER))
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            nodes = [self._read_node(next(self._events), "$", 0) for _ in starts]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            raise MockConfigError(f"{name}:{line}: not valid YAML: {error.problem}") from None
        except yaml.reader.ReaderError as error:
            line = content.count(b"\n", 0, error.position) + 1
            message = f"{name}:{line}: not UTF-8 or UTF-16 text: {error.reason}"
            raise MockConfigError(message) from None
        if len(documents := [node for node in nodes if node]) != 1:
            raise self.build_error("$", f"expected one YAML document, found {len(documents)}")
        self._value = documents[0]

    def convert_to[T](self, target_type: type[T]) -> T:
        try:
            return msgspec.convert(self._value, target_type, strict=False)
        except msgspec.ValidationError as error:
            cause, _, json_path = str(error).partition(" - at `")
            json_path = json_path.rstrip("`") or "$"
            if unknown_field := re.search(r"unknown field `(.*)`", cause):
                json_path += f".{unknown_field[1]}"
            raise self.build_error(json_path, cause) from None

    def build_error(self, json_path: str, cause: str) -> MockConfigError:
        parent_path = json_path.rpartition(".")[0]
        line = self._line_numbers.get(json_path) or self._line_numbers.get(parent_path, 1)
        location = json_path.removeprefix("$").removeprefix(".")
        message = f"{location}: {cause}" if location else cause
        return MockConfigError(f"{self._name}:{line}: {message}")

    def _read_node(self, event: Any, json_path: str, depth: int) -> Any:
        self._line_numbers.setdefault(json_path, event.start_mark.line + 1)
        if depth > _MAX_DEPTH:
            raise self.build_error(json_path, f"nested more than {_MAX_DEPTH} deep")
        match event:
            case yaml.ScalarEvent():
                is_null = not event.style and event.value in ("", "~", "null")
                return None if is_null else sanitize_text(event.value)
            case yaml.SequenceStartEvent():
                items: list[Any] = []
                while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
                    items.append(self._read_node(item, f"{json_path}[{len(items)}]", depth + 1))
                return items
            case yaml.MappingStartEvent():
                return self._read_mapping(json_path, depth)
        raise self.build_error(json_path, "aliases are not supported; repeat the value")

    def _read_mapping(self, json_path: str, depth: int) -> dict[str, Any]:
        mapping: dict[str, Any] = {}
        while not isinstance(key := next(self._events), yaml.MappingEndEvent):
            if not isinstance(key, yaml.ScalarEvent):
                raise self.build_error(json_path, "a key must be a scalar")
            child_path = f"{json_path}.{key.value}"
            self._line_numbers[child_path] = key.start_mark.line + 1 if key.start_mark else 1
            if key.value in mapping:
                raise self.build_error(child_path, "duplicate key")
            mapping[key.value] = self._read_node(next(self._events), child_path, depth + 1)
        return {name: value for name, value in mapping.items() if value is not None}
