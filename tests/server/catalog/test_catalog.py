import pytest

from mao_protocol.errors import ApiError, ErrorReason
from mao_server.catalog import actions, queries
from mao_server.catalog.tables import Agent, Model
from mao_server.db.engine import open_pools

BASE_URL = "http://127.0.0.1:1/v1"


@pytest.fixture
async def catalog(fresh_database):
    async with open_pools(fresh_database):
        yield


async def add_model(name, **fields):
    fields = {"vendor_id": name, "base_url": BASE_URL, "context_window": 1000, **fields}
    await actions.save_model(Model(name=name, **fields))
    return next(model.id for model in await queries.list_models() if model.name == name)


async def resolve_endpoint(model_id):
    return (await queries.resolve_model(model_id)).endpoint


async def test_routes_list_default_agent_and_omit_api_keys(user):
    assert [agent["isDefault"] for agent in await user.get("/agents")].count(True) == 1
    assert [agent["name"] for agent in await user.get("/agents", keyword="mAO")] == ["Mao"]
    assert await user.get("/agents", keyword="%") == []
    models = await user.get("/models/active")
    assert "scripted" in [model["modelId"] for model in models]
    assert "key" not in str(models).lower()


async def test_removed_model_falls_back_to_default_until_added_again(catalog):
    extra_id = await add_model("extra")
    assert (await resolve_endpoint(extra_id)).model == "extra"
    await actions.remove_model("extra")
    assert (await resolve_endpoint(extra_id)).model == "scripted"
    assert await add_model("extra", vendor_id="newer") == extra_id
    assert (await resolve_endpoint(extra_id)).model == "newer"


async def test_default_model_exists_while_any_model_exists(catalog):
    await add_model("second", is_default=True)
    await add_model("second", context_window=2000)
    assert (await resolve_endpoint(None)).model == "second"
    await actions.remove_model("second")
    assert (await resolve_endpoint(None)).model == "scripted"
    await actions.remove_model("scripted")
    for model_id, reason in (None, ErrorReason.NO_MODEL), (999, ErrorReason.MODEL_NOT_FOUND):
        with pytest.raises(ApiError) as exc_info:
            await resolve_endpoint(model_id)
        assert exc_info.value.reason is reason


async def test_updating_default_agent_keeps_it_default(catalog):
    await actions.save_agent(Agent(name="Mao", system_prompt="Be brief."))
    await actions.save_agent(Agent(name="Other", system_prompt="x"))
    assert (await queries.resolve_agent(None)).system_prompt == "Be brief."
    await actions.save_agent(Agent(name="Other", system_prompt="x", is_default=True))
    assert [(agent.name, agent.is_default) for agent in await queries.list_agents()] == [
        ("Other", True),
        ("Mao", False),
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"base_url": "http://ada:secret@127.0.0.1/v1"},
        {"base_url": "http://127.0.0.1/v1?key=secret"},
        {"base_url": "127.0.0.1/secret"},
        {"base_url": "http://127.0.0.1:secret/v1"},
        {"api_key_env": "sk_secret"},
    ],
)
async def test_api_key_in_wrong_field_is_not_stored_or_echoed(catalog, fields):
    with pytest.raises(ApiError) as exc_info:
        await add_model("bad", **fields)
    assert "secret" not in exc_info.value.message
    assert len(await queries.list_models()) == 1
