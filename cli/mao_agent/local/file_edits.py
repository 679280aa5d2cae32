"""Plans a file change: the new content, and a diff for approval. `file_commit` writes it."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from mao_agent.local.calls import MAX_RESULT_CHARS, Result, ToolCallError
from mao_agent.local.diff import Diff, build_unified_diff
from mao_agent.local.reading import (
    MAX_FILE_BYTES,
    MAX_FILE_MIB,
    ReadRecord,
    compute_digest,
    decode_text,
    read_bytes,
    split_lines,
)
from mao_agent.local.similar_paths import describe_missing_path, find_equivalent_path, quote_path
from mao_protocol.tools import EditFile, WriteFile

_MAX_LISTED_MATCHES = 20
_BOM = "\ufeff"


class _EditError(ToolCallError):
    def __init__(self, message: str, **fields: object) -> None:
        super().__init__(message, {"success": False, "replacements": 0, **fields})


class FileChangePlan(NamedTuple):
    before: bytes | None
    after: bytes
    diff: str | None
    result: Result
    record: ReadRecord | None  # what the model knows of the file after the change


def plan_change(
    target: Path, path: str, call: WriteFile | EditFile, record: ReadRecord | None = None
) -> FileChangePlan:
    """`path` names `target` in messages. `record` is the session's last read of `target`."""
    before = _read_existing(target, call)
    old_text = decode_text(target, before or b"", call.encoding)
    apply_call = _apply_write if isinstance(call, WriteFile) else _apply_edit
    new_text, result = apply_call(old_text, call)  # type: ignore[arg-type]
    if before is not None and new_text == old_text:
        result = {"success": True, "unchanged": True, "note": "The file already has this content."}
        if isinstance(call, WriteFile):
            record = ReadRecord(compute_digest(before))
        return FileChangePlan(before, before, None, result, record)
    after = _encode_text(new_text, call.encoding or "utf-8", before or b"", old_text)
    is_current = record is not None and record.digest == compute_digest(before or b"")
    if isinstance(call, WriteFile):
        if before is not None:
            _check_read(path, record, is_current)
        record, result["bytes_written"] = ReadRecord(compute_digest(after)), len(after)
    elif record and is_current:  # an edit does not make an outdated record current
        record = ReadRecord(compute_digest(after), _clip_unread_lines(record, new_text))
    old_content = None if before is None else old_text.removeprefix(_BOM)
    diff = build_unified_diff(path, old_content, new_text.removeprefix(_BOM))
    result = {"success": True, **result, **_describe_change(path, diff, is_new=before is None)}
    return FileChangePlan(before, after, diff.text, result, record)


def _clip_unread_lines(record: ReadRecord, new_text: str) -> tuple[range, ...]:
    """Drop the unread lines past the end of `new_text`, which no read could cover."""
    line_count = len(split_lines(new_text)) if record.unread_lines else 0
    clipped = (range(lines.start, min(lines.stop, line_count)) for lines in record.unread_lines)
    return tuple(filter(None, clipped))


def _read_existing(target: Path, call: WriteFile | EditFile) -> bytes | None:
    try:
        data = read_bytes(target)
    except FileNotFoundError:
        if isinstance(call, EditFile):
            raise _EditError(f"{describe_missing_path(target)} write_file creates one.") from None
        if equivalent := find_equivalent_path(target):
            raise ToolCallError(
                f"Nothing was written: {quote_path(equivalent)} exists, and differs from `path`"
                " only in its Unicode form. Use that path."
            ) from None
        return None
    if not os.access(target, os.W_OK):
        raise ToolCallError(f"{target} is read-only.")
    return data


def _check_read(path: str, record: ReadRecord | None, is_current: bool) -> None:
    if record is None:
        cause = f"{path} exists. Read it with read_file first"
    elif not is_current:
        cause = f"{path} changed since you read it. Read it again with read_file"
    elif record.unread_lines:
        offset = record.unread_lines[0].start
        cause = f"you read only part of {path}. Read the rest, from offset {offset}"
    else:
        return
    raise ToolCallError(f"Nothing was written: {cause}, or use edit_file.")


