"""The input of a turn, and the interface through which the loop has side effects."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from typing import Protocol

from mao_protocol.commands import Answer
from mao_protocol.events import Event, Question
from mao_protocol.objects import Message, Session, Todo
from mao_server.providers.base import ModelUsage


@dataclass(frozen=True)
class TurnInput:
    session: Session
    system_prompt: str
    agents_md: str | None
    summary: str | None  # replaces the compacted messages that precede `history`
    history: list[Message]
    user_date: date | None = None
    is_read_only: bool = False  # only tools that cannot write are offered


class AgentRuntime(Protocol):
    def emit_event(self, event: Event) -> None:
        """Stream `event`. A step is stored from its events, even if it is interrupted."""

    def record_usage(self, usage: ModelUsage) -> None:
        """Account for one model request, including a failed, cancelled or summary request."""

    async def store_step(self, token_count: int, context_tokens: int) -> list[Message]:
        """Store and return the messages streamed since the previous step."""

    async def save_summary(self, summary: str, last_message_id: int) -> None:
        """Replace the history through `last_message_id` with `summary` in later turns."""

    async def update_todos(self, transform: Callable[[list[Todo]], list[Todo]]) -> list[Todo]:
        """Store and publish `transform(todos)`. A todo whose `id` is 0 is assigned a new id."""

    async def ask_questions(self, questions: list[Question]) -> list[Answer] | None:
        """Return the user's answers, or None on timeout."""

    async def run_local_tool(self, tool_name: str, arguments: str, tool_call_id: str) -> str:
        """Run a tool on the user's machine, after approval if required. Return its JSON result."""

    async def run_subagent(self, agent_type: str, task: str, tool_call_id: str) -> str:
        """Run a SUBAGENT child to completion. Return JSON with its `result` or an `error`."""
