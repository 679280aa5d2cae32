"""Stores the models of a starting client, without changing the endpoint of any session."""

from piccolo.querystring import QueryString

from mao_protocol.discovery import ModelHandover, PersonalModelConfig
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.objects import DEFAULT_CONTEXT_WINDOW
from mao_protocol.providers import normalize_base_url
from mao_server.catalog import actions
from mao_server.catalog.context_windows import refresh_context_window
from mao_server.catalog.keyring import KEYRING, Credential
from mao_server.catalog.tables import Model
from mao_server.db.engine import DB
from mao_server.sessions.tables import Session
from mao_server.stream.connection import qualify_process_id

_SETTING_COLUMNS = (
    *("name", "api_key_env", "context_window", "is_window_default"),
    *("reasoning_effort", "removed"),
)


async def accept_handover(user_id: int, handover: ModelHandover) -> list[int]:
    """Return the ids of `handover.models`. The first becomes the default of new sessions."""
    models = [_build_model(config) for config in handover.models]
    async with DB.hold_lock(actions.LOCK_NAME):
        rows = await Model.objects().where(Model.personal.eq(True))
        model_ids = [await _save_personal_model(model, rows) for model in models]
        await _set_default_model(model_ids[0])
    looked_up_ids = {row.id for row in rows if row.is_window_default}
    for model_id, model in zip(model_ids, models, strict=True):
        if model.is_window_default and model_id not in looked_up_ids:
            await refresh_context_window(model.base_url, model.vendor_id)
    credentials = {
        model_id: Credential(model.base_url, config.api_key, model.api_key_env)
        for model_id, model, config in zip(model_ids, models, handover.models, strict=True)
    }
    KEYRING.store_credentials(qualify_process_id(user_id, handover.process_id), credentials)
    return model_ids


def _build_model(config: PersonalModelConfig) -> Model:
    model = Model(
        name=config.name,
        provider=config.provider,
        base_url=config.base_url,
        vendor_id=config.model,
        api_key_env=config.api_key_env,
        context_window=config.context_window or DEFAULT_CONTEXT_WINDOW,
        is_window_default=config.context_window is None,
        reasoning_effort=config.reasoning_effort,
        supports_vision=True,  # unknown; a request rejected for images is retried without them
        personal=True,
    )
    actions.validate_model(model)
    model.base_url = normalize_base_url(model.base_url)
    if config.api_key and not (config.api_key.isascii() and config.api_key.isprintable()):
        message = f"{config.api_key_env} must be printable ASCII. Copy the key again."
        raise ApiError(ErrorReason.INVALID_PARAMETER, message)
    return model


def _get_identity(model: Model) -> tuple[str, str, str]:
    return model.provider, normalize_base_url(model.base_url), model.vendor_id


async def _save_personal_model(model: Model, rows: list[Model]) -> int:
    """Insert `model`, or update its settings. The endpoint of a row never changes.

    Names are unique, so a row with the same name and another endpoint becomes "NAME #ID".
    """
    own_row = None
    for row in rows:
        qualified_name = f"{model.name} #{row.id}"
        if row.name in (model.name, qualified_name) and _get_identity(row) == _get_identity(model):
            own_row = row
        elif row.name == model.name:
            await row.update_self({Model.name: qualified_name})
    if own_row is None:
        return int((await Model.insert(model))[0]["id"])
    if model.is_window_default and own_row.is_window_default:
        model.context_window = own_row.context_window  # it was looked up
    if changes := {name: model[name] for name in _SETTING_COLUMNS if model[name] != own_row[name]}:
        await Model.update(**changes).where(Model.id == own_row.id)
    return int(own_row.id)


async def _set_default_model(model_id: int) -> None:
    """Bind the sessions that follow the default to it, before replacing it with `model_id`."""
    default = await Model.select(Model.id).where(Model.is_default.eq(True)).first()
    if default and default["id"] == model_id:
        return
    if default:
        is_removed = QueryString("model IN (SELECT id FROM model WHERE removed)")
        for condition in Session.model.is_null(), is_removed:
            await Session.update({Session.model: default["id"]}).where(condition)
        await Model.update({Model.is_default: False}).where(Model.id == default["id"])
    await Model.update({Model.is_default: True}).where(Model.id == model_id)
