"""A recorded test: its secrets removed, its waits checked in a replay, and its source code."""

import os
import time
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path
from typing import Any

from mao_harness.record.actions import Action
from mao_harness.record.waits import Wait, choose_waits, render_literals
from mao_harness.replay import run_replay
from mao_harness.sandbox import Sandbox
from mao_harness.terminal import TIMEOUT_SECONDS, Terminal
from mao_mock.handle import Mock
from mao_mock.secrets import SecretRedactor, redact_spans

_MIN_WAIT_TIMEOUT = 5  # seconds, added to the time that the user took
_SETTLE_DELAY = 0.15  # seconds; text that a replay shows for less than this is transient

_TEMPLATE = '''\
"""Recorded with `mao-e2e record`. The test replays {name}.jsonl and needs no server."""

{imports}pytest_plugins = ["mao_harness.plugin"]


def test_{name}(sandbox, replay):
    {body}
'''


@dataclass
class Script:
    name: str
    arguments: list[str]
    launch_options: dict[str, Any]
    files: Path | None
    actions: list[Action]
    _waits: list[list[Wait]] = field(default_factory=list)  # for each action, once checked

    def redact_secrets(self, redactor: SecretRedactor) -> None:
        self.arguments = [redact_spans(text, redactor.find_spans(text)) for text in self.arguments]
        parts: list[Action] = []  # of one message; cursor keys or a paste may split a secret
        for action in self.actions:
            parts += [action] * bool(action.text)
            if action.method in ("submit", "wait_exit") or action.arguments == ["enter"]:
                _redact_parts(parts, redactor)
                parts = []

    def check_replay(self, sandbox: Sandbox, cassette: Path, redactor: SecretRedactor) -> None:
        """Replay the actions and keep the waits that are met. Raise AssertionError on a mismatch.

        The cassette and the actions are redacted, so no wait that is kept contains a secret.
        """
        with run_replay(sandbox, cassette) as mock:
            if self.files:
                sandbox.copy_files(self.files)
            terminal = sandbox.launch(*self.arguments, **self.launch_options)
            previous = None
            for action in self.actions:
                waits = choose_waits(previous, action, self.actions[-1].last.text, redactor)
                seconds = action.last.time - (previous or action).last.time + _MIN_WAIT_TIMEOUT
                self._waits.append(_filter_waits(waits, sandbox, mock, seconds))
                _perform_action(action, terminal, mock)
                previous = action
            mock.assert_complete()

    def render_source(self, directory: Path) -> str:
        """Return the text of a test file in `directory`."""
        statements = []
        if self.files:
            path = render_literals(os.path.relpath(self.files, directory))
            statements.append(f"sandbox.copy_files(Path(__file__).parent / {path})")
        arguments = [render_literals(argument) for argument in self.arguments]
        arguments += [f"{name}={value!r}" for name, value in self.launch_options.items()]
        statements.append(f"terminal = sandbox.launch({', '.join(arguments)})")
        for index, action in enumerate(self.actions):
            waits = self._waits[index] if index < len(self._waits) else []
            statements += [wait.render_statement() for wait in waits]
            statements.append(_render_action(action))
        assignment = "mock = " * any(statement.startswith("mock.") for statement in statements)
        statements.insert(0, f'{assignment}replay("{self.name}.jsonl")')
        imports = "from pathlib import Path\n\n" if self.files else ""
        return _TEMPLATE.format(name=self.name, imports=imports, body="\n    ".join(statements))


def _redact_parts(parts: list[Action], redactor: SecretRedactor) -> None:
    texts = [part.text for part in parts]
    joined_spans = redactor.find_spans("".join(texts))
    for part, text, end in zip(parts, texts, accumulate(map(len, texts)), strict=True):
        start = end - len(text)
        spans = [(a - start, b - start) for a, b in joined_spans if a < end and b > start]
        part.arguments = [redact_spans(text, spans + redactor.find_spans(text))]


def _filter_waits(waits: list[Wait], sandbox: Sandbox, mock: Mock, seconds: float) -> list[Wait]:
    """Return those of `waits` that are met once all are, or else after `seconds`."""
    terminal, deadline = sandbox.terminals[-1], time.monotonic() + min(seconds, TIMEOUT_SECONDS)
    while not terminal.has_exited and time.monotonic() < deadline:
        sandbox.raise_if_aborted()
        if all(wait.is_met(terminal, mock) for wait in waits):
            break
        time.sleep(0.02)
    time.sleep(_SETTLE_DELAY if waits else 0)
    return [wait for wait in waits if wait.is_met(terminal, mock)]


def _perform_action(action: Action, terminal: Terminal, mock: Mock) -> None:
    if action.method == "wait_exit":
        exit_code = terminal.wait_exit()
        assert [exit_code] == action.arguments, f"The replayed client exited with {exit_code}."
    else:
        assert not terminal.has_exited, "The replayed client exited before the last key."
        receiver = mock if action.method == "release_gate" else terminal
        getattr(receiver, action.method)(*action.arguments)


def _render_action(action: Action) -> str:
    arguments = render_literals(*action.arguments)
    if action.method == "wait_exit":
        return f"assert terminal.wait_exit() == {arguments}"
    return (
        f"{'mock' if action.method == 'release_gate' else 'terminal'}.{action.method}({arguments})"
    )
