"""File search by name and by content, with ripgrep."""

import heapq
import os
import re
import signal
import subprocess
from collections.abc import Callable, Generator
from contextlib import closing
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import NamedTuple

lazy from wcmatch import glob

from mao_agent.local import ripgrep
from mao_agent.local.calls import MAX_RESULT_CHARS, Result, ToolCallError
from mao_agent.local.deadline import DeadlineExceededError, enforce_timeout
from mao_agent.local.reading import SNIFF_BYTES, open_regular_file
from mao_protocol.tools import DEFAULT_HEAD_LIMIT, DEFAULT_OUTPUT_CHARS, GlobSearch, GrepSearch
from mao_protocol.wire import sanitize_text

SEARCH_TIMEOUT_SECONDS = 20.0
_MAX_LINE_CHARS = 500
_ROW_OVERHEAD_CHARS = 40
_COUNT_RECORD = re.compile("([^\0]*)\0([0-9]+)\r?\n")
# wcmatch's expression for `**`, which tests each character for a `.` or `..` segment.
# ripgrep prints no such path.
_SLOW_GLOBSTAR = r"(?:(?!(?:[/]|^)(?:\.{1,2})(?:\Z|[/])).)*?"
_LINE_RECORD = re.compile(b"([^\0]*)\0([0-9]+)(?::([0-9]+):|-)(.*?)\r?\n")


class Search(NamedTuple):
    program: Path
    root: Path
    workspace: Path
    excluded_directories: list[Path]
    timeout: float

    @property
    def base(self) -> Path:
        """The working directory of ripgrep, to which its paths are relative."""
        if self.root.is_relative_to(self.workspace):
            return self.workspace
        return self.root if self.root.is_dir() else self.root.parent

    @property
    def prefix(self) -> str:
        """The start of each path that ripgrep prints for a directory."""
        return os.path.join(".", *self.root.relative_to(self.base).parts, "")


def search_paths(search: Search, call: GlobSearch) -> Result:
    pattern = _make_relative(call.pattern, search.root)
    is_match, result = _compile_glob(pattern), Result()
    output = _search_directory(search, ["--files"], pattern, result)
    prefix_length = len(search.prefix)
    names = list(filter(is_match, [path[prefix_length:] for path in output.split("\0")[:-1]]))
    paths, remaining_chars = [], MAX_RESULT_CHARS
    for name in heapq.nsmallest(call.head_limit or DEFAULT_HEAD_LIMIT, names):
        if (remaining_chars := remaining_chars - len(name) - 1) > 0:
            paths.append(sanitize_text(name))
    return {
        "files": paths,
        "search_root": str(search.root),
        "truncated": len(paths) < len(names),
        "total_matched": len(names),
        **result,
    }


def search_contents(search: Search, call: GrepSearch) -> Result:
    """Count the matches in parallel, then read the lines of the first files, in sorted order."""
    rows: list[Result] = []
    result: Result = {"matches": rows, "truncated": False}
    query = ["--engine=auto", "--crlf", f"--regexp={ripgrep.translate_pattern(call.pattern)}"]
    query += ["--with-filename", *["--ignore-case"] * call.ignore_case]
    counts = _count_matches(search, query, call.glob, result)
    result["total_matches"] = sum(counts.values())
    remaining_chars = min(call.max_output_chars or DEFAULT_OUTPUT_CHARS, MAX_RESULT_CHARS)
    max_rows = remaining_chars // _ROW_OVERHEAD_CHARS + 2
    query += [f"--max-count={max_rows}", f"--context={min(call.context_lines, max_rows)}"]
    paths, path_chars = [], 0
    for path in sorted(counts):
        paths.append(path)
        if (path_chars := path_chars + len(path) + _ROW_OVERHEAD_CHARS) > 2 * remaining_chars:
            break
    try:
        with (
            enforce_timeout(search.timeout / 4),
            closing(_read_rows(search, query, paths)) as found,
        ):
            for row in found:
                remaining_chars -= len(row["file"]) + len(row["content"]) + _ROW_OVERHEAD_CHARS
                if remaining_chars < 0 and rows:
                    result["truncated"] = True
                    break
                rows.append(row)
    except DeadlineExceededError:
        _report_timeout(search, result)
    result["truncated"] |= len(paths) < len(counts)
    return result


def _count_matches(
    search: Search, query: list[str], pattern: str, result: Result
) -> dict[str, int]:
    arguments = [*query, "--count", "--line-buffered"]
    if not search.root.is_dir():
        with open_regular_file(search.root) as file:
            if b"\0" in (file.read(SNIFF_BYTES) or b""):
                raise ToolCallError(f"{search.root} is a binary file. Use shell on it.")
        output = _run_ripgrep(search, [*arguments, "--", search.prefix.removesuffix("/")], result)
        return {path: int(count) for path, count in _COUNT_RECORD.findall(output)}
    pattern = _make_relative(pattern, search.root)
    is_match, prefix_length = _compile_glob(pattern), len(search.prefix)
    records = _COUNT_RECORD.findall(_search_directory(search, arguments, pattern, result))
    return {path: int(count) for path, count in records if is_match(path[prefix_length:])}


