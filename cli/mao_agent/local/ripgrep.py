"""Finds or installs ripgrep, and builds its arguments."""

import os
import re
import subprocess
import unicodedata
from contextlib import suppress
from pathlib import Path

from mao_agent.local.calls import ToolCallError
from mao_agent.local.workspace import find_git_root, get_cache_directory
from mao_protocol import conda

_MIN_MAJOR = 14
_DEFAULT_MAJOR = 15
_MAX_SMALL_TREE_ENTRIES = 100  # up to here, starting and stopping threads outweighs their use
_PYTHON_SYNTAX = re.compile(r"\\(?:u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}|N\{[^}]+\}|.)|\{,(?=\d+\})")
_TRANSLATIONS = {r"\<": "<", r"\>": ">", r"\A": "^", r"\Z": "$", r"\z": "$", "{,": "{0,"}


def find_ripgrep(workspace: Path | None = None) -> Path:
    """Return ripgrep from PATH, or else conda-forge's build, which is installed on first use."""
    for directory in map(Path, filter(os.path.isabs, os.get_exec_path())):
        program = Path(os.path.realpath(directory / "rg"))
        # The agent can write to `workspace`, and a search runs without approval.
        if not (workspace and program.is_relative_to(workspace)) and _is_supported(program):
            return program
    prefix = get_cache_directory() / f"ripgrep-{_DEFAULT_MAJOR}"
    try:
        conda.ensure_package(prefix, f"ripgrep {_DEFAULT_MAJOR}.*")
    except (conda.InstallError, OSError) as error:
        raise ToolCallError(
            f"Searching needs ripgrep {_MIN_MAJOR} or later with PCRE2. None is on PATH, and the"
            f" download failed: {error}\nTell the user, and search with shell meanwhile."
        ) from None
    return prefix / "bin/rg"


def _is_supported(program: Path) -> bool:
    with suppress(OSError, subprocess.SubprocessError):
        output = subprocess.check_output([program, "--version"], timeout=10)
        version = re.match(rb"ripgrep (\d+).*\+pcre2", output, re.DOTALL)
        return version is not None and int(version[1]) >= _MIN_MAJOR
    return False


def build_traversal_arguments(root: Path, base: Path, excluded: list[Path]) -> list[str]:
    """Return the arguments that select the files of `root`, for working directory `base`."""
    arguments = ["--hidden", "--no-ignore-dot", "--no-ignore-messages", "--glob=!.git"]
    if _is_small_tree(root):
        arguments.append("--threads=1")
    if not find_git_root(root):
        arguments += ["--no-require-git", "--no-ignore-parent"]
        if root != base and (base / ".gitignore").is_file():
            arguments.append("--ignore-file=.gitignore")
    for directory in excluded:
        if base in directory.parents and not root.is_relative_to(directory):
            escaped_path = re.sub(r"[^\w/]", r"\\\g<0>", str(directory.relative_to(base)))
            arguments.append(f"--glob=!/{escaped_path}")
    return arguments


def _is_small_tree(root: Path) -> bool:
    directories, remaining_count = [str(root)], _MAX_SMALL_TREE_ENTRIES
    for directory in directories:
        with suppress(OSError), os.scandir(directory) as entries:
            for entry in entries:
                if (remaining_count := remaining_count - 1) < 0:
                    return False
                if entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    directories.append(entry.path)
    return True


def build_name_filter(glob_pattern: str) -> list[str]:
    """Return arguments that select a superset of `glob_pattern`, by the file name only.

    `--glob` is unsuitable, because it overrides the ignore rules.
    """
    name = glob_pattern.rpartition("/")[2]
    is_portable = re.fullmatch(r"[\w.*-]+(\{\w+(,\w+)+\})?", name) and "**" not in name
    if glob_pattern.startswith("!") or name == "*" or not is_portable:
        return []
    return [f"--type-add=selected:{name}", "--type=selected"]


def translate_pattern(pattern: str) -> str:
    """Rewrite the Python syntax that ripgrep's engines reject or interpret differently."""

    def translate_token(match: re.Match[str]) -> str:
        token = match[0]
        if token[1] in "uU" and len(token) > 2:
            return rf"\x{{{int(token[2:], 16):x}}}"
        if token.startswith(r"\N{"):
            with suppress(KeyError, TypeError):  # ripgrep reports the unknown name
                return rf"\x{{{ord(unicodedata.lookup(token[3:-1])):x}}}"
        return _TRANSLATIONS.get(token, token)

    return _PYTHON_SYNTAX.sub(translate_token, pattern)
