"""A private git repository, isolated from the user's configuration and `GIT_*` variables."""

import hashlib
import os
import shutil
import zlib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen

from mao_agent.config.paths import is_within
from mao_agent.errors import CliError
from mao_agent.local.checkpoints.entries import Entry
from mao_agent.output.i18n import _
from mao_protocol.limits import MIB

# Up to these limits, writing loose objects is faster than starting `git fast-import`.
_MAX_LOOSE_COUNT = 8
_MAX_LOOSE_BYTES = MIB
_ISOLATION = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_ATTR_NOSYSTEM": "1",
}
_CONFIG = """\
[core]
    repositoryFormatVersion = 0
    compression = 1
    fsync = objects
    protectNTFS = false
"""
# This file takes precedence over the workspace's `.gitattributes`.
_ATTRIBUTES = "* -text -filter -ident -working-tree-encoding\n"


class GitError(CliError):
    pass


@cache
def _find_git(workspace: Path) -> str:
    for directory in filter(os.path.isabs, os.get_exec_path()):
        program = shutil.which("git", path=directory)
        # The agent can write to `workspace`, and git runs without approval.
        if program and not is_within(program, workspace):
            return program
    raise CliError(_("Checkpoints need git, on PATH and outside the workspace."))


def join_paths(paths: Iterable[bytes]) -> bytes:
    return b"".join(path + b"\0" for path in paths)


def split_paths(output: bytes) -> list[bytes]:
    return output.split(b"\0")[:-1]


class Git:
    """Runs git in `directory`, with only the environment variables given."""

    def __init__(
        self, workspace: Path, directory: Path, variables: Mapping[str, str | Path]
    ) -> None:
        self._program, self._directory = _find_git(workspace), directory
        self._environment = {**_ISOLATION, **variables}

    def start_command(self, *arguments: str | Path) -> Popen[bytes]:
        return Popen(
            [self._program, *arguments],
            stdin=PIPE,
            stdout=PIPE,
            stderr=DEVNULL if arguments[0] == "cat-file" else PIPE,
            cwd=self._directory,
            env=self._environment,
            start_new_session=True,  # Ctrl+C in the terminal must not interrupt it
        )

    def run_command(self, *arguments: str | Path, data: bytes = b"", max_status: int = 0) -> bytes:
        return read_output(self.start_command(*arguments), data, max_status)


def read_output(process: Popen[bytes], data: bytes = b"", max_status: int = 0) -> bytes:
    output, error_output = process.communicate(data)
    if not 0 <= process.returncode <= max_status:
        raise create_git_error(process, error_output)
    return output


def create_git_error(process: Popen[bytes], error_output: bytes) -> GitError:
    cause = error_output.decode(errors="replace").strip()[-500:] or process.returncode
    return GitError(_("git failed: {cause}", cause=cause))


def initialize_repository(directory: Path) -> None:
    if not (directory / "HEAD").exists():
        for name in "objects/pack", "refs", "info":
            (directory / name).mkdir(parents=True, exist_ok=True)
        (directory / "config").write_text(_CONFIG)
        (directory / "info/attributes").write_text(_ATTRIBUTES)
        (directory / "HEAD.new").write_text("ref: refs/heads/main\n")
        (directory / "HEAD.new").replace(directory / "HEAD")


def _format_header(content: bytes) -> bytes:
    return b"blob %d\0" % len(content)


def create_entry(mode: int, content: bytes) -> Entry:
    digest = hashlib.sha1(_format_header(content), usedforsecurity=False)
    digest.update(content)
    return Entry(mode, digest.hexdigest(), len(content))


class BlobStore:
    """Buffers a few new blobs. More are streamed to git, which compresses them in parallel."""

    def __init__(self, git: Git, repository: Path) -> None:
        self._git, self._objects = git, repository / "objects"
        self._buffer: dict[str, bytes] = {}
        self._reader: Popen[bytes] | None = None
        self._importer: Popen[bytes] | None = None

    def add_blob(self, mode: int, content: bytes, stored: Entry | None = None) -> Entry:
        """`stored` is an entry whose blob is known to exist."""
        entry = create_entry(mode, content)
        if not (stored and stored.object_id == entry.object_id):
            self._buffer[entry.object_id] = content
            blobs = self._buffer.values()
            if len(blobs) > _MAX_LOOSE_COUNT or sum(map(len, blobs)) > _MAX_LOOSE_BYTES:
                self._import_buffer()
        return entry

    def _import_buffer(self) -> None:
        arguments = "fast-import", "--quiet", "--depth=0"
        self._importer = self._importer or self._git.start_command(*arguments)
        assert self._importer.stdin
        with suppress(BrokenPipeError):  # `store_blobs` reports the cause
            for blob in self._buffer.values():
                self._importer.stdin.write(b"blob\ndata %d\n%b\n" % (len(blob), blob))
        self._buffer.clear()

    def read_blob(self, entry: Entry) -> bytes:
        if entry.object_id in self._buffer:
            return self._buffer[entry.object_id]
        if self._importer:
            self.store_blobs()
        reader = self._reader = self._reader or self._git.start_command("cat-file", "--batch")
        assert reader.stdin
        assert reader.stdout
        os.write(reader.stdin.fileno(), f"{entry.object_id}\n".encode())
        is_found = b" blob " in reader.stdout.readline()
        content = reader.stdout.read(entry.size + 1)[:-1] if is_found else b""
        if create_entry(entry.mode, content) != entry:
            raise GitError(_("The checkpoint data in {path} is damaged.", path=self._objects))
        return content

    def store_blobs(self) -> None:
        if importer := self._importer:
            self._import_buffer()
            self._importer = None
            read_output(importer)
        while self._buffer:
            self._write_loose_object(*self._buffer.popitem())

    def _write_loose_object(self, object_id: str, content: bytes) -> None:
        path = self._objects / object_id[:2] / object_id[2:]
        if not path.exists():
            path.parent.mkdir(exist_ok=True)
            with path.with_name("tmp_obj").open("wb") as file:
                file.write(zlib.compress(_format_header(content) + content, 1))
                file.flush()
                os.fsync(file)
            os.replace(file.name, path)

    def close(self) -> None:
        for process in filter(None, (self._reader, self._importer)):
            process.communicate()

    def retain_blobs(self, object_ids: Iterable[str]) -> None:
        """Pack `object_ids`, and delete every other object."""
        self.store_blobs()
        data = "".join(f"{object_id}\n" for object_id in object_ids if object_id).encode()
        arguments = "pack-objects", "--quiet", "--window=0", self._objects / "pack/pack"
        pack_name = self._git.run_command(*arguments, data=data).decode().strip()
        # An index without its pack would be an error, so the indexes go first.
        for path in sorted(self._objects.glob("pack/*"), key=lambda path: path.suffix != ".idx"):
            if path.stem != f"pack-{pack_name}":
                path.unlink()
        for path in self._objects.glob("??"):
            shutil.rmtree(path)
