"""The interactive set-up: chooses a provider and a model, and saves them in the settings file."""

import os
import sys
import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from urllib.parse import urlsplit

from mao_agent.client.model_list import fetch_model_ids
from mao_agent.client.rest import RestClient
from mao_agent.client.server import get_configured_server
from mao_agent.config import models, settings
from mao_agent.config.options import Options
from mao_agent.config.settings import ModelSettings
from mao_agent.errors import CliError, ExitCode
from mao_agent.output.confirm import is_yes
from mao_agent.output.i18n import _
from mao_agent.output.sanitize import sanitize_line
from mao_protocol import providers
from mao_protocol.discovery import get_data_directory
from mao_protocol.wire import sanitize_text

LOCAL_PORTS = 11434, 8080, 1234, 8000  # the defaults of Ollama, llama.cpp, LM Studio and vLLM
_LIST_TIMEOUT_SECONDS, _PROBE_TIMEOUT_SECONDS = 15, 2
_MAX_LISTED_MODELS = 20


def has_server_model(options: Options) -> bool:
    """Return True if the personal server has a model, from `model add` or another terminal."""
    if not (os.environ.get("MAO_DATABASE_URL") or (get_data_directory() / "postgres").exists()):
        return False
    with closing(RestClient(options)) as rest:
        return bool(rest.list_models())


def run_setup(options: Options) -> None:
    """Save a model as the default, or set `options.demo`. Nothing is saved before the end."""
    if options.demo or get_configured_server(options):
        raise CliError(_("--setup is for the personal server. Elsewhere, choose with --model."))
    print(_("Connect a model. Ctrl+C leaves without saving."))
    while True:
        try:
            table = _choose_model()
            break
        except CliError as error:
            if error.exit_code is ExitCode.CANCELLED:
                raise
            print(error)
    if table is None:
        options.demo = True
        return
    is_local = None
    if not options.has_local_flag:
        question = _("Let the agent work on the files of the directory where you start it?")
        is_local = options.local = is_yes(_read_answer(f"\n{question} [y/N]"))
    settings.save_default_model(table, is_local)
    print(_("Saved in {path}.", path=settings.get_settings_path()))
    if models.read_variable("MAO_MODEL"):
        print(_("MAO_MODEL overrides it; unset that variable."))
    print()


def _choose_model() -> ModelSettings | None:
    """Return None for the demo. Raise `CliError` if the chosen source cannot be used."""
    sources = _list_environment_sources()
    labels = [_describe_source(source) for source in sources]
    labels += [_("A local server: Ollama, llama.cpp, LM Studio, vLLM"), _("The demo, with no key")]
    print()
    if not sources:
        print(_("For a hosted model, set ANTHROPIC_API_KEY or OPENAI_API_KEY and start again."))
    index = _choose_index(labels)
    if index == len(labels) - 1:
        return None
    source = sources[index] if index < len(sources) else _choose_local_server()
    try:
        model_ids = fetch_model_ids(models.resolve_model("", source), _LIST_TIMEOUT_SECONDS)
    except CliError as error:
        if error.is_fatal:
            raise
        print(error)
        model_ids = []
    return source._replace(model=_choose_model_id(model_ids))


def _list_environment_sources() -> list[ModelSettings]:
    """The URL is saved too, so that a later change of its variable cannot redirect the key."""
    sources = []
    names: list[providers.ProviderName] = ["anthropic", "openai"]
    for provider in filter(models.list_provider_variables, names):
        base_url, defaults = models.get_base_url(provider), providers.PROVIDER_DEFAULTS[provider]
        api_key = models.read_variable(defaults.api_key_variable)
        if not providers.is_valid_base_url(base_url):
            print(_("{name} is not a URL like https://HOST/v1.", name=defaults.base_url_variable))
        elif not (api_key.isascii() and api_key.isprintable()):
            print(_("{name} must be printable ASCII.", name=defaults.api_key_variable))
        else:
            provider = providers.infer_provider(base_url) if provider == "openai" else provider
            key_variable = defaults.api_key_variable if api_key else None
            sources.append(ModelSettings("", provider, base_url, key_variable))
    return sources


