"""Decodes terminal input into keys and pastes.

prompt_toolkit's decoder reads an unknown escape sequence as Esc followed by text, and the line
breaks of a paste without markers as Enter.
"""

import re
import select
import time
from typing import TextIO

from prompt_toolkit.input.ansi_escape_sequences import ANSI_SEQUENCES
from prompt_toolkit.input.vt100 import Vt100Input
from prompt_toolkit.key_binding import KeyPress
from prompt_toolkit.keys import Keys

# The Esc key. prompt_toolkit uses `Keys.Escape` for the Alt prefix too.
ESCAPE_KEY = Keys.ShiftEscape

_READ_BYTES = 65536
_CHUNK_GAP_SECONDS = 0.01  # between the parts of one paste; no typist is this fast
_PASTE_STALL_SECONDS = 0.5
_PASTE_START, _PASTE_END = "\x1b[200~", "\x1b[201~"
_TOKEN = re.compile(
    r"""
      (?P<text> [^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]+ )
    | (?P<incomplete> \x1b{1,2} (?: \[ (?: \[ | M.{0,2} | [0-?]*[ -/]* ) | O[0-9;]* )? \Z
        | \x1b []P_X^] [^\x07\x1b]* \x1b? \Z )
    | \x1b{1,2} (?: \[ (?: \[. | M... | [0-?]*[ -/]*[@-~]? ) | O[0-9;]*. )
    | \x1b []P_X^] [^\x07\x1b]* (?: \x07 | \x1b\\ )?
    | \x1b [^\x00-\x07\t\x0b\x0c\x0e-\x1f]
    | .
    """,
    re.VERBOSE | re.DOTALL,
)
# The kitty protocol and xterm's modifyOtherKeys.
_EXTENDED_KEY = re.compile(r"\x1b\[(?:(\d{1,3})(?:;(\d{1,3}))?u|27;(\d{1,3});(\d{1,3})~)")
_SHIFT, _ALT, _CONTROL = 1, 2, 4


class KeyDecoder:
    def __init__(self) -> None:
        self._pending = ""  # an incomplete escape sequence
        self._paste_chunks: list[str] | None = None  # not None between the paste markers
        self._pasted_at = float("-inf")

    @property
    def is_in_paste(self) -> bool:
        return self._paste_chunks is not None

    def feed_text(self, text: str) -> list[KeyPress]:
        """Decode `text`, which arrived at once."""
        # Alt+key arrives in one read, so an Esc from an earlier read is no Alt prefix.
        keys = self.flush_keys() if self._pending == "\x1b" and text[:1] not in "[O]P" else []
        text, self._pending, offset = self._pending + text, "", 0
        while offset < len(text):
            if self._paste_chunks is not None:
                if (end := text.find(_PASTE_END, offset)) < 0:
                    split_index = max(len(text) - len(_PASTE_END), offset)
                    self._paste_chunks.append(text[offset:split_index])
                    self._pending = text[split_index:]
                    break
                content = "".join((*self._paste_chunks, text[offset:end]))
                keys.append(KeyPress(Keys.BracketedPaste, content))
                self._paste_chunks, offset = None, end + len(_PASTE_END)
                continue
            match = _TOKEN.match(text, offset)
            assert match  # the last alternative matches any character
            offset = match.end()
            if match["incomplete"]:
                self._pending = match[0]
            elif match[0] == _PASTE_START:
                self._paste_chunks = []
            else:
                keys += self._decode_text(match[0]) if match["text"] else _decode_key(match[0])
        return keys

    def flush_keys(self) -> list[KeyPress]:
        """Call when no further input has arrived. Drop an incomplete sequence."""
        if self.is_in_paste:
            return []
        pending, self._pending = self._pending, ""
        return [] if pending.strip("\x1b") else [KeyPress(ESCAPE_KEY, "\x1b")] * len(pending)

    def _decode_text(self, text: str) -> list[KeyPress]:
        """Treat several lines that arrive at once as a paste, and likewise its delayed rest."""
        has_several_lines = "\r" in text.rstrip("\r\n") or ("\n" in text and "\t" in text)
        is_rest = len(text) > 1 and time.monotonic() - self._pasted_at < _PASTE_STALL_SECONDS
        if has_several_lines or is_rest:
            self._pasted_at = time.monotonic()
            return [KeyPress(Keys.BracketedPaste, text)]
        return [key for character in text for key in _decode_key(character)]


def _decode_key(sequence: str) -> list[KeyPress]:
    """Return no key for an unknown `sequence`."""
    if match := _EXTENDED_KEY.fullmatch(sequence):
        code, modifiers = int(match[1] or match[4]), int(match[2] or match[3] or 1) - 1
        if code == ord("\r") and modifiers & (_SHIFT | _ALT | _CONTROL):
            return _decode_key("\n")
        character = chr(code & 0x1F if modifiers & _CONTROL and chr(code).isalpha() else code)
        return _decode_key("\x1b" + character if modifiers & _ALT else character)
    if sequence == "\x1b":
        return [KeyPress(ESCAPE_KEY, sequence)]
    if sequence == "\x1bOM":  # Shift+Enter in Konsole
        return _decode_key("\n")
    if keys := ANSI_SEQUENCES.get(sequence):
        return [KeyPress(key, sequence) for key in (keys if isinstance(keys, tuple) else [keys])]
    if len(sequence) == 1:
        return [KeyPress(sequence)]
    is_alt = len(sequence) == 2 or sequence[1] == "\x1b"
    modified_keys = _decode_key(sequence[1:]) if is_alt else []
    return [KeyPress(Keys.Escape), *modified_keys] if modified_keys else []


class TerminalInput(Vt100Input):
    def __init__(self, stdin: TextIO, *, is_dumb: bool) -> None:
        super().__init__(stdin)
        self._decoder, self._is_dumb = KeyDecoder(), is_dumb

    def read_keys(self) -> list[KeyPress]:
        chunks = [self.stdin_reader.read(_READ_BYTES)]
        if self._is_dumb and len(chunks[0]) > 1:  # an Emacs shell sends a whole line and LF
            chunks[0] = re.sub("(?<![\r\n])\n", "\r", chunks[0])
        is_burst = len(chunks[0]) > 1 and "\r" in chunks[0] and "\x1b" not in chunks[0]
        while is_burst and not self._decoder.is_in_paste and self._has_next_chunk():
            chunks.append(self.stdin_reader.read(_READ_BYTES))
        return self._decoder.feed_text("".join(chunks))

    def flush_keys(self) -> list[KeyPress]:
        return self._decoder.flush_keys()

    def _has_next_chunk(self) -> bool:
        return not self.closed and bool(select.select([self], [], [], _CHUNK_GAP_SECONDS)[0])
