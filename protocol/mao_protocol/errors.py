"""API errors: each stable `reason` has Mao's error code and an HTTP status."""

from enum import StrEnum, auto


class ErrorReason(StrEnum):
    UNAUTHENTICATED = auto()
    FORBIDDEN_ORIGIN = auto()
    REFRESH_EXPIRED = auto()
    WRONG_PASSWORD = auto()
    ACCOUNT_DISABLED = auto()
    RATE_LIMITED = auto()
    SERVER_BUSY = auto()
    INVALID_PARAMETER = auto()
    MISSING_PARAMETER = auto()
    MALFORMED_REQUEST = auto()
    NO_SUCH_ROUTE = auto()
    TOO_LARGE = auto()
    IDEMPOTENCY_KEY_REUSED = auto()
    AGENT_NOT_FOUND = auto()
    SESSION_NOT_FOUND = auto()
    MODEL_NOT_FOUND = auto()
    TODO_NOT_FOUND = auto()
    NO_MODEL = auto()
    NO_MODEL_KEY = auto()
    NOT_SIDE_TASK = auto()
    SESSION_RUNNING = auto()
    SESSION_RESUMING = auto()
    SESSION_WAITING_APPROVAL = auto()
    SESSION_CANCELLING = auto()
    DESCENDANT_BUSY = auto()
    HAS_CHILDREN = auto()
    NESTED_TOO_DEEP = auto()
    SUBAGENT_SESSION = auto()
    NOTHING_TO_RETRY = auto()
    NOTHING_TO_REDO = auto()
    NOTHING_TO_MERGE = auto()
    REWIND_NOT_FOUND = auto()
    HISTORY_CHANGED = auto()
    TOO_MANY_RUNS = auto()
    NO_EXECUTOR = auto()
    OTHER_DEVICE = auto()
    NO_VISION = auto()
    INTERNAL = auto()
    DATABASE_UNAVAILABLE = auto()
    SHUTTING_DOWN = auto()

    @property
    def code(self) -> int:
        return _CODE_AND_STATUS.get(self, _DEFAULT_CODE_AND_STATUS)[0]

    @property
    def http_status(self) -> int:
        return _CODE_AND_STATUS.get(self, _DEFAULT_CODE_AND_STATUS)[1]


_DEFAULT_CODE_AND_STATUS = 2001, 200  # invalid parameter or state
_CODE_AND_STATUS = {
    ErrorReason.UNAUTHENTICATED: (1001, 401),
    ErrorReason.FORBIDDEN_ORIGIN: (1002, 403),
    ErrorReason.REFRESH_EXPIRED: (1003, 200),
    ErrorReason.WRONG_PASSWORD: (1005, 200),
    ErrorReason.ACCOUNT_DISABLED: (1006, 200),
    ErrorReason.RATE_LIMITED: (1007, 429),
    ErrorReason.SERVER_BUSY: (1007, 429),
    ErrorReason.MALFORMED_REQUEST: (2001, 400),
    ErrorReason.NO_SUCH_ROUTE: (2001, 404),
    ErrorReason.TOO_LARGE: (2001, 413),
    ErrorReason.MISSING_PARAMETER: (2002, 200),
    ErrorReason.AGENT_NOT_FOUND: (3001, 200),
    ErrorReason.SESSION_NOT_FOUND: (3002, 200),
    ErrorReason.MODEL_NOT_FOUND: (3003, 200),
    ErrorReason.NO_MODEL: (3003, 200),
    ErrorReason.INTERNAL: (5001, 500),
    ErrorReason.DATABASE_UNAVAILABLE: (5001, 503),
    ErrorReason.SHUTTING_DOWN: (5001, 503),
}


class ApiError(Exception):
    """A rejected request. `message` states the cause and the remedy, if there is one."""

    def __init__(self, reason: ErrorReason, message: str) -> None:
        super().__init__(message)
        self.reason = reason
        self.message = message


def build_internal_error() -> ApiError:
    return ApiError(ErrorReason.INTERNAL, "The server failed. Its log has the details.")
