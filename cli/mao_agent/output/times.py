"""Formats timestamps as local or relative times."""

from datetime import UTC, datetime

from mao_agent.output.i18n import _, ngettext


def format_local_time(timestamp: datetime) -> str:
    return f"{timestamp.astimezone():%Y-%m-%d %H:%M}"


def format_age(timestamp: datetime | None, now: datetime | None = None) -> str:
    """A naive `timestamp` is read as local time. One later than `now` gives "just now"."""
    if timestamp is None:
        return ""
    minutes = int((now or datetime.now(UTC)).timestamp() - timestamp.timestamp()) // 60
    hours, days = minutes // 60, minutes // (24 * 60)
    if minutes < 1:
        return _("just now")
    if hours < 1:
        return _("{count} min ago", count=minutes)
    if days < 1:
        return ngettext("{count} hour ago", "{count} hours ago", hours)
    if days < 30:
        return ngettext("{count} day ago", "{count} days ago", days)
    return datetime.fromtimestamp(timestamp.timestamp()).date().isoformat()
