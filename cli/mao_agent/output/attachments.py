"""Files and command output inside a message's text: a label and a fenced block for each."""

import re
from collections.abc import Iterable
from typing import NamedTuple

_HEADER = re.compile(r"\n\n\[Attached: ([@$].*)]\n(`{3,})\n")


class Attachment(NamedTuple):
    label: str  # one line: `@path` or `$ command`, and any remarks
    content: str


def join_attachments(text: str, attachments: Iterable[Attachment]) -> str:
    for label, content in attachments:
        fence = "`" + max(re.findall("`{2,}", content), default="``")
        text += f"\n\n[Attached: {label}]\n{fence}\n{content}\n{fence}"
    return text


def split_attachments(message: str) -> tuple[str, list[Attachment]]:
    """Invert `join_attachments`. Any other `message` is returned unchanged."""
    first_header = header = _HEADER.search(message) if message.endswith("```") else None
    attachments = []
    while first_header and header and (end := message.find(f"\n{header[2]}", header.end())) >= 0:
        attachments.append(Attachment(header[1], message[header.end() : end]))
        if (end := end + 1 + len(header[2])) == len(message):
            return message[: first_header.start()], attachments
        header = _HEADER.match(message, end)
    return message, []
