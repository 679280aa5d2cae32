"""Turns SIGINT, SIGTERM and SIGHUP into one KeyboardInterrupt, so that cleanup always completes."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def install_interrupt_handler() -> None:
    """Raise KeyboardInterrupt on the first signal and ignore later ones. `nohup` is respected."""
    has_raised = False

    def raise_once(*_: object) -> None:
        nonlocal has_raised
        if not has_raised:
            has_raised = True
            raise KeyboardInterrupt

    for number in _SIGNALS:
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, raise_once)


@contextmanager
def defer_interrupts() -> Iterator[None]:
    """Deliver the signals that arrive during the block after it."""
    received: list[int] = []
    handlers = {n: signal.signal(n, lambda number, _: received.append(number)) for n in _SIGNALS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received_number in received:
            signal.raise_signal(received_number)
