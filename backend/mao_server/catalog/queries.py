import logging
import os
from dataclasses import replace
from typing import NamedTuple

from mao_protocol import objects
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.catalog.keyring import KEYRING
from mao_server.catalog.tables import Agent, Model
from mao_server.db.statement import Statement, bind_parameter
from mao_server.providers.base import ModelEndpoint

_logger = logging.getLogger(__name__)
_AGENT_FIELDS = Agent.id, Agent.name, Agent.description, Agent.system_prompt, Agent.is_default
_SELECT_AGENTS = Statement(
    Agent.select(*_AGENT_FIELDS).order_by(Agent.is_default, Agent.id, ascending=False)
)
_SELECT_AGENT = Statement(Agent.select(*_AGENT_FIELDS).where(Agent.id == bind_parameter("id")))
_SELECT_DEFAULT_AGENT = Statement(Agent.select(*_AGENT_FIELDS).where(Agent.is_default.eq(True)))
_SELECT_MODELS = Statement(
    Model.select(
        *(Model.id, Model.name, Model.vendor_id, Model.base_url),
        *(Model.context_window, Model.supports_vision, Model.is_default, Model.provider),
    )
    .where(Model.removed.eq(False))
    .order_by(Model.vendor_id, Model.id)
)
_SELECT_MODEL_AND_DEFAULT = Statement(
    Model.select().where((Model.id == bind_parameter("id")) | Model.is_default.eq(True))
)


class ResolvedModel(NamedTuple):
    id: int
    endpoint: ModelEndpoint  # has no API key if `is_personal`; see `authorize_endpoint`
    is_personal: bool
    api_key_env: str | None


async def list_agents() -> list[objects.Agent]:
    return [objects.Agent(*row) for row in await _SELECT_AGENTS.fetch_rows()]


async def list_models() -> list[objects.Model]:
    return [objects.Model(*row) for row in await _SELECT_MODELS.fetch_rows()]


async def resolve_agent(agent_id: int | None) -> objects.Agent:
    statement = _SELECT_DEFAULT_AGENT if agent_id is None else _SELECT_AGENT
    row = await statement.fetch_row(id=agent_id)
    if row is None:
        raise ApiError(ErrorReason.AGENT_NOT_FOUND, f"There is no agent {agent_id}.")
    return objects.Agent(*row)


async def resolve_model(model_id: int | None) -> ResolvedModel:
    """Return the model `model_id`, or the default if `model_id` is None or was removed."""
    rows = await _SELECT_MODEL_AND_DEFAULT.fetch_rows(id=model_id)
    if model_id is not None and all(row["id"] != model_id for row in rows):
        raise ApiError(ErrorReason.MODEL_NOT_FOUND, f"There is no model {model_id}.")
    active_rows = [row for row in rows if not row["removed"]]
    if not active_rows:
        raise ApiError(
            ErrorReason.NO_MODEL,
            "No model is connected. Set MAO_MODEL, OPENAI_BASE_URL and OPENAI_API_KEY, "
            "or on a shared server run `mao-server model add`.",
        )
    row = min(active_rows, key=lambda row: row["id"] != model_id)
    is_window_unknown = (
        row["is_window_default"] and row["context_window"] == objects.DEFAULT_CONTEXT_WINDOW
    )
    endpoint = ModelEndpoint(
        row["base_url"],
        row["vendor_id"],
        None if is_window_unknown else row["context_window"],
        row["supports_vision"],
        None if row["personal"] else os.environ.get(row["api_key_env"] or ""),
        row["provider"],
        row["reasoning_effort"],
    )
    return ResolvedModel(row["id"], endpoint, row["personal"], row["api_key_env"])


def authorize_endpoint(model: ResolvedModel, process_id: str, session_id: int) -> ModelEndpoint:
    """Return the endpoint of `model` with the API key for a run that `process_id` starts."""
    endpoint = model.endpoint
    if not model.is_personal:
        if model.api_key_env and not endpoint.api_key:
            _log_missing_key(endpoint.model, model.api_key_env)
            raise ApiError(
                ErrorReason.NO_MODEL_KEY,
                f"The server has no API key for {endpoint.model}. Its log tells its operator "
                "which variable to set. Until then, choose another model with --model or /model.",
            )
        setting = model.api_key_env or "the model's --api-key-env"
        return replace(endpoint, key_hint=f"The server's operator must correct {setting}.")
    credential = KEYRING.select_credential(model.id, endpoint.base_url, process_id, session_id)
    variable = credential.variable if credential else model.api_key_env
    if credential and credential.api_key:
        return replace(endpoint, api_key=credential.api_key, key_hint=f"Correct {variable}.")
    if variable:
        raise ApiError(
            ErrorReason.NO_MODEL_KEY,
            f"There is no API key for {endpoint.model} at {endpoint.base_url}. Start mao-agent "
            f"with that model and {variable} set, or choose another with --model or /model.",
        )
    return endpoint


async def log_missing_keys() -> None:
    for model in await Model.objects().where(Model.removed.eq(False), Model.personal.eq(False)):
        if model.api_key_env and not os.environ.get(model.api_key_env):
            _log_missing_key(model.vendor_id, model.api_key_env)


def _log_missing_key(model: str, variable: str) -> None:
    _logger.warning("model_key_missing", extra={"model": model, "variable": variable})
