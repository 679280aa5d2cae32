"""Blocking calls outside the event loop."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


def run_in_thread[**P, T](
    function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
) -> asyncio.Future[T]:
    """Like `asyncio.to_thread`, but in a daemon thread, so a blocked call does not delay exit."""
    future: Future[T] = Future()

    def resolve_future() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(function(*args, **kwargs))
            except BaseException as error:
                future.set_exception(error)

    threading.Thread(target=resolve_future, daemon=True).start()
    return asyncio.wrap_future(future)
