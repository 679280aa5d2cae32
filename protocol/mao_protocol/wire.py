"""The base class of wire types, JSON coding, and sanitization of external text."""

import codecs
import re
from functools import cache
from typing import Any, cast

import msgspec

# An escaped backslash or a complete surrogate pair is matched first, so that it is skipped.
_JSON_ESCAPE = re.compile(
    rb"\\(?:\\|ud[89ab]..\\ud[c-f]..|(u0000|ud[89a-f][0-9a-f]{2}))", flags=re.IGNORECASE
)
_NUL_OR_SURROGATE_ESCAPE = re.compile(rb"\\u(?:0000|[dD][89a-fA-F])")
_NUL_OR_SURROGATE = re.compile("[\0\ud800-\udfff]")
# Mao omits the seconds of a timestamp when they are zero.
_TIMESTAMP_WITHOUT_SECONDS = re.compile(
    rb'("(?:created|updated|started)At"\s*:\s*"\d{4}-\d\d-\d\d[T ]\d\d:\d\d)"'
)
_CHUNK_BYTES = 1 << 20


class WireStruct(msgspec.Struct, rename="camel", omit_defaults=True):
    """Field names are camelCase on the wire. Fields equal to their default are omitted."""


def emit_default[T](default: T) -> T:
    """Declare a field with `default` that is encoded even when it has that value."""
    return msgspec.field(default_factory=lambda: default)


encode_json = msgspec.json.Encoder().encode
_get_decoder = cache(msgspec.json.Decoder)


def decode_json[T](raw: bytes | str, target_type: type[T]) -> T:
    """Decode external JSON as `target_type`. Raise `msgspec.DecodeError` with the JSON path.

    NUL, lone surrogates and invalid UTF-8 become U+FFFD, since PostgreSQL cannot store them.
    """
    text = bytearray(raw, "utf-8") if isinstance(raw, str) else _copy_as_utf8(raw)
    if _NUL_OR_SURROGATE_ESCAPE.search(text):
        for match in _JSON_ESCAPE.finditer(text):  # `sub` would allocate an object for each match
            if match[1]:
                text[match.start() : match.end()] = rb"\ufffd"
    decoder = _get_decoder(cast(Any, target_type))
    try:
        try:
            return cast(T, decoder.decode(text))
        except msgspec.ValidationError as error:
            if "datetime" not in str(error):
                raise
            return cast(T, decoder.decode(_TIMESTAMP_WITHOUT_SECONDS.sub(rb'\1:00"', text)))
    except RecursionError:
        raise msgspec.DecodeError("JSON is nested too deeply") from None


def _copy_as_utf8(raw: bytes) -> bytearray:
    """Decode in chunks, because a `str` with one emoji takes 4 bytes for each character."""
    chunks = (raw[start : start + _CHUNK_BYTES] for start in range(0, len(raw), _CHUNK_BYTES))
    text = bytearray()
    for chunk in codecs.iterdecode(chunks, "utf-8-sig", "replace"):
        text += chunk.encode()
    return text


def parse_json_object(text: str) -> dict[str, Any] | None:
    """Return None unless `text` is one JSON object; tool arguments and results may not be."""
    try:
        return decode_json(text, dict[str, Any])
    except msgspec.DecodeError:
        return None


def sanitize_text(text: str) -> str:
    """Replace NUL and lone surrogates with U+FFFD in non-JSON text: arguments, URLs, paths."""
    return _NUL_OR_SURROGATE.sub("\ufffd", text)


def to_snake_case(class_name: str) -> str:
    return re.sub(r"(?<!^)(?=[A-Z])", "_", class_name).lower()