def _describe_change(path: str, diff: Diff, is_new: bool) -> Result:
    return {
        "file_change": {
            "path": path,
            "type": "CREATED" if is_new else "MODIFIED",
            "lines_added": diff.added_count,
            "lines_deleted": diff.deleted_count,
        },
        "file_change_diff": {
            "diff_mode": "PATCH",
            "patch_content": diff.text[:MAX_RESULT_CHARS],
            "patch_truncated": len(diff.text) > MAX_RESULT_CHARS,
        },
    }


def _encode_text(text: str, encoding: str, before: bytes, old_text: str) -> bytes:
    """Encode `text`. Unchanged lines keep their bytes: cp932 has two codes for some characters."""
    try:
        data = text.encode(encoding)
        if not before or old_text.encode(encoding) == before:
            return data
        old_lines = dict(zip(split_lines(old_text), re.findall(b".*\n|.+", before), strict=False))
        data = b"".join(old_lines.get(line) or line.encode(encoding) for line in split_lines(text))
    except UnicodeEncodeError as error:
        character = error.object[error.start]
        raise ToolCallError(f"Nothing was written: {encoding} has no {character!r}.") from None
    if data.decode(encoding, "replace") != text:
        raise ToolCallError(
            f"Nothing was written: `encoding` {encoding} does not reproduce the file's bytes."
            " Name the exact variant, such as utf-8 or utf-16-be."
        )
    return data


def _apply_write(before: str, call: WriteFile) -> tuple[str, Result]:
    after, result = call.content, Result()
    if before.startswith(_BOM):
        after = _BOM + after.removeprefix(_BOM)
    if _is_mostly_crlf(before) and "\r" not in after:
        after = after.replace("\n", "\r\n")
        result["note"] = "The file's CRLF line endings were preserved."
    return after, result


def _apply_edit(before: str, call: EditFile) -> tuple[str, Result]:
    old, new = (re.split("\r?\n", text) for text in (call.old_string, call.new_string))
    if not call.old_string or old == new:
        raise _EditError("old_string must not be empty, and must differ from new_string.")
    # Models do not reproduce line endings reliably, so match either LF or a whole CRLF.
    pattern = re.compile("(?:\r\n|(?<!\r)\n)".join(map(re.escape, old)))
    starts = [match.start() for match in pattern.finditer(before)]
    if not starts:
        raise _EditError("old_string is not in the file. Read it, and copy the text exactly.")
    if not call.replace_all and (second_match := pattern.search(before, starts[0] + 1)):
        if len(starts) == 1:  # the matches overlap
            starts.append(second_match.start())
        raise _EditError(
            f"old_string occurs {len(starts)} times. Add lines around it, or set replace_all.",
            occurrences=len(starts),
            occurrence_lines=[before.count("\n", 0, s) + 1 for s in starts[:_MAX_LISTED_MATCHES]],
        )
    if len(starts) * (len(call.new_string) - len(call.old_string)) > MAX_FILE_BYTES:
        raise _EditError(f"The file would grow by more than {MAX_FILE_MIB} MiB.")
    default_ending = "\r\n" if _is_mostly_crlf(before) else "\n"
    after = pattern.sub(lambda match: _join_lines(new, match[0], default_ending), before)
    return after, {"replacements": len(starts)}


def _join_lines(lines: list[str], replaced: str, default_ending: str) -> str:
    """Join `lines` with the line endings of `replaced`, then with `default_ending`."""
    endings = iter(re.findall("\r?\n", replaced))
    return "".join(line + next(endings, default_ending) for line in lines[:-1]) + lines[-1]


def _is_mostly_crlf(text: str) -> bool:
    return 2 * text.count("\r\n") > text.count("\n")
