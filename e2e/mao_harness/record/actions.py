"""Groups raw terminal input into the actions of a test."""

import re
from dataclasses import dataclass
from typing import Any, Literal

from mao_harness.terminal import KEY_SEQUENCES

PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
RENDER_DELAY = 0.3  # seconds after which the screen is assumed to reflect a key

_KEY = re.compile(
    r"\x1b\[200~.*?\x1b\[201~|\x1b\[[0-?]*[ -/]*[@-~]|\x1bO.|\x1b[^\x1b]|.", re.DOTALL
)
_UNBRACKETED_PASTE = re.compile(r"[^\x1b]*\r[^\x1b]+")
_KEY_NAMES = {sequence: name for name, sequence in KEY_SEQUENCES.items()}

type Method = Literal["type", "submit", "paste", "press", "resize", "release_gate", "wait_exit"]


@dataclass(frozen=True)
class Snapshot:
    """The terminal, and counts of the client's traffic, at one moment."""

    time: float = 0
    text: str = ""
    request_count: int = 0
    search_count: int = 0  # requests with a keyword, which a picker sends as the user types
    write_count: int = 0  # frames, and requests other than GET
    is_running: bool = False  # a run that the client follows is in progress


@dataclass
class Action:
    method: Method
    arguments: list[Any]
    first: Snapshot  # before the action's first key
    last: Snapshot  # before its last key

    @property
    def text(self) -> str:
        return self.arguments[0] if self.method in ("type", "submit", "paste") else ""


class ActionLog(list[Action]):
    def add_action(self, method: Method, arguments: list[Any], snapshot: Snapshot) -> None:
        self.append(Action(method, arguments, snapshot, snapshot))

    def add_input(self, data: str, snapshot: Snapshot) -> None:
        """Add one read from the keyboard. `snapshot` was taken before the client received it."""
        if _UNBRACKETED_PASTE.fullmatch(data):
            data = f"{PASTE_START}{data}{PASTE_END}"
        for key in _KEY.findall(data):
            draft = self[-1] if self and _can_extend_draft(self[-1], snapshot) else None
            if key.startswith(PASTE_START):
                self.add_action("paste", [key[len(PASTE_START) : -len(PASTE_END)]], snapshot)
            elif draft and (key.isprintable() or key in ("\r", "\x7f")):
                self._extend_draft(draft, key, snapshot)
            elif key.isprintable():
                self.add_action("type", [key], snapshot)
            else:
                self.add_action("press", [_get_key_name(key)], snapshot)

    def _extend_draft(self, draft: Action, key: str, snapshot: Snapshot) -> None:
        draft.last = snapshot
        if key == "\r":
            draft.method = "submit"
        else:
            draft.arguments = [draft.text[:-1] if key == "\x7f" else draft.text + key]
            if not draft.text:
                self.pop()


def _can_extend_draft(action: Action, snapshot: Snapshot) -> bool:
    """Return whether `action` is unfinished text, as opposed to a panel's shortcut such as `y`."""
    if action.method != "type" or snapshot.search_count > action.last.search_count:
        return False
    if snapshot.time - action.last.time < RENDER_DELAY:
        return True
    if len(action.text) == 1 and snapshot.write_count > action.last.write_count:
        return False
    tail, before, after = (
        re.sub(r"[\s│]", "", text) for text in (action.text[-20:], action.first.text, snapshot.text)
    )
    # The prompt marker is counted too: `y` replaces a panel's hint, which also contains "y".
    return not tail or any(after.count(item) > before.count(item) for item in (tail, f"❯{tail}"))


def _get_key_name(key: str) -> str:
    """Return the argument of `Terminal.press` that sends `key`."""
    if key in _KEY_NAMES:
        return _KEY_NAMES[key]
    if len(key) == 1 and key < " ":
        return f"ctrl+{chr(ord(key) + 64).lower()}"
    return f"alt+{_get_key_name(key[1])}" if len(key) == 2 else key
