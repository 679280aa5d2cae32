"""Argument types for dates and durations."""

import re
from argparse import ArgumentTypeError
from datetime import UTC, datetime, timedelta

_DURATION = re.compile(r"(\d{1,6}) ?([smhd])", re.IGNORECASE)
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


def parse_past_time(text: str) -> datetime:
    """Parse a local date or time, or a duration before now."""
    value = _parse_time_or_duration(text)
    return value if isinstance(value, datetime) else datetime.now(UTC) - value


def parse_lifetime(text: str) -> timedelta:
    """Parse a duration, or a local date or time at which it ends."""
    value = _parse_time_or_duration(text)
    lifetime = value - datetime.now(UTC) if isinstance(value, datetime) else value
    if lifetime <= timedelta():
        raise ArgumentTypeError("must be in the future")
    return lifetime


def _parse_time_or_duration(text: str) -> datetime | timedelta:
    try:
        if match := _DURATION.fullmatch(text.strip()):
            duration = timedelta(**{_UNITS[match[2].lower()]: int(match[1])})
            datetime.now(UTC) - duration  # raises if it is out of range
            return duration
        return datetime.fromisoformat(text.strip()).astimezone(UTC)
    except ValueError, OverflowError:
        message = "must be a date such as 2030-01-31, or a duration such as 90d, 12h, 30m or 45s"
        raise ArgumentTypeError(message) from None
