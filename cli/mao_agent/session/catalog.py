"""The server's agents and models, with lookup by id or name."""

from collections.abc import Sequence

from mao_agent.client.rest import RestClient
from mao_agent.client.server import Server
from mao_agent.client.threads import run_in_thread
from mao_agent.errors import CliError, create_server_error
from mao_agent.output.i18n import N_, _
from mao_agent.output.sanitize import sanitize_line
from mao_protocol.errors import ErrorReason
from mao_protocol.objects import Agent, Model
lazy from mao_agent.config.models import create_no_model_error


class Catalog:
    def __init__(self, rest: RestClient) -> None:
        self._rest = rest
        self.agents: list[Agent] = []
        self.models: list[Model] = []
        self._server: Server | None = None

    async def load_entries(self) -> None:
        self.agents = await run_in_thread(self._rest.list_agents)
        await self.load_models()

    async def load_models(self) -> list[Model]:
        rest = self._rest
        self.models, self._server = await run_in_thread(lambda: (rest.list_models(), rest.server))
        return self.models

    def get_model(self, model_id: int | None) -> Model | None:
        """If `model_id` is None, return this client's default model, or else the server's."""
        if model_id is None and (own_models := self._get_own_models()):
            return next(iter(own_models.values()))
        matches = (m for m in self.models if (m.id == model_id if model_id else m.is_default))
        return next(matches, None)

    def get_new_session_model_id(self) -> int | None:
        """A personal server's default follows the latest client, so it is named explicitly."""
        model = self._server and self._server.is_personal and self.get_model(None)
        return model.id if model else None

    def create_no_model_error(self) -> CliError:
        is_personal = self._server and self._server.is_personal
        return create_no_model_error() if is_personal else create_server_error(ErrorReason.NO_MODEL)

    def _get_own_models(self) -> dict[str, Model]:
        """Return the models that this client handed over, by their configured name."""
        by_id = {model.id: model for model in self.models}
        model_ids = self._server.model_ids if self._server else {}
        return {name: by_id[key] for name, key in model_ids.items() if key in by_id}

    def find_agent(self, name: str | None) -> Agent | None:
        if name is None:
            return next((agent for agent in self.agents if agent.is_default), None)
        message = N_("“{name}” names no single agent. Choose by id: {choices}.")
        return _find_entry(self.agents, name, message, fallback=[])

    def find_model(self, name: str) -> Model:
        """Prefer this client's own models, as another endpoint may have the same name or id."""
        key, own_models = name.strip().casefold(), self._get_own_models()
        own_matches = [m for own_name, m in own_models.items() if own_name.casefold() == key] or [
            model for model in own_models.values() if model.model_id.casefold() == key
        ]
        if len(own_matches) == 1:
            return own_matches[0]
        by_vendor_id = [model for model in self.models if model.model_id.casefold() == key]
        message = N_("“{name}” names no single model. Choose by id: {choices}.")
        return _find_entry(self.models, name, message, fallback=by_vendor_id)


def _find_entry[T: (Agent, Model)](
    entries: Sequence[T], name: str, error_message: str, fallback: Sequence[T]
) -> T:
    """Return the only match by id, else by name, else in `fallback`."""
    key = name.strip().casefold()
    by_id = [entry for entry in entries if str(entry.id) == key.removeprefix("#")]
    matches = by_id or [entry for entry in entries if entry.name.casefold() == key] or fallback
    if len(matches) != 1:
        choices = ", ".join(f"{e.id} ({sanitize_line(e.name)})" for e in matches or entries)
        raise CliError(_(error_message, name=name, choices=choices or "-"), is_fatal=True)
    return matches[0]
