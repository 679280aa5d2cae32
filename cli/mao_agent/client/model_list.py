"""Lists the models of a provider or of a local server, for the first run."""

from contextlib import closing
from http.client import HTTPException
from urllib.parse import quote, urlsplit

import msgspec

from mao_agent.client.proxy import create_http_connection
from mao_agent.errors import CliError
from mao_agent.output.i18n import _
from mao_protocol.discovery import PersonalModelConfig
from mao_protocol.limits import MIB
from mao_protocol.providers import is_model_name
from mao_protocol.wire import decode_json

_MAX_RESPONSE_BYTES = 16 * MIB


class _ListedModel(msgspec.Struct):
    id: str
    created: float | None = None  # Anthropic has none, and lists the newest first


class _ModelList(msgspec.Struct):
    data: list[_ListedModel] | None  # Ollama sends null if no model is installed


def fetch_model_ids(config: PersonalModelConfig, timeout: float) -> list[str]:
    """Return the ids of the models at `config.base_url`, the newest first.

    No redirect is followed and no error body is shown, because either could expose the key.
    """
    url, query = config.base_url.partition("?")[::2]
    headers = {"User-Agent": "mao-agent"}
    if config.provider == "anthropic":
        url, query = f"{url.removesuffix('/v1')}/v1", "limit=1000"
        headers |= {"anthropic-version": "2023-06-01", "x-api-key": config.api_key or ""}
    elif config.api_key:
        headers["Authorization"] = f"Bearer {config.api_key}"
    url += "/models"
    try:
        with closing(create_http_connection(url, timeout)) as connection:
            path = quote(urlsplit(url).path, safe="/%") + (query and f"?{query}")
            connection.request("GET", path, headers=headers)
            with connection.getresponse() as response:
                status, body = response.status, response.read(_MAX_RESPONSE_BYTES)
        if status in (401, 403) and config.api_key:
            message = _("{url} refused the key in {name}.", url=url, name=config.api_key_env)
            raise CliError(message, is_fatal=True)
        if status == 200:
            models = decode_json(body, _ModelList).data or []
            models.sort(key=lambda model: model.created or 0, reverse=True)
            return [model.id for model in models if is_model_name(model.id)]
        cause = f"HTTP {status}"
    except msgspec.DecodeError:
        cause = _("the response is not a list of models")
    except (OSError, HTTPException, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or str(error)
    raise CliError(_("Cannot list the models at {url}: {cause}.", url=url, cause=cause))