def _search_directory(search: Search, arguments: list[str], pattern: str, result: Result) -> str:
    os.scandir(search.root).close()  # raise if `root` itself is unreadable
    traversal = ripgrep.build_traversal_arguments(
        search.root, search.base, search.excluded_directories
    )
    traversal += ["--", search.prefix]
    arguments = [*arguments, *ripgrep.build_name_filter(pattern), *traversal]
    output = _run_ripgrep(search, arguments, result)
    is_retryable = not output and search.root != search.base and "error" not in result
    if is_retryable and not _run_ripgrep(search, ["--files", *traversal], result):
        # Every file is ignored, but the caller named this directory.
        return _run_ripgrep(search, ["--no-ignore", "--no-ignore-files", *arguments], result)
    return output


def _run_ripgrep(search: Search, arguments: list[str], result: Result) -> str:
    """Return the output, which is partial on timeout. Add any problem to `result`."""
    command = [str(search.program), "--no-config", "--null", *arguments]
    # The `timeout` argument of `communicate` may poll for the exit, which takes another 1 ms.
    with (
        subprocess.Popen(
            command, cwd=search.base, stdin=DEVNULL, stdout=PIPE, stderr=PIPE
        ) as process,
        enforce_timeout(search.timeout, process.kill),
    ):
        output, error_output = process.communicate()
    message = error_output.decode(errors="replace").strip()
    if process.returncode == -signal.SIGKILL:
        _report_timeout(search, result)
    elif process.returncode not in (0, 1):
        if not message.startswith(("rg: ./", "rg: /")):  # the path of one file
            raise ToolCallError(f"Invalid regular expression, or ripgrep failed: {message}")
        result["note"] = f"ripgrep could not read everything: {message[:_MAX_LINE_CHARS]}"
    return os.fsdecode(output)


def _report_timeout(search: Search, result: Result) -> None:
    advice = "Narrow the path, or simplify the pattern."
    message = f"The search timed out after {search.timeout:g} s. {advice}"
    result.update(truncated=True, error=message)


def _read_rows(search: Search, query: list[str], paths: list[str]) -> Generator[Result]:
    if not paths:
        return
    options = "--no-config --null --text --column --no-heading --no-context-separator --threads=1"
    with subprocess.Popen(
        [str(search.program), *options.split(), *query, "--", *paths],
        cwd=search.base,
        stdin=DEVNULL,
        stdout=PIPE,
        stderr=DEVNULL,
    ) as process:
        try:
            record = b""
            for line in process.stdout or ():
                record += line  # a path may contain a newline
                if match := _LINE_RECORD.fullmatch(record):
                    yield _build_row(search, *match.groups())
                    record = b""
        finally:
            process.kill()


def _build_row(
    search: Search, path: bytes, line_number: bytes, column: bytes | None, data: bytes
) -> Result:
    """A long line is truncated around `column`, which is None for a context line."""
    line = data.decode(errors="replace")
    if len(line) > _MAX_LINE_CHARS:
        match_index = len(data[: int(column or 1) - 1].decode(errors="replace"))
        start = max(match_index - _MAX_LINE_CHARS // 2, 0)
        stop = start + _MAX_LINE_CHARS
        line = "…" * (start > 0) + line[start:stop] + "…" * (stop < len(line))
    name = os.fsdecode(path).removeprefix("./")
    name = name if search.base == search.workspace else str(search.base / name)
    row = {"file": sanitize_text(name), "line": int(line_number), "content": line}
    return row if column else {**row, "context": True}


def _make_relative(pattern: str, root: Path) -> str:
    prefix = os.path.join(root, "")
    if pattern.startswith(prefix):
        pattern = "./" + pattern.removeprefix(prefix)
    if pattern.startswith(("/", "~/")) or ".." in pattern.split("/"):
        raise ToolCallError("A glob must be relative to `path` and inside it. Set `path` instead.")
    return pattern


def _compile_glob(pattern: str) -> Callable[[str], object]:
    if pattern in ("", "*", "**", "**/*"):
        return bool
    if "/" not in pattern.removeprefix("**/") and ripgrep.build_name_filter(pattern):
        return bool  # that filter is exact
    flags = glob.GLOBSTAR | glob.BRACE | glob.DOTGLOB | glob.NEGATE | glob.NEGATEALL
    if "/" not in pattern:
        flags |= glob.MATCHBASE
    try:
        included, excluded = glob.translate(pattern.removeprefix("./") or "*", flags=flags)
        # One expression is several times faster than wcmatch's matcher.
        lookaheads = "".join(f"(?!{expression})" for expression in excluded)
        expression = f"{lookaheads}(?:{'|'.join(included)})"
        return re.compile(expression.replace(_SLOW_GLOBSTAR, ".*")).match
    except Exception as error:  # wcmatch does not export its errors
        raise ToolCallError(f"Invalid glob: {error}") from None
