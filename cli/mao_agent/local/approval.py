"""Approval of a tool call by the policy, an earlier "always" decision, or a prompt."""

import asyncio
from collections import defaultdict
from collections.abc import Awaitable, Callable
from enum import Enum, auto
from pathlib import Path
from typing import NamedTuple

from mao_agent.config.worktrees import get_origin
from mao_agent.local import scope
from mao_agent.local.policy import Policy
from mao_agent.output.i18n import _
from mao_protocol.events import ToolExecute
from mao_protocol.permissions import (
    DENIED_PREFIX,
    INSTRUCTION_PREFIX,
    WRITE_TOOLS,
    is_approval_required,
)
lazy from mao_agent.local.grants import Grant, is_granted, save_grant

_DEFAULT_ADVICE = "Do not try it another way; ask, or go on without it."


class Decision(Enum):
    YES = auto()
    NO = auto()
    ALWAYS = auto()  # until this process exits
    WORKSPACE = auto()  # stored as a `Grant`


class Denial(NamedTuple):
    """`Decision.NO` with an instruction for the model."""

    instruction: str


type ApprovalAnswer = Decision | Denial


class CallDeniedError(Exception):
    """The message is written for the model."""


class Approval(NamedTuple):
    """An approval prompt. All of its text is untrusted."""

    session_id: int
    tool: str
    subject: str  # the whole command, or the path
    directory: str | None = None  # the working directory of a command
    diff: str | None = None
    reason: str | None = None
    is_repeatable: bool = True  # True if "always" is offered
    is_storable: bool = False  # True if `Decision.WORKSPACE` is offered


class ResolvedCall(NamedTuple):
    request: ToolExecute
    workspace: Path
    target: Path  # the file, the search root, or the working directory
    command: str | None = None
    is_git_write: bool = False
    is_home_write: bool = False  # of a configuration file in the home directory

    @property
    def is_protected(self) -> bool:
        """True if every such call asks, whatever the policy and earlier decisions."""
        return self.is_git_write or self.is_home_write

    @property
    def is_outside(self) -> bool:
        return scope.is_outside(self.target, self.workspace)

    @property
    def path(self) -> str:
        return str(self.target if self.is_outside else self.target.relative_to(self.workspace))

    @property
    def storable_grant(self) -> Grant | None:
        if self.command is None or self.is_outside:
            return None
        return Grant(str(self.workspace), str(self.target), self.command.strip(" \n"))


type ApprovalCallback = Callable[[Approval], Awaitable[ApprovalAnswer]]


class ApprovalChecker:
    def __init__(self, root: Path, policy: Policy, request_approval: ApprovalCallback) -> None:
        self.has_denied_call = False
        self._root = root
        self._policy = policy
        self._request_approval = request_approval
        self._grants: set[tuple[bool, Path, str | None]] = set()
        self._prompt_locks: defaultdict[int, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def check_approval(
        self, session_id: int, call: ResolvedCall, diff: str | None, on_prompt: Callable[[], None]
    ) -> CallDeniedError | None:
        """Return None if `call` is approved. `on_prompt` is called before waiting for the user."""
        # Reading and writing a file are separate grants.
        grant = (call.request.tool_name in WRITE_TOOLS, call.target, call.command)
        if grant in self._grants or self._is_allowed(call):
            return None
        on_prompt()
        async with self._prompt_locks[session_id]:
            # The grant may have been given while this call waited for the lock.
            if grant in self._grants or self._is_allowed(call):
                return None
            answer = await self._request_approval(_build_approval(session_id, call, diff))
        if answer is Decision.NO or isinstance(answer, Denial):
            self.has_denied_call = True
            instruction = answer.instruction.strip() if isinstance(answer, Denial) else ""
            advice = f"{INSTRUCTION_PREFIX}{instruction}" if instruction else _DEFAULT_ADVICE
            return CallDeniedError(f"{DENIED_PREFIX} {advice}")
        if answer is Decision.ALWAYS and not call.is_protected:
            self._grants.add(grant)
        elif answer is Decision.WORKSPACE and call.storable_grant:
            save_grant(call.storable_grant)
        return None

    def _is_allowed(self, call: ResolvedCall) -> bool:
        if call.is_protected:
            return False
        tool = call.request.tool_name
        is_required = call.request.need_approval or is_approval_required(self._policy.level, tool)
        if not call.is_outside and (self._policy.yolo or not is_required):
            return True
        if call.storable_grant and is_granted(call.storable_grant):
            return True
        rules = [rule for rule in self._policy.rules if rule.tool == tool]
        if call.command is not None:
            arguments = call.command, call.target, call.workspace
            return not call.is_outside and any(
                rule.is_command_allowed(*arguments) for rule in rules
            )
        target = (
            get_origin(call.workspace) / call.path
        )  # rules apply to a worktree as to its origin
        relative_path = None if call.is_outside else str(target.relative_to(self._root))
        return any(rule.is_path_allowed(str(target), relative_path) for rule in rules)


def _build_approval(session_id: int, call: ResolvedCall, diff: str | None) -> Approval:
    reason = call.request.danger_reason
    if scope.is_client_data(call.target, call.workspace):
        reason = _("This is where mao-agent keeps its logins and data.")
    elif call.is_outside:
        reason = _("This is outside the workspace.")
    elif call.is_git_write:
        reason = _("Files under .git can make git run commands.")
    elif call.is_home_write:
        reason = _("Configuration files in your home directory can run commands or grant access.")
    subject, directory = call.path, None
    if call.command is not None:
        subject, directory = call.command, str(call.target)
    tool, is_repeatable = call.request.tool_name, not call.is_protected
    is_storable = call.storable_grant is not None
    return Approval(session_id, tool, subject, directory, diff, reason, is_repeatable, is_storable)
