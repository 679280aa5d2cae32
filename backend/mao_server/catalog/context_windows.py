"""The context window of a model that was configured without one."""

from mao_protocol.objects import DEFAULT_CONTEXT_WINDOW
from mao_server.db.statement import Statement
from mao_server.providers.prices import PRICES

_UPDATE_WINDOW = Statement("""
    UPDATE model SET context_window = $window
    WHERE is_window_default AND base_url = $url AND vendor_id = $model AND context_window <> $window
""")


async def refresh_context_window(base_url: str, model: str) -> None:
    """Store the window from the price data, so that no run has to wait for that data."""
    window = (await PRICES.fetch_quote(base_url, model)).context_window or DEFAULT_CONTEXT_WINDOW
    await _UPDATE_WINDOW.fetch_rows(url=base_url, model=model, window=window)
