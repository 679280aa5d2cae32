"""User-facing errors and exit codes."""

from enum import IntEnum

from mao_agent.output.i18n import N_, _
from mao_agent.output.sanitize import strip_controls
from mao_protocol.limits import MIB


class ExitCode(IntEnum):
    OK = 0
    ERROR = 1
    FAILED = 2
    CANCELLED = 3
    REFUSED = 4
    QUESTION = 5
    TIMEOUT = 124


UNREACHABLE = "unreachable"
TRANSIENT_REASONS = (UNREACHABLE, "shutting_down", "database_unavailable")
INVALID_INPUT_REASONS = "invalid_parameter", "missing_parameter", "malformed_request", "too_large"

# Other reasons use the server's message, which names the field, the limit or the children.
_MESSAGES_BY_REASON = {
    "unauthenticated": N_("You are not logged in, or the login has expired. Run mao-agent login."),
    "wrong_password": N_("Wrong user name or password."),
    "account_disabled": N_("This account is disabled."),
    "session_not_found": N_("Session not found."),
    "no_model": N_(
        "No model is connected. Set OPENAI_BASE_URL, OPENAI_API_KEY and MAO_MODEL for any "
        "OpenAI-compatible endpoint (on a shared server: mao-server model add), "
        "or take the tour with mao-agent --demo."
    ),
    "not_side_task": N_("Only a side task can be promoted."),
    "session_running": N_("It is still running: wait for it to end, or cancel it."),
    "session_resuming": N_("It is resuming: wait for it to end, or cancel it."),
    "session_waiting_approval": N_("It is waiting for an approval: answer that, or cancel it."),
    "session_cancelling": N_("It is being cancelled: wait a moment."),
    "nothing_to_retry": N_("There is nothing to retry."),
    "nothing_to_redo": N_("There is nothing to redo."),
    "nothing_to_merge": N_("That side task has no finished answer to merge."),
    "history_changed": N_("The conversation has changed since the preview. Nothing was done."),
    "no_such_route": N_("The server lacks this feature: it is Mao, or an older mao-server."),
    "server_busy": N_("The server is busy with other requests. Try again in a moment."),
    "shutting_down": N_("The server is shutting down. Try again in a moment."),
    "database_unavailable": N_("The server cannot reach its database. Try again in a moment."),
}


class CliError(Exception):
    """`message` is translated and names the cause and the remedy. Control codes are removed."""

    def __init__(
        self,
        message: str,
        reason: str | None = None,
        exit_code: ExitCode = ExitCode.ERROR,
        is_fatal: bool = False,
    ) -> None:
        super().__init__(strip_controls(message))
        self.reason = reason
        self.exit_code = exit_code
        self.is_fatal = is_fatal  # True if a retry cannot succeed


def create_server_error(reason: str | None, message: str = "") -> CliError:
    """Use the translated message for `reason` if there is one, otherwise `message`."""
    template = _MESSAGES_BY_REASON.get(reason or "")
    return CliError(_(template) if template else message, reason)


def create_size_error(limit: int) -> CliError:
    return CliError(_("The message is over the limit of {size} MiB.", size=limit // MIB))


def create_timeout_error() -> CliError:
    return CliError(_("The server did not answer in time."))
