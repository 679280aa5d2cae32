from dataclasses import replace

from mao_server.catalog import queries
from mao_server.db.engine import open_pools
from mao_server.providers.base import ModelEndpoint
from tests.support.admin import run_failing_command, run_successful_command

URL = "http://127.0.0.1:1/v1"


async def test_model_add_changes_only_the_named_settings(fresh_database, monkeypatch):
    async def add_model(*flags):
        run_successful_command(fresh_database, "model", "add", "main", *flags)
        async with open_pools(fresh_database):
            return (await queries.resolve_model(None)).endpoint

    monkeypatch.setenv("MAIN_KEY", "key")
    assert "--base-url and --model" in run_failing_command(fresh_database, "model", "add", "main")
    endpoint = await add_model(
        *(
            "--base-url",
            URL,
            "--model",
            "old",
            "--api-key-env",
            "MAIN_KEY",
            "--default",
            "--vision",
        ),
        *("--provider", "anthropic", "--reasoning-effort", "high", "--context-window", "9000"),
    )
    assert endpoint == ModelEndpoint(URL, "old", 9000, True, "key", "anthropic", "high")
    assert await add_model("--base-url", URL, "--model", "new") == replace(endpoint, model="new")
    cleared = await add_model(
        "--no-vision", "--api-key-env=", "--reasoning-effort=", "--context-window=auto"
    )
    assert cleared == ModelEndpoint(URL, "new", None, False, None, "anthropic", None)
