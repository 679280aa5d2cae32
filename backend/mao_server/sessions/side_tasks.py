"""Creating a side task with the context that it inherits from its parent."""

from typing import Any

from mao_protocol.commands import SidePrompt
from mao_protocol.errors import ApiError, ErrorReason
from mao_protocol.export import validate_workspace
from mao_server.db.engine import Row
from mao_server.db.statement import Statement
from mao_server.sessions import history
from mao_server.sessions.creation import derive_title, insert_child
from mao_server.sessions.fork import fork_session

_NEXT_STEP_POSITION = Statement("""
    SELECT position FROM message WHERE session = $session AND position > $after AND role <> 'TOOL'
    ORDER BY position LIMIT 1
""")
_SELECT_RECENT_CONTENT = Statement("""
    SELECT role, left(content, 300) FROM message JOIN body ON body.id = message.body
    WHERE session = $session AND role <> 'TOOL' AND content <> ''
    ORDER BY position DESC LIMIT 10
""")


async def insert_side_task(parent: Row, prompt: SidePrompt) -> Row:
    """Insert a side task under the locked `parent`."""
    if parent["kind"] == "SUBAGENT":
        raise ApiError(ErrorReason.SUBAGENT_SESSION, "A subagent's session cannot have side tasks.")
    columns: dict[str, Any] = {
        "title": derive_title(prompt.content),
        "permission_level": prompt.permission_level or parent["permission_level"],
    }
    if prompt.workspace is not None:
        if parent["execution_mode"] != "LOCAL" or not prompt.workspace.startswith("/"):
            message = "workspace: must be an absolute path, and the parent must be LOCAL"
            raise ApiError(ErrorReason.INVALID_PARAMETER, message)
        validate_workspace(prompt.workspace, "workspace")
        columns["workspace"] = prompt.workspace
    mode = prompt.context_mode or ("summary" if prompt.inherit_context else None)
    if mode == "fork":
        last_position = await _find_fork_position(parent, prompt.fork_from_message_id)
        return await fork_session(parent, last_position, is_side_task=True, **columns)
    if mode == "summary":
        rows = await _SELECT_RECENT_CONTENT.fetch_rows(session=parent["id"])
        lines = [f"{role.title()}: {text}" for role, text in reversed(rows)]
        columns["inherited_summary"] = "\n".join(lines) or None
    return await insert_child(parent, "SIDE_TASK", **columns)


async def _find_fork_position(parent: Row, message_id: int | None) -> int:
    if message_id:
        # Extend the fork so that a tool call is never separated from its results.
        position = await history.get_message_position(parent["id"], message_id, "forkFromMessageId")
        next_position = await _NEXT_STEP_POSITION.fetch_value(session=parent["id"], after=position)
        return int(next_position - 1 if next_position else parent["message_count"])
    return int(parent["message_count"])  # a running turn stores only finished steps
