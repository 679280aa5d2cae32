"""One turn: call the model and run its tool calls until a response has none."""

import msgspec

from mao_protocol import events
from mao_protocol.permissions import READ_TOOLS
from mao_server.agent import prompt
from mao_server.agent.context import COMPACTION_THRESHOLD, ModelContext
from mao_server.agent.runtime import AgentRuntime, TurnInput
from mao_server.agent.tool_schemas import ToolTypes, get_tool_types
from mao_server.agent.tools import run_tool_calls
from mao_server.errors import TurnError
from mao_server.providers.base import ModelRequest, ModelResponse, Provider
from mao_server.providers.errors import ContextOverflowError

STEP_LIMIT = 200

_TRUNCATION_MESSAGES = {
    "output_limit": "The answer reached the model's output limit. Ask it to continue.",
    "content_filter": "The provider's content filter stopped the answer.",
}
_MAX_REFUSAL_TOKENS = 200


async def run_turn(provider: Provider, turn: TurnInput, runtime: AgentRuntime) -> None:
    tool_types = get_tool_types(turn.session.execution_mode, turn.session.session_type)
    if turn.is_read_only:
        tool_types = frozendict(item for item in tool_types.items() if item[0] in READ_TOOLS)
    context = ModelContext(provider, turn, runtime, tool_types)
    await context.discover_window()
    try:
        await _run_steps(context, tool_types)
    except BaseException:
        if any(not usage.is_estimated for usage in context.usages):
            _emit_usage(context)
        raise
    _emit_usage(context)


async def _run_steps(context: ModelContext, tool_types: ToolTypes) -> None:
    runtime = context.runtime
    used_ids: set[str] = set()
    for _ in range(STEP_LIMIT):
        response, request_tokens = await _call_model(context)
        await context.save_deferred_summary()
        usage = response.usage
        answer_tokens = max(0, usage.output_tokens - usage.reasoning_tokens)
        reported_tokens = 0 if usage.is_estimated else usage.input_tokens + answer_tokens
        context.reported_tokens, estimated_tokens = reported_tokens, request_tokens + answer_tokens
        runtime.emit_event(
            events.ContextWindow(estimated_tokens, reported_tokens, context.server_window)
        )
        if response.state:
            runtime.emit_event(events.ProviderState(msgspec.to_builtins(response.state)))
        _check_response(response)
        for call in response.tool_calls:
            call.id = prompt.allocate_call_id(call.id, used_ids)
        if response.tool_calls:
            await run_tool_calls(response.tool_calls, tool_types, runtime)
        context_tokens = reported_tokens or estimated_tokens
        context.history += await runtime.store_step(usage.output_tokens, context_tokens)
        if not response.tool_calls:
            return
    message = f"The turn stopped after {STEP_LIMIT} model calls. Send a message to continue."
    raise TurnError(message, "step_limit")


def _check_response(response: ModelResponse) -> None:
    if response.stop_reason == "refusal":
        explanation = prompt.truncate_text(response.refusal, _MAX_REFUSAL_TOKENS)
        message = f"The model refused: {explanation or 'it gave no reason.'}"
        raise TurnError(f"{message} Rephrase the message, or change the model.", "model_refused")
    if response.tool_calls:
        return
    if response.stop_reason in _TRUNCATION_MESSAGES:
        raise TurnError(_TRUNCATION_MESSAGES[response.stop_reason], "answer_cut_off")
    if not response.has_text:
        has_reasoning = response.has_reasoning or response.usage.reasoning_tokens
        content = "reasoning but no answer" if has_reasoning else "an empty answer"
        raise TurnError(f"The model returned {content}. Try again.", "empty_answer")


def _emit_usage(context: ModelContext) -> None:
    reported_usages = [usage for usage in context.usages if not usage.is_estimated]
    input_tokens = sum(usage.input_tokens for usage in reported_usages)
    output_tokens = sum(usage.output_tokens for usage in reported_usages)
    end_event = events.MessageEnd(input_tokens, output_tokens, input_tokens + output_tokens)
    context.runtime.emit_event(end_event)


async def _call_model(context: ModelContext) -> tuple[ModelResponse, int]:
    """Compact if required, then return one response and the request's estimated token count."""
    rejected_request = None
    while True:
        request, token_count = await context.build_request()
        if rejected_request or token_count > context.window_tokens * COMPACTION_THRESHOLD:
            if context.shorten_rejected_messages():
                continue
            if context.estimate_new_message() <= context.window_tokens:
                await context.compact_history(token_count)
                request, token_count = await context.build_request()
            elif rejected_request:
                raise ContextOverflowError
        if request != rejected_request:
            context.runtime.emit_event(events.ContextWindow(token_count, 0, context.server_window))
            try:
                return await _stream_response(context, request, token_count), token_count
            except ContextOverflowError:
                context.runtime.emit_event(events.LlmStreamReset())
                if context.shorten_rejected_messages():
                    continue
                rejected_request = request
        context.shrink_window(token_count)


async def _stream_response(
    context: ModelContext, request: ModelRequest, token_count: int
) -> ModelResponse:
    """Emit `ThinkingStart`, then `ThinkingEnd` before the first text or when the call ends."""
    emit_event, is_thinking = context.runtime.emit_event, True

    def forward_event(event: events.Event) -> None:
        nonlocal is_thinking
        if is_thinking and isinstance(event, events.ContentDelta):
            is_thinking = False
            emit_event(events.ThinkingEnd())
        emit_event(event)

    emit_event(events.ThinkingStart())
    try:
        return await context.stream_response(request, token_count, forward_event)
    finally:
        if is_thinking:
            emit_event(events.ThinkingEnd())
