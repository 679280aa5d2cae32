"""The phases of a session."""

from enum import StrEnum


class Phase(StrEnum):
    IDLE = "IDLE"
    RUNNING = "RUNNING"
    RESUMING = "RESUMING"
    WAITING_APPROVAL = "WAITING_APPROVAL"
    CANCELLING = "CANCELLING"
    COMPLETED = "COMPLETED"
    FAILED = "FAILED"
    CANCELLED = "CANCELLED"


BUSY_PHASES = frozenset({Phase.RUNNING, Phase.RESUMING, Phase.WAITING_APPROVAL, Phase.CANCELLING})
TERMINAL_PHASES = frozenset({Phase.COMPLETED, Phase.FAILED, Phase.CANCELLED})
