"""A `git check-ignore` process that serves many scans, because its start dominates a query."""

import os
import select
import weakref
from collections.abc import Collection
from contextlib import suppress
from itertools import batched
from pathlib import Path

from mao_agent.local.checkpoints.entries import Tree, iterate_parents
from mao_agent.local.checkpoints.git import Git, create_git_error, join_paths, split_paths

type IgnoreFiles = dict[bytes, bytes | None]

_BATCH_SIZE = 16  # paths that fit in a pipe, so that writing them never waits for git
_FIELD_COUNT = 4  # in the reply for one path: source, line number, pattern and path


class IgnoreMatcher:
    """Paths are relative to `root`, which is the working directory and work tree of `git`."""

    def __init__(self, git: Git, root: Path, exclude_rules: bytes) -> None:
        """`exclude_rules` is the content of the repository's `info/exclude`."""
        self._root, self._root_status, self._exclude_rules = root, root.stat(), exclude_rules
        self._ignore_files: IgnoreFiles = {}  # as git may have cached them
        options = "--no-index", "--stdin", "-z", "--verbose", "--non-matching"
        self._process = git.start_command("check-ignore", *options)
        self.close = weakref.finalize(self, self._process.communicate)

    def is_current(self, root: Path, exclude_rules: bytes, ignore_files: IgnoreFiles) -> bool:
        return (
            self._process.poll() is None
            and (root, exclude_rules) == (self._root, self._exclude_rules)
            and os.path.samestat(root.stat(), self._root_status)
            and all(self._ignore_files.get(k, rules) == rules for k, rules in ignore_files.items())
        )

    def match_paths(self, paths: Collection[bytes], ignore_files: IgnoreFiles) -> set[bytes]:
        self._ignore_files |= ignore_files
        ignored_paths = set()
        for batch in batched(paths, _BATCH_SIZE, strict=False):
            patterns = self._query_git(batch)[2::_FIELD_COUNT]
            for path, pattern in zip(batch, patterns, strict=True):
                if pattern and not pattern.startswith(b"!"):
                    ignored_paths.add(path)
        return ignored_paths

    def _query_git(self, paths: Collection[bytes]) -> list[bytes]:
        process, output, error_output = self._process, b"", b""
        assert process.stdin
        assert process.stdout
        assert process.stderr
        poller = select.poll()
        for pipe in process.stdout, process.stderr:  # git blocks if its warnings fill the pipe
            poller.register(pipe, select.POLLIN)
        with suppress(BrokenPipeError):  # a leading colon would be pathspec magic
            os.write(process.stdin.fileno(), join_paths(b"./" + path for path in paths))
        while output.count(0) < _FIELD_COUNT * len(paths):
            descriptor = poller.poll()[0][0]
            if not (data := os.read(descriptor, 65536)):
                self.close.detach()
                raise create_git_error(process, error_output + process.communicate()[1])
            if descriptor == process.stdout.fileno():
                output += data
            else:
                error_output += data
        return split_paths(output)


def read_ignore_files(root: Path, paths: Collection[bytes]) -> IgnoreFiles:
    """Return the content of each `.gitignore` that can apply to `paths`; None if it is missing."""
    parents = {path.rpartition(b"/")[0] for path in paths}
    tree = Tree(root)
    contents: IgnoreFiles = {}
    for directory in parents.union([b""], *map(iterate_parents, parents)):
        path = os.path.join(directory, b".gitignore")
        contents[path] = None
        with suppress(OSError):
            if status := tree.read_status(path):
                contents[path] = tree.read_content(path, status)
    return contents
