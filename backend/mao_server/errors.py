"""Errors shared by all server layers."""


class CommandError(Exception):
    """Aborts a `mao-server` command. The message states the cause and the remedy."""


class TurnError(Exception):
    """Fails the run. `message` is shown to the user; `reason` is the machine-readable cause."""

    def __init__(self, message: str, reason: str) -> None:
        super().__init__(message)
        self.reason = reason
