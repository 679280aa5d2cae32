import io
import json
from typing import NamedTuple

import pytest

from mao_agent.__main__ import run_command_line


class CommandResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


class FakeTerminalInput(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def run_cli(user, tmp_path, monkeypatch, capsys):
    """Run `mao-agent` in this process as `user`. With `terminal_input`, stdin is a TTY."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("MAO_BASE_URL", user.url)
    monkeypatch.setenv("MAO_TOKEN", user.token)

    def run_command(*arguments, terminal_input=None):
        monkeypatch.setattr(
            "sys.stdin",
            io.StringIO() if terminal_input is None else FakeTerminalInput(terminal_input),
        )
        monkeypatch.setattr("sys.argv", ["mao-agent", *map(str, arguments)])
        exit_code = run_command_line()
        return CommandResult(exit_code, *capsys.readouterr())

    return run_command
