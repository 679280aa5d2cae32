"""Secret detection and redaction: by field name, by known value and by pattern."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from mao_mock.journal import JournalEntry

REDACTED = "[secret]"
_MIN_SECRET_LENGTH = 6  # a shorter value is redacted in its own field only, not in other text
_MAX_DEPTH = 100
# Public values that local model servers document for the API key that they do not check.
_PLACEHOLDER_KEYS = "ollama", "lm-studio", "not-needed", "no-key", "sk-no-key-required"

_SECRET_FIELD = re.compile(r"(?i)(token|password|passwd|secret|api[_-]?key|authorization)$")
_SECRET_PATTERN = re.compile(
    r"(?<![A-Za-z0-9])(?:sk|rk)[-_][\w-]{16,}"
    r"|(?:gh[pousr]|github_pat|hf)_\w{20,}|(?:xox[abprs]|glpat)-[\w-]{10,}"
    r"|A[KS]IA[A-Z0-9]{16}|AIza[\w-]{35}|mao_[\w-]{43}(?![\w-])"
    r"|(?<![\w-])eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
    r"|(?<=Bearer )[\w.~+/=-]{16,}"
    r"|(?<![A-Za-z0-9])(?:[sr]k[-_]|(?:gh[pousr]|github_pat|hf|mao)_|A[KS]IA|AIza|eyJ)"
    r"[\w.-]{6,200}(?=…)"  # truncated, as in a title that the server derives from a message
    r"|-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]{0,20}PRIVATE KEY-----|\Z)",
    re.ASCII,
)
# The optional backslashes match JSON text that is nested in a string.
_SECRET_ASSIGNMENT = re.compile(
    r"(?:token|password|passwd|secret|(?:api|secret|access)[_-]?key)"
    r"""(?:=|\\?["']?\s?[=:]\s?\\?["']|:\s(?=[^\s\d]{0,64}\d))([^\s"'\\&]{6,})"""
    r"|://[^\s:/@]{1,100}:([^\s/@…]{1,200})[@…]",
    re.IGNORECASE,
)

type Span = tuple[int, int]
type Transform = Callable[[str, str], str]


def map_strings(value: Any, transform: Transform, field: str = "", depth: int = 0) -> Any:
    """Copy the JSON `value`, replacing each string with `transform(field, string)`."""
    match value:
        case _ if depth > _MAX_DEPTH:
            return REDACTED
        case str():
            return transform(field, value)
        case dict():
            return {key: map_strings(value[key], transform, key, depth + 1) for key in value}
        case list():
            return [map_strings(item, transform, field, depth + 1) for item in value]
    return value


def map_entry(entry: JournalEntry, transform: Transform) -> JournalEntry:
    parts = {name: getattr(entry, name) for name in ("path", "query", "body", "text")}
    return replace(entry, **map_strings(parts, transform))


def redact_credentials(entry: JournalEntry) -> JournalEntry:
    return map_entry(entry, lambda field, text: REDACTED if _SECRET_FIELD.search(field) else text)


def find_environment_secrets(environment: Mapping[str, str]) -> list[str]:
    names = [name for name in environment if _SECRET_FIELD.search(name) or name.endswith("_KEY")]
    return [environment[name] for name in names]


def redact_spans(text: str, spans: Iterable[Span]) -> str:
    """Redact `spans` in `text`. A span with a negative start has its marker in an earlier text."""
    parts, position = [], 0
    for start, end in sorted(spans):
        if start >= position:
            parts += [text[position:start], REDACTED]
        position = max(position, end)
    return "".join([*parts, text[position:]])


def _find_truncated_spans(text: str, secret: str) -> Iterator[Span]:
    """Yield each prefix of `secret` that precedes an ellipsis, and each suffix that follows one."""
    if secret[:_MIN_SECRET_LENGTH] not in text and secret[-_MIN_SECRET_LENGTH:] not in text:
        return
    for ellipsis in re.finditer("…", text):
        start, end = ellipsis.span()
        for length in range(_MIN_SECRET_LENGTH, len(secret)):
            if text.endswith(secret[:length], 0, start):
                yield start - length, start
            if text.startswith(secret[-length:], end):
                yield end, end + length


class SecretRedactor:
    def __init__(self, known_secrets: Iterable[str] = ()) -> None:
        self._known_secrets: set[str] = set()
        for value in known_secrets:
            self.add_secret(value)

    def add_secret(self, value: str) -> None:
        if len(value) >= _MIN_SECRET_LENGTH and value not in (REDACTED, *_PLACEHOLDER_KEYS):
            self._known_secrets.add(value)

    def collect_secrets(self, entry: JournalEntry) -> None:
        def collect_value(field: str, text: str) -> str:
            if _SECRET_FIELD.search(field):
                self.add_secret(text)
            return text

        map_entry(entry, collect_value)

    def find_spans(self, text: str) -> list[Span]:
        spans = [match.span() for match in _SECRET_PATTERN.finditer(text)]
        spans += [match.span(match.lastindex or 0) for match in _SECRET_ASSIGNMENT.finditer(text)]
        for value in self._known_secrets:
            spans += [match.span() for match in re.finditer(re.escape(value), text)]
            spans += _find_truncated_spans(text, value)
        return spans

    def redact_entry(self, entry: JournalEntry) -> JournalEntry:
        entry = redact_credentials(entry)
        return map_entry(entry, lambda _, text: redact_spans(text, self.find_spans(text)))
