"""Finds the files that a message names with `@path`."""

import os
import re
from pathlib import Path

# After a word, `@` belongs to an e-mail address or a version. Chinese has no spaces between words.
MENTION_START = r"(?<![^\s(\[（，。：；、\u4e00-\u9fff])@"
_MENTION = re.compile(rf'{MENTION_START}(?:"([^"\n]{{1,1024}})"|(\S{{1,1024}}))')
_CODE = re.compile(r"^ *```.*?(?:^ *```|\Z)|`[^`\n]+`", re.DOTALL | re.MULTILINE)
_PATH_END = re.compile(r"""[,;:!?)\]"']|\.(?!\w)|[^\x00-\x7f]|$""")


def find_mentions(text: str, workspace: Path) -> tuple[list[str], list[str]]:
    """Return the paths of the mentioned files, and the path-like mentions that name no file."""
    paths, missing_paths = {}, {}
    for match in _MENTION.finditer(_CODE.sub(" ", text) if "@" in text else ""):
        word = match[1] or match[2]
        ends = [len(word)] if match[1] else [end.start() for end in _PATH_END.finditer(word)]
        candidates = (word[:end] for end in reversed(ends))
        if path := next(
            (c for c in candidates if os.path.isfile(resolve_path(c, workspace))), None
        ):
            paths[path] = True
        elif (
            re.search(r"/|\.\w", word)
            and not match.string[match.start() - 1 : match.start()].isalnum()
        ):
            missing_paths[word] = True
    return list(paths), list(missing_paths)


def resolve_path(path: str, workspace: Path) -> Path:
    return workspace / os.path.expanduser(path)
