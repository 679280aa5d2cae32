"""A yes/no prompt on stdin and stderr, for use outside the REPL."""

import sys
import unicodedata

TYPING_PAUSE_SECONDS = (
    0.5  # an unsolicited prompt takes no key until the keyboard was idle this long
)


def ask_confirmation(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return is_yes(sys.stdin.readline())


def is_yes(answer: str) -> bool:
    return unicodedata.normalize("NFKC", answer).strip().lower() in ("y", "yes", "是")
