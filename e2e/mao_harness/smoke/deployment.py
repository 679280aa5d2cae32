"""A deployed server as a target. Each scenario gets its own sessions, which are purged after it."""

import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from mao_harness.api import ApiClient
from mao_harness.errors import HarnessError
from mao_harness.interrupts import defer_interrupts
from mao_harness.sandbox import Sandbox
from mao_harness.scenario_context import DEFAULT_ACCOUNT_PATH, ScenarioContext
from mao_harness.steps import SESSIONS_PATH
from mao_mock.handle import Mock, in_thread
from mao_mock.journal import Journal
from mao_mock.recording.record import Recorder
from mao_mock.scenario import load_scenario
from mao_mock.upload import upload_scenario


class Deployment:
    def __init__(self, api: ApiClient, model_names: Sequence[str]) -> None:
        """`model_names` stand in for the account's two models; by default the server's default."""
        self.api = api
        models = api.send_request("GET", "/models/active")
        by_name = {model["name"]: model for model in models}
        if not models:
            raise HarnessError(f"{api.url} has no model. Add one with `mao-server model add`.")
        if unknown_names := [name for name in model_names if name not in by_name]:
            raise HarnessError(
                f"{api.url} has no model {unknown_names[0]!r}. "
                f"Pass --model with one of: {', '.join(by_name)}."
            )
        default_model = next((model for model in models if model["isDefault"]), models[0])
        selected = [by_name[name] for name in model_names] or [default_model]
        self._models = {"alpha": selected[0], "beta": selected[-1]}
        self.cleanup_errors: list[str] = []

    @contextmanager
    def open_stage(self, sandbox: Sandbox) -> Iterator[ScenarioContext]:
        marker = f"[smoke {secrets.token_hex(6)}]"
        account = load_scenario(DEFAULT_ACCOUNT_PATH)
        titles = [session.title for session in account.sessions]
        for session in account.sessions:
            session.title += f" {marker}"
            session.age = "0s"  # the picker lists only the newest sessions
            session.model = self._models[str(session.model)]["name"]
        with in_thread(Recorder(self.api.url, sandbox.root / "recording.jsonl")) as proxy:
            try:
                with defer_interrupts():  # an abandoned import could commit after the purge
                    imported = upload_scenario(account, self.api.url, self.api.token)
                stage = _SharedAccountContext(sandbox, proxy, self.api.token, marker=marker)
                stage.ids = {title: s.id for title, s in zip(titles, imported, strict=True)}
                stage.models = {name: model["id"] for name, model in self._models.items()}
                yield stage
            finally:
                with defer_interrupts():
                    sandbox.kill_processes()
                    self._purge_created_sessions(proxy, marker)

    def _purge_created_sessions(self, proxy: Mock, marker: str) -> None:
        try:
            self.api.purge_sessions(_find_created_ids(proxy.get_journal()))
            # The second pass finds a promotion that committed during the first.
            for _ in range(2):
                self.api.purge_sessions(self.api.list_session_ids(marker))
        except HarnessError as error:
            self.cleanup_errors.append(
                f"{error} Sessions with {marker} in the title may remain: remove them with "
                "`mao-agent session delete ID --purge`."
            )


class _SharedAccountContext(ScenarioContext):
    """Sees only the sessions whose title contains `marker`."""

    def list_sessions(self) -> list[Any]:
        return self._api.list_sessions(self.marker, by="test")


def _find_created_ids(journal: Journal) -> list[int]:
    """Return the ids of the sessions that the client created, whatever their titles."""
    requests = journal.get_requests("POST")
    refs = {r.ref for r in requests if r.path.endswith((SESSIONS_PATH, "/promote-side-task"))}
    bodies = [entry.body for entry in journal if entry.kind == "response" and entry.ref in refs]
    return [body["data"]["id"] for body in bodies if isinstance(body, dict) and body.get("data")]
