from argparse import Namespace

import msgspec

from mao_protocol.objects import Usage
from mao_protocol.wire import encode_json
from mao_server.commands.database import use_database
from mao_server.commands.table import print_table
from mao_server.sessions.usage import fetch_usage_report


@use_database
async def print_usage(options: Namespace) -> None:
    rows = await fetch_usage_report(options.since, options.until)
    if options.json:
        records = [
            {"user": username, "model": model, **msgspec.to_builtins(usage)}
            for username, model, usage in rows
        ]
        print(encode_json(records).decode())
    elif not rows:
        print("There are no model calls in this period.")
    else:
        total = sum((row.usage for row in rows[1:]), rows[0].usage)
        lines = [(name or "(removed)", model, *_format_usage(usage)) for name, model, usage in rows]
        header = "USER", "MODEL", "CALLS", "INPUT", "CACHED", "OUTPUT", "REASONING", "COST"
        print_table(header, [*lines, ("Total", "-", *_format_usage(total))])
        if count := total.estimated_call_count:
            print(f"\nCalls whose tokens are estimated, as the provider reported none: {count:,}")


def _format_usage(usage: Usage) -> list[str]:
    counts = (
        *(usage.call_count, usage.input_tokens, usage.cached_tokens),
        *(usage.output_tokens, usage.reasoning_tokens),
    )
    return [*(f"{count:,}" for count in counts), usage.format_cost("unknown")]
