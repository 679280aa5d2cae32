"""Answers price queries from the data bundled with `genai-prices`, one JSON line each.

It is a script for a subprocess, because that import takes 0.15 s and 25 MB.
"""

import gc
import json
import sys
from typing import Any

lazy from genai_prices import Usage, calc_price
lazy from genai_prices.data_snapshot import get_snapshot

from mao_protocol.imports import enable_lazy_imports


def calculate_quote(url: str, model: str, is_proprietary: bool, usage: dict[str, int]) -> Any:
    """Return the cost in USD and the context window. Each is None if unknown."""
    try:
        provider_id = get_snapshot().find_provider(None, None, url).id
    except LookupError:
        if not is_proprietary:
            return None, None
        provider_id, model = None, model.rpartition("/")[2]  # a gateway: the vendor's list price
    try:
        result = calc_price(Usage(**usage), model, provider_id=provider_id)
    except LookupError, ValueError:  # ValueError: more cached tokens than input tokens
        return None, None
    # The data has no prices for some models, which then cost 0.
    is_known = result.total_price > 0 or model.endswith(":free") or not any(usage.values())
    return float(result.total_price) if is_known else None, result.model.context_window


if __name__ == "__main__":
    gc.disable()  # loading the data creates no garbage
    enable_lazy_imports()
    get_snapshot()
    gc.freeze()
    gc.enable()
    for line in sys.stdin:
        print(json.dumps(calculate_quote(*json.loads(line))), flush=True)
