"""Finds the existing path that a model meant, for the error about a missing one."""

import json
import os
import unicodedata
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path

_MAX_COMPARED_NAMES = 20_000


def describe_missing_path(path: Path) -> str:
    message = f"No such file or directory: {path}."
    nearest = _substitute_names(path, _find_closest_name)
    return f"{message} The nearest existing path is {quote_path(nearest)}." if nearest else message


def find_equivalent_path(path: Path) -> Path | None:
    """Return an existing path that differs from `path` only by Unicode normalization."""
    return _substitute_names(path, lambda name, names: name if name in names else None)


def quote_path(path: Path) -> str:
    """Return a JSON string. A model cannot reproduce some characters unless they are escaped."""
    text = str(path)
    return json.dumps(text, ensure_ascii=_normalize_name(text) != text or not text.isprintable())


def _substitute_names(path: Path, select: Callable[[str, list[str]], str | None]) -> Path | None:
    """Replace each missing component of `path` with the sibling that `select` returns."""
    current = Path(path.anchor)
    for name in path.parts[1:]:
        if not os.path.exists(current / name):
            try:
                siblings = {_normalize_name(entry): entry for entry in sorted(os.listdir(current))}
            except OSError:
                return None
            if (selected := select(_normalize_name(name), list(siblings))) is None:
                return None
            name = siblings[selected]
        current /= name
    return current if os.path.exists(current) else None


def _find_closest_name(name: str, names: list[str]) -> str | None:
    by_folded_name = {candidate.casefold(): candidate for candidate in names}
    if name in names or name.casefold() in by_folded_name:
        return name if name in names else by_folded_name[name.casefold()]
    return next(iter(get_close_matches(name, names[:_MAX_COMPARED_NAMES], 1)), None)


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFKC", name)
