"""The `stage` fixture's type: a sandbox connected to a mock, a recording proxy or a replay."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from mao_harness.api import ApiClient
from mao_harness.replay import are_sockets_closed
from mao_harness.sandbox import Sandbox
from mao_harness.terminal import TIMEOUT_SECONDS, Terminal
from mao_mock.handle import Mock
from mao_mock.journal import Journal

DEFAULT_ACCOUNT_PATH = Path(__file__).with_name("account.yaml")


class ScenarioContext:
    def __init__(
        self,
        sandbox: Sandbox,
        mock: Mock,
        token: str,
        release_upstream: Callable[[str], None] = lambda gate: None,
        marker: str = "[e2e]",
    ) -> None:
        self.sandbox, self.mock = sandbox, mock
        self.marker = marker  # in a title, identifies a session that this scenario created
        self.run_timeout = TIMEOUT_SECONDS
        self._api, self._release_upstream = ApiClient(mock.url, token), release_upstream
        sandbox.connect_mock(mock, token)
        # Ids differ between targets. These requests also record them in the cassette.
        self.ids = {title: session["id"] for title, session in self.get_sessions_by_title().items()}
        self.models = {model["name"]: model["id"] for model in self.get("/models/active")}

    def get(self, path: str) -> Any:
        """GET `path` and return its `data`. `journal` excludes this request."""
        return self._api.send_request("GET", path, by="test")

    def list_sessions(self) -> list[Any]:
        return list(self.get("/sessions"))

    def get_sessions_by_title(self) -> dict[str, Any]:
        return {session["title"]: session for session in self.list_sessions()}

    def journal(self, after: int = 0) -> Journal:
        return Journal(entry for entry in self.mock.get_journal(after) if "by" not in entry.query)

    def release(self, gate: str) -> None:
        self.mock.release_gate(gate)
        self._release_upstream(gate)

    def repl(
        self,
        title: str | None = None,
        *arguments: object,
        ready_status: str = "ready",
        **options: Any,
    ) -> Terminal:
        """Launch the client on session `title` (None for a draft) and wait until it connects."""
        resume_arguments = ["resume", self.ids[title]] if title else []
        terminal = self.sandbox.launch(*resume_arguments, *arguments, **options)
        terminal.wait_status(ready_status, *([f"#{self.ids[title]}"] if title else []))
        return terminal

    def quit(self, terminal: Terminal) -> None:
        """Exit with Ctrl+D and wait until the journal contains everything the client sent."""
        terminal.press("ctrl+d")
        assert terminal.wait_exit() == 0
        self.mock.wait_for(are_sockets_closed)
