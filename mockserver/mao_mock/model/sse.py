"""Server-sent event encoding, with the transport quirks that all three APIs can have."""

import json
from typing import Any, NamedTuple

from mao_mock.model.script import ScriptedReply


class EventStream(NamedTuple):
    prefix: bytes
    chunks: list[bytes]  # one for each delta; `gate_after` and `cut_after` count these
    suffix: bytes


def encode_event(payload: str, reply: ScriptedReply, name: str = "") -> bytes:
    comment = ": keep-alive\n" if "comments" in reply.quirks else ""
    event = f"{comment}{name and f'event: {name}\n'}data: {payload}\n\n".encode()
    if "crlf" in reply.quirks:
        event = event.replace(b"\n", b"\r\n")
    if "invalid_utf8" in reply.quirks:
        event = event.replace(b"\\ufffd", b"\xff")
    return event


def encode_typed_event(reply: ScriptedReply, event_type: str, /, **fields: Any) -> bytes:
    payload = json.dumps({"type": event_type, **fields}, separators=(",", ":"))
    return encode_event(payload, reply, event_type)


def wrap_chunks(start: bytes, chunks: list[bytes], end: bytes) -> list[bytes]:
    """Attach a block's `start` and `end` events to its first and last delta."""
    chunks = chunks or [b""]
    chunks[0] = start + chunks[0]
    chunks[-1] += end
    return chunks