def _describe_source(source: ModelSettings) -> str:
    name = {"anthropic": "Anthropic", "openai": "OpenAI"}.get(source.provider or "")
    details = ", ".join(filter(None, (source.base_url, source.api_key_env)))
    return f"{name or _('OpenAI-compatible')} ({details})"


def _choose_local_server() -> ModelSettings:
    ports = ", ".join(map(str, LOCAL_PORTS))
    if answer := _read_answer(_("Its address or port (Enter tries {ports}):", ports=ports)):
        return ModelSettings("", "openai-compatible", _parse_address(answer))
    sources = [ModelSettings("", "openai-compatible", _parse_address(str(p))) for p in LOCAL_PORTS]
    with ThreadPoolExecutor() as executor:
        results = zip(sources, executor.map(_is_model_server, sources), strict=True)
        found = [source for source, is_found in results if is_found]
    if not found:
        raise CliError(_("No server answered. Start one, or give its address."))
    if len(found) == 1:
        print(_("Found {url}.", url=found[0].base_url))
        return found[0]
    return found[_choose_index([str(source.base_url) for source in found])]


def _is_model_server(source: ModelSettings) -> bool:
    with suppress(CliError):
        fetch_model_ids(models.resolve_model("", source), _PROBE_TIMEOUT_SECONDS)
        return True
    return False


def _parse_address(text: str) -> str:
    """Accept a port, HOST:PORT or a URL. The path defaults to /v1."""
    address = f"127.0.0.1:{text}" if text.isdecimal() else text
    url = providers.normalize_base_url(address if "://" in address else f"http://{address}")
    if not providers.is_valid_base_url(url):
        raise CliError(_("The address must look like 8080, HOST:PORT or http://HOST:PORT/v1."))
    return url if urlsplit(url).path else f"{url}/v1"


def _choose_model_id(model_ids: list[str]) -> str:
    """Accept a number or an id. Other text filters the list, or is the id if nothing matches."""
    matches = model_ids
    while True:
        print()
        _print_choices(listed := matches[:_MAX_LISTED_MODELS])
        if hidden_count := len(matches) - len(listed):
            print(_("{count} more; type a part of a name to search.", count=hidden_count))
        answer = _read_answer(_("Model [1]:") if listed else _("The model's id:"))
        if (index := _parse_choice(answer, len(listed))) is not None:
            return listed[index]
        if answer in model_ids:
            return answer
        if not providers.is_model_name(answer):
            if not (answer or listed):
                raise CliError(_("No model was chosen."))
        elif found := [name for name in model_ids if answer.casefold() in name.casefold()]:
            matches = found
        elif not listed or is_yes(_read_answer(_("It is not listed. Use it anyway?") + " [y/N]")):
            return answer


def _choose_index(labels: Sequence[str]) -> int:
    _print_choices(labels)
    while (index := _parse_choice(_read_answer(_("Number [1]:")), len(labels))) is None:
        print(_("Type a number from 1 to {count}.", count=len(labels)))
    return index


def _parse_choice(answer: str, count: int) -> int | None:
    numbers = [str(number) for number in range(1, count + 1)]
    return numbers.index(number) if (number := answer.rstrip(".") or "1") in numbers else None


def _print_choices(labels: Sequence[str]) -> None:
    for number, label in enumerate(labels, 1):
        print(f"{number:>3}. {sanitize_line(label)}")


def _read_answer(prompt: str) -> str:
    print(prompt, end=" ", flush=True)
    if not (line := sys.stdin.readline()):
        raise CliError("\n" + _("Nothing was saved."), exit_code=ExitCode.CANCELLED)
    return unicodedata.normalize("NFKC", sanitize_text(line)).strip()
