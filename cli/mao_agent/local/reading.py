"""Reads text files and images without blocking on pipes, sockets or devices."""

import base64
import hashlib
import os
import re
import stat
from itertools import product
from pathlib import Path
from typing import BinaryIO, NamedTuple

from mao_agent.local.calls import MAX_RESULT_CHARS, Result, ToolCallError
from mao_protocol.limits import MIB
from mao_protocol.tools import DEFAULT_LINE_LIMIT, ReadFile

MAX_FILE_MIB = 32
MAX_FILE_BYTES = MAX_FILE_MIB * MIB
SNIFF_BYTES = 8192
_MAX_IMAGE_MIB = 5
# Each group is named after its MIME subtype.
_IMAGE_SIGNATURE = re.compile(
    rb"(?P<png>\x89PNG\r\n)|(?P<jpeg>\xff\xd8\xff)|(?P<gif>GIF8[79]a)|(?P<webp>RIFF....WEBP)",
    re.DOTALL,
)


class ReadRecord(NamedTuple):
    """The version of a file that the model has seen, and how much of it."""

    digest: bytes
    unread_lines: tuple[range, ...] = ()

    def merge_record(self, previous: ReadRecord | None) -> ReadRecord:
        """Count the lines that `previous` covers as read, if it is of the same version."""
        if previous is None or previous.digest != self.digest:
            return self
        pairs = product(self.unread_lines, previous.unread_lines)
        overlaps = (range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
        return ReadRecord(self.digest, tuple(filter(None, overlaps)))


def compute_digest(data: bytes) -> bytes:
    return hashlib.sha256(data).digest()


def open_regular_file(path: Path) -> BinaryIO:
    mode = path.stat().st_mode
    if stat.S_ISDIR(mode):
        raise ToolCallError(f"{path} is a directory. List it with glob_search.")
    if not stat.S_ISREG(mode):
        raise ToolCallError(f"{path} is a pipe, socket or device, not a regular file.")
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def read_bytes(path: Path) -> bytes:
    with open_regular_file(path) as file:
        size = os.fstat(file.fileno()).st_size  # 0 under /proc
        data = b"" if size > MAX_FILE_BYTES else file.read(size or MAX_FILE_BYTES + 1) or b""
    if max(size, len(data)) > MAX_FILE_BYTES:
        raise ToolCallError(f"{path} is over {MAX_FILE_MIB} MiB. Use shell to read it.")
    return data


def decode_text(path: Path, data: bytes, encoding: str) -> str:
    """Decode `data` strictly, keeping a UTF-8 byte order mark. An empty `encoding` is UTF-8."""
    try:
        text = data.decode(encoding or "utf-8")
    except LookupError:
        raise ToolCallError(f"`encoding` {encoding!r} is not a Python text encoding.") from None
    except UnicodeError:
        text = None
    if text is None or "\0" in text[:SNIFF_BYTES]:
        raise ToolCallError(
            f"{path} is binary, or its text is not {encoding or 'UTF-8'}. For text, pass the file's"
            " `encoding`, such as gbk, shift_jis, latin-1 or utf-16. Otherwise use shell."
        )
    return text


def split_lines(text: str) -> list[str]:
    """Split `text` at LF only, as git and grep do, keeping the line endings."""
    *full_lines, remainder = text.split("\n")
    return [line + "\n" for line in full_lines] + ([remainder] if remainder else [])


def read_file(path: Path, call: ReadFile) -> tuple[Result, ReadRecord]:
    data = read_bytes(path)
    digest = compute_digest(data)
    if signature := _IMAGE_SIGNATURE.match(data):
        return _encode_image(path, data, f"image/{signature.lastgroup}"), ReadRecord(digest)
    lines = split_lines(decode_text(path, data, call.encoding).removeprefix("\ufeff"))
    if call.offset and call.offset >= len(lines):
        raise ToolCallError(f"offset {call.offset} is past the file's {len(lines)} lines.")
    content = "".join(lines[call.offset : call.offset + (call.limit or DEFAULT_LINE_LIMIT)])
    result: Result = {"total_lines": len(lines)}
    if len(content) > MAX_RESULT_CHARS:
        end = content.rfind("\n", 0, MAX_RESULT_CHARS) + 1
        content = content[: end or MAX_RESULT_CHARS]
        if not end:
            result |= {"truncated": True, "note": "This line is too long and was truncated."}
    next_offset = call.offset + len(split_lines(content))
    if next_offset < len(lines):
        result |= {"truncated": True, "next_offset": next_offset}
    unread_lines = filter(None, (range(call.offset), range(next_offset, len(lines))))
    return {"content": content, **result}, ReadRecord(digest, tuple(unread_lines))


def _encode_image(path: Path, data: bytes, mime_type: str) -> Result:
    if len(data) > _MAX_IMAGE_MIB * MIB:
        raise ToolCallError(f"{path} is an image over {_MAX_IMAGE_MIB} MiB. Read a smaller copy.")
    return {
        "media_type": "image",
        "mime": mime_type,
        "path": str(path),
        "size_bytes": len(data),
        "data_uri": f"data:{mime_type};base64,{base64.b64encode(data).decode()}",
    }
