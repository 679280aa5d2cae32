"""Runs programs with a temporary home directory and an allowlisted environment."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from pathlib import Path

from mao_harness.cleanup import ROOT_ENV_VAR, kill_processes
from mao_harness.errors import HarnessError
from mao_harness.terminal import TIMEOUT_SECONDS, Terminal
from mao_mock.handle import Mock

# Any other variable could hold the URL or token of a production server.
INHERITED_ENV_VARS = "PATH", "PYTHONPATH"

type EnvOverrides = Mapping[str, str | None] | None


class Sandbox:
    def __init__(self, root: Path, client_command: Sequence[str] = ()) -> None:
        self.root, self._client_command = root, client_command or parse_client_command(None)
        self.home, self.workspace, self.data = root / "home", root / "project", root / "data"
        for directory in self.home, self.workspace:
            directory.mkdir(parents=True)
        self.env = {name: os.environ[name] for name in INHERITED_ENV_VARS if name in os.environ} | {
            ROOT_ENV_VAR: str(root),
            "HOME": str(self.home),
            "MAO_DATA_DIR": str(self.data),
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "TZ": "UTC",
        }
        self.terminals: list[Terminal] = []
        self.abort_reason: str | None = None
        self._piped_processes: list[subprocess.Popen[str]] = []
        self.log_readers: dict[str, Callable[[], str]] = {}  # by file name in the failure report

    def connect(self, url: str, token: str = "test-token") -> None:
        """Point the client at a server. Without this it starts a personal one."""
        self.env |= {"MAO_BASE_URL": url, "MAO_TOKEN": token}

    def connect_mock(self, mock: Mock, token: str = "test-token") -> None:
        """Point the client at `mock`, and include its journal in the failure report."""
        self.connect(mock.url, token)
        self.register_journal(mock)

    def register_journal(self, mock: Mock) -> None:
        self.log_readers["journal.txt"] = lambda: str(mock.get_journal())

    def copy_files(self, directory: Path) -> None:
        """Copy the content of `directory` into the workspace."""
        shutil.copytree(directory, self.workspace, symlinks=True, dirs_exist_ok=True)

    def launch(
        self,
        *arguments: object,
        program: str | None = None,
        env: EnvOverrides = None,
        cwd: Path | None = None,
        columns: int = 100,
        rows: int = 30,
    ) -> Terminal:
        """Run `program`, by default the client, in a pseudo-terminal."""
        command = self._build_command(program, arguments)
        terminal = Terminal(command, self.build_env(env), cwd or self.workspace, columns, rows)
        self.terminals.append(terminal)
        self.raise_if_aborted()
        return terminal

    def run(
        self,
        *arguments: object,
        program: str | None = None,
        env: EnvOverrides = None,
        cwd: Path | None = None,
        input: str = "",
    ) -> subprocess.CompletedProcess[str]:
        """Run `program` to completion with pipes instead of a terminal."""
        __tracebackhide__ = True
        with subprocess.Popen(
            self._build_command(program, arguments),
            env=self.build_env(env),
            cwd=cwd or self.workspace,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            self._piped_processes.append(process)
            try:
                self.raise_if_aborted()
                stdout, stderr = process.communicate(input, 2 * TIMEOUT_SECONDS)
            finally:
                process.kill()
        self.raise_if_aborted()
        return subprocess.CompletedProcess(process.args, process.returncode, stdout, stderr)

    def abort_waits(self, reason: str) -> None:
        """Fail `run` and every terminal's waits with the first `reason`, from any thread."""
        self.abort_reason = self.abort_reason or reason
        for terminal in self.terminals:
            terminal.abort_waits(self.abort_reason)
        for process in self._piped_processes:
            process.kill()

    def raise_if_aborted(self) -> None:
        __tracebackhide__ = True
        if self.abort_reason:
            raise AssertionError(self.abort_reason)

    def write_failure_report(self, directory: Path) -> None:
        """Write screens, recordings and logs to `directory`."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        for number, terminal in enumerate(self.terminals, 1):
            (directory / f"screen-{number}.txt").write_text(terminal.text)
            (directory / f"terminal-{number}.cast").write_text(terminal.render_asciicast())
        for name, read_log in self.log_readers.items():
            (directory / name).write_text(read_log())
        for log_path in self.data.rglob("*.log"):
            (directory / "-".join(log_path.relative_to(self.data).parts)).write_bytes(
                log_path.read_bytes()
            )

    def kill_processes(self) -> None:
        kill_processes(self.root)

    def close(self) -> None:
        self.kill_processes()
        while self.terminals:
            self.terminals.pop().close()

    def build_env(self, overrides: EnvOverrides = None) -> dict[str, str]:
        """Merge `overrides` into `env`. A value of None removes the variable."""
        merged = {**self.env, **(overrides or {})}
        env = {name: value for name, value in merged.items() if value is not None}
        if "MAO_BASE_URL" not in env:  # avoid a PostgreSQL download per sandbox
            env["PATH"] = f"{env.get('PATH', os.defpath)}{os.pathsep}{_find_postgres()}"
        return env

    def _build_command(self, program: str | None, arguments: Sequence[object]) -> list[str]:
        prefix = [_find_installed(program) or program] if program else self._client_command
        return [*prefix, *map(str, arguments)]


def parse_client_command(command: str | None) -> list[str]:
    """Split `command` as a shell does. Paths become absolute: the client runs elsewhere."""
    try:
        program, *arguments = shlex.split("mao-agent" if command is None else command)
    except ValueError:
        raise HarnessError(
            f"--mao-client {command!r} is empty or has an unclosed quote. "
            "Pass a program and its arguments, such as 'node dist/cli.js'."
        ) from None
    program = os.path.expanduser(program)
    if not (path := _find_installed(program) or shutil.which(program)):
        raise HarnessError(
            f"The client program {program!r} was not found or is not executable. "
            "Pass its path with --mao-client."
        )
    return [os.path.abspath(word) if os.path.isfile(word) else word for word in (path, *arguments)]


def get_report_directory(root: Path, test_name: str) -> Path:
    reports = root / os.environ.get("MAO_E2E_REPORTS", "build/e2e")
    return reports / re.sub(r"[^\w.-]+", "-", test_name).strip("-")


def _find_installed(program: str) -> str | None:
    """Search this interpreter's directory, so that no virtual environment needs to be active."""
    return shutil.which(program, path=os.path.dirname(sys.executable))


@cache
def _find_postgres() -> str:
    command = [sys.executable, "-Pm", "mao_server.cluster"]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.strip()
