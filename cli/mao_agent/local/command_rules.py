"""Matches a shell command against a rule's pattern, word by word."""

import glob
import os
import re
import shlex
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from mao_agent.local import scope

_QUOTED = r"""'[^']*'|"[^"$`\\]*\""""
# A simple command: no operator, redirection, substitution, comment or escape.
_SIMPLE_COMMAND = rf"""(?:[^;&|<>$`()#\\'"\n\r]|{_QUOTED})*+"""
_WORD = rf"""(?:[^ \t'"]|{_QUOTED})+"""
# Leading variable assignments: `pytest=1 rm x` runs rm, not pytest.
_ASSIGNMENTS = r"""(?:\w+[\[+=](?:[^\s'"]|'[^']*'|"[^"]*")*\s*)*"""


class _Word(NamedTuple):
    text: str
    unquoted_text: str  # the part that the shell expands


def is_wildcard_match(pattern: str, text: str) -> bool:
    """`*` is the only special character of `pattern`."""
    return fnmatchcase(text, re.sub(r"[\[?]", r"[\g<0>]", pattern))


def is_command_match(pattern: str, command: str, directory: Path, workspace: Path) -> bool:
    """`directory` is the working directory of `command`."""
    command = command.strip(" \n")
    if pattern in ("*", command):
        return True
    assignments = re.match(_ASSIGNMENTS, command)
    if assignments and not pattern.startswith(assignments[0]):
        return False
    pattern_words, words = _parse_words(pattern), _parse_words(command)
    if not (pattern_words and words):
        return False
    matcher = _WordMatcher(directory, workspace)
    indexes = {0}  # the numbers of words that the pattern so far can match
    for pattern_word in pattern_words:
        if pattern_word == ("*", "*"):  # any number of words
            for index, word in enumerate(words):
                if index in indexes and matcher.is_match(pattern_word, word):
                    indexes.add(index + 1)
        else:
            remaining = indexes - {len(words)}
            indexes = {i + 1 for i in remaining if matcher.is_match(pattern_word, words[i])}
    return len(words) in indexes


def _parse_words(command: str) -> list[_Word] | None:
    """Return None unless `command` is a simple command."""
    if not re.fullmatch(_SIMPLE_COMMAND, command):
        return None
    words = re.findall(_WORD, command)
    return [_Word(shlex.split(word)[0], re.sub(_QUOTED, "", word)) for word in words]


class _WordMatcher(NamedTuple):
    directory: Path
    workspace: Path

    def is_match(self, pattern: _Word, word: _Word) -> bool:
        if pattern == word or "*" not in pattern.text:
            return pattern.text == word.text
        if re.search(r"\{.*(,|\.\.).*\}", word.unquoted_text):  # brace expansion
            return False
        if not self._is_text_match(pattern.text, word.text):
            return False
        if not re.search(r"[*?[]", word.unquoted_text):
            return True
        # A superset of the shell's expansion. Older shells expand `.*` to `..`.
        expression = re.sub(r"\[[^/]*\]", "*", word.text)
        if any(part[:1] == "." and fnmatchcase("..", part) for part in expression.split("/")):
            return False
        paths = glob.iglob(os.path.expanduser(expression), root_dir=self.directory)
        return all(self._is_text_match(pattern.text, path) for path in paths)

    def _is_text_match(self, pattern: str, text: str) -> bool:
        if "/" not in pattern:
            normalized = os.path.normpath(text) if ".." in text.split("/") else text
            is_match = is_wildcard_match(pattern, text) and is_wildcard_match(pattern, normalized)
            return is_match and self._is_confined(text)
        prefix = pattern[: pattern.rfind("/", 0, pattern.index("*")) + 1]
        root, path = self._resolve_path(prefix), self._resolve_path(text)
        if root not in path.parents:
            return False
        remainder = pattern.removeprefix(prefix)
        if not is_wildcard_match(remainder.rstrip("/"), str(path.relative_to(root))):
            return False
        # The user may name an outside directory; the wildcard then stays inside that one.
        is_named = prefix.startswith(("/", "~", "../")) and scope.is_outside(root, self.workspace)
        return is_named or self._is_confined(text)

    def _is_confined(self, text: str) -> bool:
        """Return False if `text`, or an option value in it, may be a path that needs approval."""
        values = re.split(r"[=,:@]", re.sub(r"\b(?!file:)\w+://", "", text))
        if option := re.match(r"-[A-Za-z]+", text):  # `-o/path`, `-xo/path`
            values += [text[2:], text[option.end() :]]
        for value in {text, *values} - {os.devnull}:
            path = self._resolve_path(value)
            if scope.is_outside(path, self.workspace):
                return False
            is_git_file = scope.is_under_git(path) and "*" not in value
            if is_git_file or scope.is_home_configuration(path, self.workspace):
                return False
        return True

    def _resolve_path(self, text: str) -> Path:
        # bash expands `~+` and `~-`, and `expanduser` leaves them unchanged.
        expanded = "/" if re.match(r"~[-+0-9]", text) else os.path.expanduser(text)
        return Path(os.path.realpath(self.directory / expanded))
