"""Traffic between a client and a server, as stored in the journal and in cassettes."""

from typing import Annotated, Any, Literal

import msgspec

from mao_protocol.wire import decode_json, encode_json

type Kind = Literal["request", "response", "open", "client", "server", "close", "hold", "release"]


class JournalEntry(msgspec.Struct, omit_defaults=True, forbid_unknown_fields=True):
    kind: Kind  # "client" and "server" are frames, named for their sender
    at: int = 0  # milliseconds since the start
    ref: Annotated[int, msgspec.Meta(ge=0)] = 0  # id of a request or a socket
    method: str = ""
    path: str = ""
    query: dict[str, str] = {}
    status: int = 0  # HTTP status; for "close", the close code if the server closed
    gate: str = ""
    body: Any = None
    text: str | None = None  # replaces a `body` that is not JSON

    @classmethod
    def from_payload(cls, kind: Kind, payload: bytes | str, **fields: Any) -> JournalEntry:
        try:
            return cls(kind, body=decode_json(payload, object) if payload else None, **fields)
        except msgspec.DecodeError:
            text = payload if isinstance(payload, str) else payload.decode(errors="replace")
            return cls(kind, text=text, **fields)

    @property
    def payload(self) -> str:
        return (self.text or "") if self.body is None else encode_json(self.body).decode()

    @property
    def type(self) -> str:
        return str(self.body.get("type", "")) if isinstance(self.body, dict) else ""

    def __str__(self) -> str:
        query = "&".join(f"{name}={value}" for name, value in self.query.items())
        target = f"{self.path}?{query}" if query else self.path
        parts = self.kind, self.ref, self.method, target, self.status, self.gate, self.payload
        return " ".join(str(part) for part in parts if part)


class Journal(list[JournalEntry]):
    """Entries in chronological order."""

    def get_requests(self, method: str | None = None, path: str | None = None) -> Journal:
        entries = (e for e in self if e.kind == "request" and method in (None, e.method))
        return Journal(entry for entry in entries if path in (None, entry.path))

    def sent(self, *types: str) -> list[Any]:
        """Return the frames that clients sent, filtered by `types` if any are given."""
        return self._get_frames("client", types)

    def get_received_frames(self, *types: str) -> list[Any]:
        """Return the frames that clients received, filtered by `types` if any are given."""
        return self._get_frames("server", types)

    def _get_frames(self, kind: Kind, types: tuple[str, ...]) -> list[Any]:
        frames = (entry for entry in self if entry.kind == kind)
        return [frame.body for frame in frames if not types or frame.type in types]

    def __str__(self) -> str:
        return "\n".join(f"{entry.at:>6} ms  {entry}" for entry in self)
