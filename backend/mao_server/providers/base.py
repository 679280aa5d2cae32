"""Provider-neutral request and response types, and the interface of an adapter."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from msgspec import Raw, Struct
from msgspec import field as struct_field

from mao_protocol.events import Event
from mao_protocol.providers import ProviderName, infer_provider

BYTES_PER_TOKEN = 4
IMAGE_PLACEHOLDER = "[An image is left out: this model does not take images.]"

type EventSink = Callable[[Event], None]
type UsageSink = Callable[[ModelUsage], None]
type StopReason = Literal["complete", "output_limit", "content_filter", "refusal"]


@dataclass(frozen=True)
class ModelEndpoint:
    base_url: str
    model: str
    context_window: int | None  # None if not configured
    supports_vision: bool
    api_key: str | None = field(repr=False)
    provider: ProviderName | None = None  # None selects `infer_provider(base_url)`
    reasoning_effort: str | None = None  # None leaves it to the provider
    key_hint: str | None = None  # tells the user what to do if the key is refused

    @property
    def provider_name(self) -> ProviderName:
        return self.provider or infer_provider(self.base_url)


class ModelUsage(Struct, gc=False):
    """The token counts of one HTTP request to a model."""

    input_tokens: int = 0  # includes `cached_tokens` and `cache_write_tokens`
    output_tokens: int = 0  # includes `reasoning_tokens`
    cached_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    is_estimated: bool = False  # the provider did not report every count, as after a cancel


class ToolDefinition(Struct):
    name: str
    description: str
    parameters: Raw  # JSON Schema


class ModelToolCall(Struct):
    id: str
    name: str
    arguments: str  # JSON text
    provider_data: dict[str, Any] | None = None  # opaque; stored and sent back unchanged


class ResponsePart(Struct, omit_defaults=True):
    """One block of a response. The message itself holds the text and the tool calls."""

    type: Literal["reasoning", "text", "tool_call"]
    fields: dict[str, Any] = {}  # in the provider's format; for reasoning, the whole block
    length: int = 0  # characters of the message's text, if `type` is "text"


class ProviderState(Struct):
    """What only the model at `origin` may receive, such as signed or encrypted reasoning."""

    origin: str
    parts: list[ResponsePart] = []  # in response order


class ModelMessage(Struct, gc=False):
    role: Literal["user", "assistant", "tool"]
    text: str
    image_urls: Sequence[str] = ()
    reasoning: str | None = None
    tool_calls: Sequence[ModelToolCall] = ()
    tool_call_id: str | None = None  # set if `role` is "tool"
    state: ProviderState | None = None


class ModelRequest(Struct):
    system_prompt: str
    messages: list[ModelMessage]
    tools: Sequence[ToolDefinition] = ()


class ModelResponse(Struct):
    """The part of a response that is not streamed."""

    tool_calls: list[ModelToolCall] = []
    stop_reason: StopReason | None = None
    usage: ModelUsage = struct_field(default_factory=ModelUsage)
    char_count: int = 0
    has_text: bool = False  # other than whitespace
    has_reasoning: bool = False
    refusal: str = ""  # the explanation, if `stop_reason` is "refusal"
    state: ProviderState | None = None


class Provider(Protocol):
    endpoint: ModelEndpoint

    async def fetch_context_window(self) -> int | None:
        """Return the window that a local model server reports, or None."""

    async def stream_response(
        self, request: ModelRequest, emit_event: EventSink, record_usage: UsageSink
    ) -> ModelResponse:
        """Emit text and reasoning deltas. Raise `ContextOverflowError` or another `TurnError`.

        Call `record_usage` for each attempt that the model began to answer, however it ends.
        """
