"""The answers to an approval as the user types them, in the REPL and in print mode."""

import re

from mao_agent.local.approval import Approval, Decision

_DENIAL = re.compile(r"[nｎ][oｏ]?[\s,.:;，。：；]+(.*)", re.IGNORECASE | re.DOTALL)


def list_decisions(approval: Approval) -> dict[str, Decision]:
    """Return the decisions that `approval` offers, by their letter."""
    decisions = {"y": Decision.YES, "n": Decision.NO}
    if approval.is_repeatable:
        decisions["a"] = Decision.ALWAYS
    if approval.is_storable:
        decisions["w"] = Decision.WORKSPACE
    return decisions


def parse_instruction(reply: str) -> str | None:
    """Return the TEXT of `n TEXT` or `no, TEXT`."""
    return match[1].strip() if (match := _DENIAL.fullmatch(reply)) else None
