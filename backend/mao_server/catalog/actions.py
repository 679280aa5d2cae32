"""Catalog writes. Invariant: if any model exists, exactly one is the default."""

from mao_protocol import limits, providers
from mao_protocol.errors import ApiError, ErrorReason
from mao_server.catalog.tables import Agent, Model
from mao_server.db.engine import DB

LOCK_NAME = "mao catalog"


async def save_agent(agent: Agent) -> None:
    """Insert `agent`, or update the agent with the same name."""
    _validate_name(agent.name, "An agent's name")
    async with DB.hold_lock(LOCK_NAME):
        if agent.is_default:
            await Agent.update({Agent.is_default: False}, force=True)
        elif await Agent.exists().where(Agent.name == agent.name, Agent.is_default.eq(True)):
            agent.is_default = True
        columns = Agent.all_columns(exclude=[Agent.id])
        await Agent.insert(agent).on_conflict(Agent.name, "DO UPDATE", columns)


async def save_model(model: Model) -> None:
    """Insert `model`, or update the model with the same name and keep its id."""
    validate_model(model)
    condition = Model.personal.eq(False) & (Model.name == model.name)
    async with DB.hold_lock(LOCK_NAME):
        if model.is_default:
            await Model.update({Model.is_default: False}, force=True)
        if existing := await Model.objects().where(condition).first():
            model.is_default |= existing.is_default
            columns = Model.all_columns(exclude=[Model.id])
            await existing.update_self({column: model[column._meta.name] for column in columns})
        else:
            await Model.insert(model)
        await _ensure_default_model()


async def remove_model(name: str) -> None:
    async with DB.hold_lock(LOCK_NAME):
        update = Model.update({Model.removed: True, Model.is_default: False})
        if not await update.where(Model.name == name, Model.removed.eq(False)).returning(Model.id):
            message = f"There is no model {name!r}. See `mao-server model list`."
            raise ApiError(ErrorReason.MODEL_NOT_FOUND, message)
        await _ensure_default_model()


async def _ensure_default_model() -> None:
    query = Model.objects().where(Model.removed.eq(False))
    candidate = await query.order_by(Model.is_default, ascending=False).order_by(Model.id).first()
    if candidate and not candidate.is_default:
        await candidate.update_self({Model.is_default: True})


def validate_model(model: Model) -> None:
    _validate_name(model.name, "A model's name")
    _validate_name(model.vendor_id, "A model's id")
    # Do not echo `base_url` or `api_key_env`: an invalid value often contains an API key.
    if not providers.is_valid_base_url(model.base_url):
        raise _build_parameter_error(
            "The model's base URL must look like https://HOST/v1, "
            "with no password, and no query but api-version."
        )
    if model.api_key_env is not None and not providers.is_variable_name(model.api_key_env):
        raise _build_parameter_error("--api-key-env takes a variable name like API_KEY, not a key.")


def _validate_name(name: str, label: str) -> None:
    if not (name.strip() and len(name) <= limits.NAME_CHARS and name.isprintable()):
        raise _build_parameter_error(f"{label} is 1 to {limits.NAME_CHARS} printable characters.")


def _build_parameter_error(message: str) -> ApiError:
    return ApiError(ErrorReason.INVALID_PARAMETER, message)
