"""The id of a round, which every copy of its messages shares."""

from datetime import UTC, datetime


def get_round_id(created_at: datetime) -> str:
    """`created_at` is that of the round's user message. Fork and promotion preserve it."""
    return created_at.astimezone(UTC).strftime("%Y%m%dT%H%M%S.%fZ")
