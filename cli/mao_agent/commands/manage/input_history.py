"""Finds the entries of the REPL's input history that belong to deleted sessions."""

from collections.abc import Callable

from mao_agent.client.rest import RestClient
from mao_agent.errors import CliError
from mao_agent.output.attachments import split_attachments
from mao_agent.repl.history import HistoryEntry, load_entries
from mao_protocol.errors import ErrorReason


def build_entry_filter(
    api: RestClient, session_ids: list[int], *, purge: bool
) -> Callable[[HistoryEntry], bool]:
    """Call before the deletion.

    A purge also compares texts: a promotion or an import gives messages a new session id.
    """
    sessions = {(api.server.identity, session_id) for session_id in session_ids}
    texts: set[str] = set()
    is_unreadable = False
    if purge and any(not entry.sessions & sessions for entry in load_entries()):
        try:
            for session_id in session_ids:
                messages = api.get_history(session_id, back_to_id=0, brief=True)
                texts |= {
                    split_attachments(m.content)[0].strip() for m in messages if m.role == "USER"
                }
        except CliError as error:
            if error.reason != ErrorReason.SESSION_NOT_FOUND:
                raise
            is_unreadable = True  # already deleted, so any entry without a session may be its own

    def is_match(entry: HistoryEntry) -> bool:
        text = entry.text.strip().removeprefix("/side").lstrip().removeprefix("--fresh").lstrip()
        is_linked = bool(entry.sessions & sessions) if entry.sessions else is_unreadable
        return is_linked or text in texts

    return is_match
