from argparse import Namespace
from urllib.parse import urlsplit

from mao_protocol.objects import DEFAULT_CONTEXT_WINDOW
from mao_protocol.providers import infer_provider, is_valid_base_url
from mao_server.catalog import actions, queries
from mao_server.catalog.context_windows import refresh_context_window
from mao_server.catalog.tables import Agent, Model
from mao_server.commands.database import use_database
from mao_server.commands.table import print_table
from mao_server.db.engine import DB
from mao_server.errors import CommandError
from mao_server.providers.prices import PRICES


@use_database
async def add_model(options: Namespace) -> None:
    """Create the model `options.name`, or change only the settings that `options` has."""
    async with DB.hold_lock(actions.LOCK_NAME):
        is_active = Model.personal.eq(False) & Model.removed.eq(False)
        model = await Model.objects().where(is_active, Model.name == options.name).first()
        if not model and not (options.base_url and options.model):
            raise CommandError(f"{options.name!r} is a new model, so give --base-url and --model.")
        model = model or Model(
            name=options.name, context_window=DEFAULT_CONTEXT_WINDOW, is_window_default=True
        )
        if options.api_key_env is None and options.base_url:
            _require_same_key_host(model, options.base_url)
        _apply_model_options(model, options)
        await actions.save_model(model)
    await refresh_context_window(model.base_url, model.vendor_id)
    await PRICES.close()
    print(f"Saved model {options.name}. {await _describe_default_model()}")


def _require_same_key_host(model: Model, base_url: str) -> None:
    """Keeping `api_key_env` across a change of host would send one vendor's key to another."""
    if not (model.api_key_env and is_valid_base_url(base_url)):
        return
    old_host, new_host = urlsplit(model.base_url).hostname, urlsplit(base_url).hostname
    if old_host != new_host:
        raise CommandError(
            f"{model.api_key_env} holds the key for {old_host}. Give --api-key-env with the "
            f"variable for {new_host}, or --api-key-env '' for no key. Nothing was changed."
        )


def _apply_model_options(model: Model, options: Namespace) -> None:
    """An omitted flag is None. An empty value, or a `context_window` of 0, clears the setting."""
    if options.base_url is not None:
        if model.provider == infer_provider(model.base_url):  # it was not chosen explicitly
            model.provider = infer_provider(options.base_url)
        model.base_url = options.base_url
    model.provider = options.provider or model.provider
    model.is_default |= options.default
    if options.model is not None:
        model.vendor_id = options.model
    if options.vision is not None:
        model.supports_vision = options.vision
    if options.context_window is not None:
        model.context_window = options.context_window or DEFAULT_CONTEXT_WINDOW
        model.is_window_default = not options.context_window
    for name in "api_key_env", "reasoning_effort":
        if (value := getattr(options, name)) is not None:
            setattr(model, name, value or None)


@use_database
async def remove_model(options: Namespace) -> None:
    await actions.remove_model(options.name)
    print(f"Removed model {options.name}. {await _describe_default_model()}")


@use_database
async def list_models(options: Namespace) -> None:
    models = await Model.objects().where(Model.removed.eq(False)).order_by(Model.id)
    rows = [
        (
            *(model.id, model.name, model.vendor_id, model.base_url),
            *(
                model.api_key_env or "-",
                "auto" if model.is_window_default else model.context_window,
            ),
            *(model.provider, model.reasoning_effort or "-", _format_default(model)),
        )
        for model in models
    ]
    print_table(("ID", "NAME", "MODEL", "URL", "KEY", "WINDOW", "PROVIDER", "EFFORT", ""), rows)


@use_database
async def add_agent(options: Namespace) -> None:
    agent = Agent(
        name=options.name,
        description=options.description,
        system_prompt=options.system_prompt,
        is_default=options.default,
    )
    await actions.save_agent(agent)
    print(f"Saved agent {options.name}.")


@use_database
async def list_agents(options: Namespace) -> None:
    agents = await Agent.objects().order_by(Agent.id)
    rows = [(row.id, row.name, row.description or "-", _format_default(row)) for row in agents]
    print_table(("ID", "NAME", "DESCRIPTION", ""), rows)


async def _describe_default_model() -> str:
    default_model = next((model for model in await queries.list_models() if model.is_default), None)
    return f"The default is {default_model.name}." if default_model else "No models remain."


def _format_default(row: Agent | Model) -> str:
    return "default" if row.is_default else ""
