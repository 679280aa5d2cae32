import aiohttp

from mao_protocol.providers import ProviderName
from mao_server.providers.adapter import Adapter
from mao_server.providers.anthropic_messages import AnthropicAdapter
from mao_server.providers.base import ModelEndpoint
from mao_server.providers.openai_chat import ChatAdapter
from mao_server.providers.openai_responses import ResponsesAdapter

_ADAPTER_TYPES: dict[ProviderName, type[Adapter]] = {
    "openai-compatible": ChatAdapter,
    "openai": ResponsesAdapter,
    "anthropic": AnthropicAdapter,
}


def create_provider(http: aiohttp.ClientSession, endpoint: ModelEndpoint) -> Adapter:
    return _ADAPTER_TYPES[endpoint.provider_name](http, endpoint)
