"""The settings file, and its precedence with variables and flags."""

import pytest

from mao_agent.commands.parser import parse_arguments
from mao_agent.config.models import create_no_model_error, read_models
from mao_agent.config.settings import (
    ModelSettings,
    get_settings_path,
    read_settings,
    save_default_model,
)
from mao_agent.errors import CliError

SETTINGS = """# my models
model = "big"
local = true

[models.small]
model = "qwen"
base_url = "http://127.0.0.1:1/v1/"

[models.big]
provider = "anthropic"
model = "claude-sonnet-4-5"
api_key_env = "BIG_KEY"
"""
OPENAI_URL, ANTHROPIC_URL = "https://api.openai.com/v1", "https://api.anthropic.com"
LOCAL_URL, OTHER_URL = "http://127.0.0.1:1/v1", "http://127.0.0.1:2/v1"


def write_settings(content):
    get_settings_path().parent.mkdir(parents=True, exist_ok=True)
    get_settings_path().write_bytes(content if isinstance(content, bytes) else content.encode())


def test_byte_order_mark_and_crlf_make_no_difference():
    write_settings("\ufeff" + SETTINGS.replace("\n", "\r\n"))
    settings = read_settings()
    assert (settings.model, settings.local, list(settings.models)) == (
        "big",
        True,
        ["small", "big"],
    )
    assert settings.models["big"] == ModelSettings(
        "claude-sonnet-4-5", "anthropic", None, "BIG_KEY"
    )


@pytest.mark.parametrize(
    ("content", "expected_text"),
    [
        ("local = true\nmodel = big", "line 2"),
        (b"local = true\n# caf\xe9", "line 2 is not UTF-8"),
        ('local = "true"', "local: expected true or false"),
        ("locl = true", "locl: unknown key; the keys here are model, local"),
        ('model = "absent"\n[models.a]\nmodel = "x"', "model: must name a [models.NAME] table: a"),
        ("[models.a]", "models.a.model: is missing"),
        ('[models.gpt-4.1]\nmodel = "x"', "models.gpt-4: expected a table like [models.NAME], or"),
        ('[models.a]\nmodel = "x"\nlocal = true', "models.a.local: belongs above"),
        ('[models.a]\napi_key = "sk-secret"', "models.a.api_key: keys are not stored"),
        ('[models.a]\napi_key_env = "sk-secret"', "models.a.api_key_env: expected the name"),
        ('[models.a]\nbase_url = "http://h/v1?key=secret"', "models.a.base_url: expected a URL"),
        ('[models.a]\nprovider = "secret"', "provider: expected openai-compatible | openai | an"),
        ("[models.a]\ncontext_window = true", "models.a.context_window: expected a number"),
        pytest.param("#" * (1 << 20) + "\n", "larger than 1 MiB", id="oversized"),
    ],
)
def test_mistake_names_its_key_or_line_and_omits_the_value(content, expected_text):
    write_settings(content)
    with pytest.raises(CliError) as exc_info:
        read_settings()
    path, _, cause = str(exc_info.value).partition(": ")
    assert path == str(get_settings_path())
    assert expected_text in cause
    assert "secret" not in cause


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ("BIG_KEY=b ANTHROPIC_API_KEY=a", ("anthropic", ANTHROPIC_URL, "claude-sonnet-4-5", "b")),
        ("ANTHROPIC_API_KEY=a", ("anthropic", ANTHROPIC_URL, "claude-sonnet-4-5", None)),
        ("BIG_KEY=b MAO_PROVIDER=openai", ("openai", ANTHROPIC_URL, "claude-sonnet-4-5", "b")),
        (
            f"MAO_MODEL=small OPENAI_API_KEY=o OPENAI_BASE_URL={OTHER_URL}",
            ("openai-compatible", LOCAL_URL, "qwen", None),
        ),
        ("MAO_MODEL=x OPENAI_API_KEY=o", ("openai", OPENAI_URL, "x", "o")),
        ("MAO_MODEL=x OPENAI_API_KEY=o ANTHROPIC_API_KEY=a", ("openai", OPENAI_URL, "x", "o")),
        (
            "MAO_MODEL=x OPENAI_API_KEY=o MAO_PROVIDER=openai-compatible",
            ("openai-compatible", OPENAI_URL, "x", "o"),
        ),
        (
            f"MAO_MODEL=claude OPENAI_BASE_URL={OTHER_URL} ANTHROPIC_API_KEY=a",
            ("openai-compatible", OTHER_URL, "claude", None),
        ),
        (
            "MAO_MODEL=claude OPENAI_API_KEY=o ANTHROPIC_API_KEY=a",
            ("anthropic", ANTHROPIC_URL, "claude", "a"),
        ),
        (
            f"MAO_MODEL=x ANTHROPIC_API_KEY=a ANTHROPIC_BASE_URL={OTHER_URL}",
            ("anthropic", OTHER_URL, "x", "a"),
        ),
    ],
)
def test_variables_override_the_file_and_keys_stay_with_their_url(monkeypatch, variables, expected):
    write_settings(SETTINGS)
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    default, *_ = models = read_models()
    assert (default.provider, default.base_url, default.model, default.api_key) == expected
    assert {model.name for model in models} >= {"big", "small"}


@pytest.mark.parametrize(
    ("variables", "expected_text"),
    [
        ("ANTHROPIC_API_KEY=a", r"MAO_MODEL is not set \(found ANTHROPIC_API_KEY\)"),
        ("MAO_LANG=en", "Set MAO_MODEL, and OPENAI_API_KEY, ANTHROPIC_API_KEY or OPENAI_BASE_URL"),
        ("MAO_MODEL=x MAO_PROVIDER=anthropic OPENAI_API_KEY=o", "or ANTHROPIC_API_KEY, or a table"),
        ("MAO_PROVIDER=claude", "MAO_PROVIDER must be one of openai-compatible, openai, anthropic"),
    ],
)
def test_incomplete_variables_name_what_is_missing(monkeypatch, variables, expected_text):
    for assignment in variables.split():
        monkeypatch.setenv(*assignment.split("="))
    with pytest.raises(CliError, match=expected_text):
        raise read_models() or create_no_model_error()


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [("hi", True), ("--yolo", True), ("--no-local", False), ("--demo", False), ("resume 3", False)],
)
def test_local_setting_is_the_default_of_the_flag(arguments, expected):
    write_settings(SETTINGS)
    assert parse_arguments(arguments.split()).local is expected


def test_demo_uses_the_notification_settings():
    write_settings("notifications = false\nwindow_title = false\n")
    options = parse_arguments(["--demo"])
    assert (options.notifications, options.window_title) == (False, False)


def test_saving_a_default_keeps_other_models_and_comments():
    write_settings(SETTINGS)
    tables = [ModelSettings('a."b"\\ 模型', "openai", url) for url in (LOCAL_URL, OTHER_URL)]
    for table in *tables, tables[0]:
        save_default_model(table, is_local=None)
        settings = read_settings()
        assert (settings.models[settings.model], settings.local) == (table, True)
    assert len(settings.models) == 4
    assert get_settings_path().read_text().startswith("# my models\n")
