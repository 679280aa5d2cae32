"""Chooses what a test waits for before each action, from what the screen showed."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from mao_harness.record.actions import Action, Snapshot
from mao_harness.terminal import Terminal
from mao_mock.handle import Mock
from mao_mock.secrets import SecretRedactor, redact_spans

_MIN_DISTINCTIVE_LENGTH, _MAX_FRAGMENT_LENGTH = 12, 60
_STATUS_BAR = re.compile(r"([^\W\d]+|Waiting for [a-z ]+)(?: \d+s)? · (#\d+)?")
_PANEL_FOOTER = re.compile(r"(│.*)\n╰")
# Text that differs between runs, and the layout around text: columns, borders and spinners.
_SEPARATOR = re.compile(
    r"\[secret\]|\S*mao-e2e-\S*|\S*127\.0\.0\.1\S*|\S*…\S*"
    r"|\d{4}-\d\d-\d\d\S*|\d\d?:\d\d(?::\d\d)?|just now|刚刚"
    r"|[\d.]+ ?(?:ms|s|m|min|hours?|days?)\b(?: ago)?|\d+ ?(?:秒|分钟|小时|天)前?"
    r"|\s{2,}|[·\u2500-\u259f\u2800-\u28ff]"
)


class Wait(Protocol):
    def is_met(self, terminal: Terminal, mock: Mock) -> bool: ...

    def render_statement(self) -> str: ...


@dataclass
class TextWait:
    text: str
    count: int

    def is_met(self, terminal: Terminal, mock: Mock) -> bool:
        return terminal.text.count(self.text) >= self.count

    def render_statement(self) -> str:
        count_argument = f", count={self.count}" * (self.count > 1)
        return f"terminal.wait_for({render_literals(self.text)}{count_argument})"


@dataclass
class GoneWait:
    text: str

    def is_met(self, terminal: Terminal, mock: Mock) -> bool:
        # Text that the replay never showed may be part of a secret.
        return self.text not in terminal.screen and self.text in terminal.raw

    def render_statement(self) -> str:
        return f"terminal.wait_gone({render_literals(self.text)})"


@dataclass
class StatusWait:
    parts: list[str]

    def is_met(self, terminal: Terminal, mock: Mock) -> bool:
        return all(part in terminal.status for part in self.parts)

    def render_statement(self) -> str:
        return f"terminal.wait_status({render_literals(*self.parts)})"


@dataclass
class RequestWait:
    count: int

    def is_met(self, terminal: Terminal, mock: Mock) -> bool:
        return len(mock.get_journal().get_requests()) >= self.count

    def render_statement(self) -> str:
        return f"mock.wait_for(lambda journal: len(journal.get_requests()) >= {self.count})"


def render_literals(*values: object) -> str:
    """Return `values` as Python arguments, with double quotes where nothing needs an escape."""
    return ", ".join(
        json.dumps(v, ensure_ascii=False) if isinstance(v, str) and v.isprintable() else repr(v)
        for v in values
    )


def choose_waits(
    previous: Action | None, action: Action, final_text: str, redactor: SecretRedactor
) -> list[Wait]:
    """Return the waits for what changed between the last keys of `previous` and `action`."""
    before = previous.last if previous else Snapshot()
    status = _get_status(action)
    waits: list[Wait] = []
    if previous or not status:  # the banner is not worth a wait
        waits += _choose_text_waits(before.text, action, final_text, redactor)
    if action.first.write_count > before.write_count:
        footer_waits = _choose_footer_waits(action.first.text)
        waits = [wait for wait in waits if wait not in footer_waits] + footer_waits
    if previous and previous.method == "resize":  # a redraw leaves copies of rows in the emulator
        waits = [wait for wait in waits if isinstance(wait, TextWait) and wait.count == 1]
    if previous and previous.method == "type" and action.last.search_count > before.search_count:
        waits.append(RequestWait(action.last.request_count))
    # After a write, the status may have changed and returned, as it does between two approvals.
    if status and (
        not previous
        or previous.method == "submit"
        or action.last.write_count > before.write_count
        or status != _get_status(previous)
    ):
        waits.append(StatusWait(status))
    return waits


def _choose_text_waits(
    old_text: str, action: Action, final_text: str, redactor: SecretRedactor
) -> list[Wait]:
    text = action.last.text
    redacted_text = redact_spans(text, redactor.find_spans(text))
    new_fragments = [
        fragment
        for fragment in dict.fromkeys(_split_fragments(redacted_text))
        if text.count(fragment) > old_text.count(fragment)
        # What appeared while the user typed may be the draft itself, or the command palette.
        and (
            text.count(fragment) == action.first.text.count(fragment)
            or (fragment in final_text and fragment.removeprefix("❯ ") not in action.text)
        )
    ]
    if new_fragments:
        long_fragments = [item for item in new_fragments if len(item) >= _MIN_DISTINCTIVE_LENGTH]
        last_fragment = new_fragments[-1]  # in a panel, the hint that it now accepts keys
        if long_fragments and text.count(last_fragment) > 1 and last_fragment in final_text:
            last_fragment = long_fragments[-1]
        selected = {*long_fragments[:1], last_fragment}
        return [TextWait(item, text.count(item)) for item in new_fragments if item in selected]
    # Otherwise the only effect may be that a panel has closed.
    removed_fragments = (item for item in _split_fragments(old_text) if item not in text)
    return [GoneWait(item) for item in sorted(removed_fragments, key=len)[-1:]]


def _choose_footer_waits(text: str) -> list[Wait]:
    """Return a wait for the open panel's key hints, which appear once the panel accepts keys.

    They are not new text if the previous action answered a panel of the same kind.
    """
    footers = _PANEL_FOOTER.findall("\n".join(text.splitlines()[-4:]))
    fragments = list(_split_fragments("".join(footers)))
    return [TextWait(item, text.count(item)) for item in fragments[-1:]]


def _split_fragments(text: str) -> Iterator[str]:
    """Yield the parts of each row that are the same in every run. The status bar is excluded."""
    rows = text.splitlines()
    for row in rows[:-1] if _parse_status(text) else rows:
        for part in _SEPARATOR.split(row):
            # The marker of a selected row is kept: nothing else shows that the selection moved.
            fragment = re.sub(r"^[^\w#/❯]+", "", part).strip()
            if len(fragment) > _MAX_FRAGMENT_LENGTH:
                fragment = fragment[:_MAX_FRAGMENT_LENGTH].rsplit(" ", 1)[0]
            if len(fragment) > 1 and re.search(r"\w", fragment):
                yield fragment


def _get_status(action: Action) -> list[str]:
    """Return the status at the last key of `action`, which the command palette may have hidden."""
    if status := _parse_status(action.last.text):
        return status
    status = _parse_status(action.first.text)
    if status and not action.last.is_running:
        status[0] = "ready" if status[0].isascii() else "就绪"
    return status


def _parse_status(text: str) -> list[str]:
    """Return the state and the session id in the last row, if it is the status bar."""
    match = _STATUS_BAR.match(text.rpartition("\n")[2].strip())
    return [part for part in match.groups() if part] if match else []
