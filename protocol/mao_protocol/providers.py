"""The model APIs that a server can call, and their conventional settings."""

import re
from typing import Literal, NamedTuple
lazy from urllib.parse import urlsplit

from mao_protocol.limits import NAME_CHARS

ProviderName = Literal["openai-compatible", "openai", "anthropic"]
REASONING_EFFORTS = "none", "minimal", "low", "medium", "high", "xhigh", "max"


class ProviderDefaults(NamedTuple):
    base_url: str
    base_url_variable: str
    api_key_variable: str


_OPENAI = ProviderDefaults("https://api.openai.com/v1", "OPENAI_BASE_URL", "OPENAI_API_KEY")
PROVIDER_DEFAULTS: dict[ProviderName, ProviderDefaults] = {
    "openai-compatible": _OPENAI,
    "openai": _OPENAI,
    "anthropic": ProviderDefaults(
        "https://api.anthropic.com", "ANTHROPIC_BASE_URL", "ANTHROPIC_API_KEY"
    ),
}


def infer_provider(base_url: str) -> ProviderName:
    """Return the provider for a model that names none: the native API at its vendor's host."""
    try:
        host = urlsplit(base_url.strip()).hostname
    except ValueError:
        return "openai-compatible"
    if host == "api.anthropic.com":
        return "anthropic"
    return "openai" if host == "api.openai.com" else "openai-compatible"


def is_valid_base_url(url: str) -> bool:
    """Reject a password, and any query but Azure's `api-version`, since URLs are stored."""
    try:
        parts = urlsplit(url)
        has_address = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    address = re.sub(r"\?api-version=[\w.-]+$", "", url)
    has_valid_characters = url.isprintable() and not re.search("[ @?#]", address)
    return parts.scheme in ("http", "https") and has_address and has_valid_characters


def normalize_base_url(url: str) -> str:
    """Lowercase the scheme and the host, and remove trailing slashes."""
    return re.sub("^[^/]*//[^/?]*", lambda match: match[0].lower(), url).rstrip("/")


def is_model_name(text: str) -> bool:
    return bool(text.strip()) and len(text) <= NAME_CHARS and text.isprintable()


def is_variable_name(text: str) -> bool:
    return re.fullmatch("[A-Z_][A-Z0-9_]*", text) is not None
