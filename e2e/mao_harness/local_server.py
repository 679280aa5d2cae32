"""The `server` target: a real `mao-server` on a private PostgreSQL, and the scripted model."""

import json
import secrets
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from mao_harness.api import ApiClient
from mao_harness.errors import HarnessError
from mao_harness.sandbox import Sandbox

_USER_NAME = "e2e"


class ScriptedModel:
    def __init__(self, url: str) -> None:
        self.url = url

    def add_rule(self, match: str, *replies: object) -> None:
        """Respond with `replies` to messages whose first line contains `match`."""
        self._request_control("POST", "rules", json.dumps({"match": match, "replies": replies}))

    def get_requests(self, contains: str = "") -> Any:
        return self._request_control("GET", f"journal?contains={quote(contains)}")

    def wait_for_gate(self, name: str) -> None:
        self._request_control("GET", f"gates/{quote(name)}")

    def release_gate(self, name: str) -> None:
        self._request_control("POST", f"gates/{quote(name)}")

    def _request_control(self, method: str, path: str, body: str | None = None) -> Any:
        with closing(HTTPConnection(urlsplit(self.url).netloc, timeout=60)) as connection:
            connection.request(method, f"/control/{path}", body)
            response = connection.getresponse()
            payload = json.load(response)
        assert response.status == 200, payload
        return payload


@contextmanager
def run_scripted_model(
    *options: str, env: Mapping[str, str] | None = None
) -> Iterator[ScriptedModel]:
    with _run_listener("mao_mock", "model", *options, env=env) as url:
        yield ScriptedModel(url)


class LocalServer:
    """One user's account. `mao-server` commands are too slow to create a user for each test."""

    def __init__(self, url: str, sandbox: Sandbox, model: ScriptedModel) -> None:
        self.model, self._sandbox = model, sandbox
        self.log_path = sandbox.root / "server.log"
        self._model_names: list[str] = []
        self.run_command("user", "add", _USER_NAME, "--password-stdin", input=secrets.token_hex())
        self.api = ApiClient(url, self.run_command("token", _USER_NAME))

    def reset_account(self, model_names: list[str]) -> None:
        """Purge all sessions and register `model_names`; the first is the default."""
        self.api.purge_sessions(self.api.list_session_ids())
        if model_names != self._model_names:
            for name in set(self._model_names) - set(model_names):
                self.run_command("model", "remove", name)
            for name in model_names:
                options = ["--base-url", self.model.url, "--model", name]
                is_default = name == model_names[0]
                self.run_command("model", "add", name, *options, *["--default"] * is_default)
            self._model_names = list(model_names)

    def run_command(self, *arguments: str, input: str = "") -> str:
        """Run `mao-server` on this server's database and return its output."""
        result = self._sandbox.run(
            "-Pm", "mao_server", *arguments, program=sys.executable, input=input
        )
        if result.returncode:
            raise HarnessError(result.stderr.strip())
        return result.stdout.strip()


@contextmanager
def run_local_server(root: Path, model: ScriptedModel) -> Iterator[LocalServer]:
    with (
        closing(Sandbox(root)) as sandbox,
        (root / "server.log").open("ab") as log_file,
        _run_listener("mao_server", "serve", env=sandbox.build_env(), stderr=log_file) as url,
    ):
        yield LocalServer(url, sandbox, model)


@contextmanager
def _run_listener(module: str, *arguments: str, **options: Any) -> Iterator[str]:
    """Run a command that prints its URL as its first line, and yield that URL."""
    command = [sys.executable, "-Pm", module, *arguments, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options) as process:
        try:
            assert process.stdout
            if not (url := process.stdout.readline().strip()):
                log_file = options.get("stderr")
                log_text = Path(log_file.name).read_text() if log_file else "see standard error"
                raise HarnessError(f"{module} {arguments[0]} did not start: {log_text}")
            yield url
        finally:
            process.kill()
