"""A timeout for synchronous code, including regular expressions. Main thread only."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class DeadlineExceededError(Exception):
    """Not a `TimeoutError`, because searches ignore every `OSError`."""


def _raise_timeout() -> None:
    raise DeadlineExceededError


@contextmanager
def enforce_timeout(
    timeout: float, on_timeout: Callable[[], object] = _raise_timeout
) -> Iterator[None]:
    previous_handler = signal.signal(signal.SIGALRM, lambda _signal_number, _frame: on_timeout())
    signal.setitimer(signal.ITIMER_REAL, timeout)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous_handler)
