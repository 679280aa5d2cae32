"""Resolves this client's models from the environment and the settings file."""

import os

from msgspec.structs import replace

from mao_agent.config.settings import ModelSettings, get_settings_path, read_settings
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.discovery import PersonalModelConfig
from mao_protocol.errors import ErrorReason
from mao_protocol.providers import (
    PROVIDER_DEFAULTS,
    ProviderName,
    infer_provider,
    normalize_base_url,
)
from mao_protocol.wire import sanitize_text


def read_variable(name: str) -> str:
    return sanitize_text(os.environ.get(name, "")).strip()


def read_models() -> list[PersonalModelConfig]:
    """Return the configured models, the default first."""
    settings, provider = read_settings(), _read_provider()
    models = {name: resolve_model(name, table) for name, table in settings.models.items()}
    name = read_variable("MAO_MODEL")
    # An id that is also a table's name refers to the table, unless a variable names a server.
    is_table_id = name in models and models[name].model == name
    if name and (name not in models or (is_table_id and _has_url_variable(provider))):
        model = _read_environment_model(name, provider)
        if name not in models or models[name].base_url != model.base_url:
            models[name] = model
    if not models:
        return []
    default = models.pop(name or settings.model or next(iter(models)))
    return [replace(default, provider=provider or default.provider), *models.values()]


def resolve_model(name: str, table: ModelSettings) -> PersonalModelConfig:
    """Fill in the omitted keys. A provider's own key variable serves only that provider's URL."""
    provider = table.provider or infer_provider(table.base_url or get_base_url("openai"))
    base_url = table.base_url or get_base_url(provider)
    defaults, key_variable = PROVIDER_DEFAULTS[provider], table.api_key_env
    if not key_variable and normalize_base_url(base_url) == get_base_url(provider):
        is_vendor_url = normalize_base_url(base_url) == defaults.base_url
        if is_vendor_url or read_variable(defaults.api_key_variable):
            key_variable = defaults.api_key_variable
    return PersonalModelConfig(
        name,
        provider,
        normalize_base_url(base_url),
        table.model,
        api_key=(key_variable and read_variable(key_variable)) or None,
        api_key_env=key_variable,
        context_window=table.context_window,
        reasoning_effort=table.reasoning_effort,
    )


def get_base_url(provider: ProviderName) -> str:
    defaults = PROVIDER_DEFAULTS[provider]
    return normalize_base_url(read_variable(defaults.base_url_variable) or defaults.base_url)


def list_provider_variables(provider: ProviderName) -> list[str]:
    """Return the names of `provider`'s URL and key variables that are set."""
    defaults = PROVIDER_DEFAULTS[provider]
    return list(filter(read_variable, (defaults.base_url_variable, defaults.api_key_variable)))


def create_no_model_error() -> CliError:
    variables = list_provider_variables("openai") + list_provider_variables("anthropic")
    if variables:
        cause = _("MAO_MODEL is not set (found {names}).", names=", ".join(variables))
    else:
        cause = _("Set MAO_MODEL, and OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL.")
    message = _(
        "No model is connected. {cause} Or run mao-agent --setup to save one in {path}, "
        "or take the tour with mao-agent --demo.",
        cause=cause,
        path=get_settings_path(),
    )
    return CliError(message, ErrorReason.NO_MODEL)


def _read_provider() -> ProviderName | None:
    value = read_variable("MAO_PROVIDER").lower()
    provider = next((name for name in PROVIDER_DEFAULTS if name == value), None)
    if value and not provider:
        message = _("MAO_PROVIDER must be one of {names}.", names=", ".join(PROVIDER_DEFAULTS))
        raise CliError(message, is_fatal=True)
    return provider


def _has_url_variable(provider: ProviderName | None) -> bool:
    candidates = [PROVIDER_DEFAULTS[provider]] if provider else PROVIDER_DEFAULTS.values()
    return any(read_variable(defaults.base_url_variable) for defaults in candidates)


def _read_environment_model(model_id: str, provider: ProviderName | None) -> PersonalModelConfig:
    if not provider and list_provider_variables("anthropic"):
        is_claude = model_id.startswith("claude") and not read_variable("OPENAI_BASE_URL")
        provider = "anthropic" if is_claude or not list_provider_variables("openai") else None
    if not list_provider_variables(provider or "openai"):
        defaults = PROVIDER_DEFAULTS[provider or "openai"]
        message = _(
            "MAO_MODEL requires {url} or {key}, or a table of that name in {path}.",
            url=defaults.base_url_variable,
            key=defaults.api_key_variable + ("" if provider else " / ANTHROPIC_API_KEY"),
            path=get_settings_path(),
        )
        raise CliError(message, is_fatal=True)
    return resolve_model(model_id, ModelSettings(model_id, provider))
