"""The state that the server reported to clients, which the database must match."""

from collections import Counter
from dataclasses import dataclass, field


@dataclass
class ExpectedState:
    acknowledged_messages: dict[str, int] = field(default_factory=dict)  # text -> session id
    rejected_messages: list[str] = field(default_factory=list)
    completed_answers: list[tuple[int, str]] = field(default_factory=list)  # (session id, text)
    promoted_ids: dict[int, int] = field(default_factory=dict)
    created_ids: set[int] = field(default_factory=set)
    # tool arguments -> (request id, process id)
    tool_requests: dict[str, tuple[str, str]] = field(default_factory=dict)
    outcome_counts: Counter[str] = field(default_factory=Counter)
    errors: list[str] = field(default_factory=list)  # detected by the clients

    def resolve_session_id(self, session_id):
        return self.promoted_ids.get(session_id, session_id)
