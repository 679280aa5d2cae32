"""Wire types for the incremental import of another agent's history."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from mao_protocol import limits
from mao_protocol.bodies import Name
from mao_protocol.objects import SessionExport
from mao_protocol.wire import WireStruct

Origin = Annotated[str, Meta(min_length=1, max_length=limits.NAME_CHARS)]


class Compaction(WireStruct):
    summary: str
    message_count: Annotated[int, Meta(ge=0)]  # the leading messages that `summary` replaces


class ImportChunk(WireStruct):
    """Messages to append to the session of `origin`. The digests and `version` are opaque."""

    origin: Origin
    document: SessionExport
    base_digest: Name = ""  # of the stored messages; the chunk is rejected if it differs
    digest: Name = ""  # of the stored messages after this chunk
    parent_origin: Origin | None = None  # makes the session a subagent
    replace: bool = False  # delete the stored messages first
    restore: bool = False  # create the session again if it was deleted
    version: Name | None = None  # of the source; only in its last chunk
    compaction: Compaction | None = None


class ImportState(WireStruct):
    """In the response to a chunk, any `status` but "current" means that nothing was stored."""

    origin: str
    status: Literal["current", "continued", "deleted", "conflict"]
    session_id: int | None = None
    version: str | None = None
    message_count: int = 0
    digest: str = ""
    updated_at: datetime | None = None
