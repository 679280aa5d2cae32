"""The settings file, `config.toml`. It is read before the first prompt, so it imports little.

To add a key, add a field to `Settings` or `ModelSettings`, and a rule of that name below it.
"""

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
lazy import json
lazy import re
lazy import tomllib

from mao_agent.config.paths import get_config_directory, translate_write_errors, write_private_file
from mao_agent.errors import CliError
from mao_agent.output.i18n import N_, _
from mao_protocol import providers
from mao_protocol.providers import ProviderName

MAX_FILE_BYTES = 1 << 20


class _Rule(NamedTuple):
    value_type: type
    expected: str  # describes a valid value; errors omit the actual one, which may be an API key
    is_valid: Callable[[Any], object] = lambda value: True


def _require_choice(choices: Collection[str]) -> _Rule:
    return _Rule(str, " | ".join(choices), choices.__contains__)


class ModelSettings(NamedTuple):
    model: str
    provider: ProviderName | None = None
    base_url: str | None = None
    api_key_env: str | None = None
    context_window: int | None = None
    reasoning_effort: str | None = None


_MODEL_RULES = {
    "model": _Rule(str, N_("the provider's id of the model, in quotes"), providers.is_model_name),
    "provider": _require_choice(providers.PROVIDER_DEFAULTS),
    "base_url": _Rule(
        str, N_("a URL like https://HOST/v1, with no password or key"), providers.is_valid_base_url
    ),
    "api_key_env": _Rule(
        str, N_("the name of a variable, like API_KEY, and not the key"), providers.is_variable_name
    ),
    "context_window": _Rule(
        int, N_("a number of tokens, from 256 to 1000000000"), lambda count: 256 <= count <= 10**9
    ),
    "reasoning_effort": _require_choice(providers.REASONING_EFFORTS),
}


class Settings(NamedTuple):
    model: str | None = None  # a key of `models`
    local: bool = False
    notifications: bool = True
    window_title: bool = True
    models: Mapping[str, ModelSettings] = frozendict()


_BOOLEAN_RULE = _Rule(bool, N_("true or false, without quotes"))
_RULES = {
    "model": _Rule(str, N_("the NAME of a [models.NAME] table, in quotes")),
    "local": _BOOLEAN_RULE,
    "notifications": _BOOLEAN_RULE,
    "window_title": _BOOLEAN_RULE,
    "models": _Rule(dict, N_("tables like [models.NAME]")),
}


def get_settings_path() -> Path:
    return get_config_directory() / "config.toml"


def read_settings_text() -> str:
    """Return the text of the settings file, or "" if it does not exist."""
    try:
        with get_settings_path().open("rb") as settings_file:
            content = settings_file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise _create_error(_("the file is larger than 1 MiB"))
        return content.decode("utf-8-sig")
    except FileNotFoundError, NotADirectoryError:
        return ""
    except OSError as error:
        raise _create_error(error.strerror) from None
    except UnicodeDecodeError as error:
        line_number = error.object.count(b"\n", 0, error.start) + 1
        raise _create_error(_("line {number} is not UTF-8", number=line_number)) from None


def read_settings() -> Settings:
    return parse_settings(read_settings_text())


def list_key_variables() -> set[str]:
    """Return the name of every variable that may hold a model's API key."""
    names = {defaults.api_key_variable for defaults in providers.PROVIDER_DEFAULTS.values()}
    with suppress(CliError):  # an invalid file is reported by the commands that need its settings
        names.update(filter(None, (table.api_key_env for table in read_settings().models.values())))
    return names


def parse_settings(text: str) -> Settings:
    if not text:
        return Settings()
    try:
        document = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise _create_error(error) from None
    values = _validate_table(document, _RULES, "")
    models = {name: _parse_model(name, table) for name, table in values.get("models", {}).items()}
    settings = Settings(**values)._replace(models=models)
    if settings.model is not None and settings.model not in models:
        names = ", ".join(models) or "-"
        raise _create_key_error("model", _("must name a [models.NAME] table: {names}", names=names))
    return settings


def save_default_model(table: ModelSettings, is_local: bool | None) -> None:
    """Add `table` and make it the default. The other lines of the file, comments too, are kept."""
    text = read_settings_text().replace("\r\n", "\n")
    models, name = parse_settings(text).models, table.model
    while models.get(name, table) != table:
        name += "+"
    if name not in models:
        assignments = _format_assignments(table._asdict())
        text = f"{text.rstrip()}\n\n[models.{_format_value(name)}]\n{assignments}"
    values = {"model": name} | ({} if is_local is None else {"local": is_local})
    preamble, *tables = re.split(r"(?m)(?=^[ \t]*\[)", text, maxsplit=1)
    preamble = re.sub(rf"(?m)^[ \t]*({'|'.join(values)})[ \t]*=.*\n", "", preamble).strip()
    text = f"{preamble}\n{_format_assignments(values)}\n{''.join(tables)}".lstrip()
    parse_settings(text)  # never replace a valid file with an invalid one
    with translate_write_errors(path := get_settings_path()):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    write_private_file(path, text.encode())


def _format_assignments(values: Mapping[str, object]) -> str:
    pairs = ((key, value) for key, value in values.items() if value is not None)
    return "".join(f"{key} = {_format_value(value)}\n" for key, value in pairs)


def _format_value(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)  # valid TOML for these types


def _parse_model(name: str, table: Any) -> ModelSettings:
    key = f"models.{name}"
    is_flat = isinstance(table, dict) and dict not in map(type, table.values())
    if not (is_flat and providers.is_model_name(name)):
        cause = _('expected a table like [models.NAME], or [models."NAME"] if NAME has a dot')
        raise _create_key_error(key, cause)
    values = _validate_table(table, _MODEL_RULES, f"{key}.")
    if "model" not in values:
        raise _create_key_error(f"{key}.model", _("is missing"))
    return ModelSettings(**values)


def _validate_table(table: dict[str, Any], rules: dict[str, _Rule], prefix: str) -> dict[str, Any]:
    values = {key: value.strip() if type(value) is str else value for key, value in table.items()}
    for key, value in values.items():
        if not (rule := rules.get(key)):
            raise _create_key_error(prefix + key, _describe_unknown_key(key, rules))
        if type(value) is not rule.value_type or not rule.is_valid(value):
            raise _create_key_error(prefix + key, _("expected {value}", value=_(rule.expected)))
    return values


def _describe_unknown_key(key: str, rules: dict[str, _Rule]) -> str:
    if key == "api_key":
        return _("keys are not stored here; name the key's variable in api_key_env")
    if key in _RULES:
        return _("belongs above the first [models.NAME] table")
    return _("unknown key; the keys here are {keys}", keys=", ".join(rules))


def _create_key_error(key: str, cause: str) -> CliError:
    return _create_error(f"{key}: {cause}")


def _create_error(cause: object) -> CliError:
    return CliError(f"{get_settings_path()}: {cause}", is_fatal=True)
