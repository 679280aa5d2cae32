"""Token counts and cost as text."""

from mao_agent.output.i18n import _
from mao_protocol.objects import Usage


def format_tokens(usage: Usage) -> str:
    return _(
        "{input:,} in ({cached:,} cached), {output:,} out",
        input=usage.input_tokens,
        cached=usage.cached_tokens,
        output=usage.output_tokens,
    )


def format_cost(usage: Usage) -> str:
    return usage.format_cost(_("unknown"))
