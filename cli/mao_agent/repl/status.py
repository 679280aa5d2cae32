"""The status bar."""

from collections import Counter
from typing import NamedTuple

from mao_agent.output.i18n import _, ngettext
from mao_agent.output.sanitize import sanitize_line
from mao_agent.output.states import WAITING_STATES, format_state
from mao_agent.output.styled import StyledLine, get_line_width
from mao_agent.output.theme import ACCENT, DIM, ERROR, SUCCESS, WARNING
from mao_agent.output.width import truncate_text
from mao_agent.session.attachment import AttachedSession, get_device_name, is_on_other_device
from mao_agent.session.inbox import Inbox
from mao_agent.session.startup import ConnectionState
from mao_protocol.inbox import InboxState
from mao_protocol.phases import BUSY_PHASES, Phase
from mao_protocol.run import RunState

CONTEXT_WARNING_PERCENT = 80


class Status(NamedTuple):
    attached: AttachedSession
    connection: ConnectionState
    is_loading: bool
    is_demo: bool
    inbox: Inbox
    can_take_over: bool  # the server would give this process the calls of a closed terminal


class _Segment(NamedTuple):
    priority: int  # on a narrow terminal the lowest is dropped first
    style: str
    text: str


def render_status_bar(status: Status, run_seconds: int, width: int) -> StyledLine:
    attached = status.attached
    queue_size, image_count = len(attached.channel.queue), len(attached.draft.images)
    images = ngettext("{count} image", "{count} images", image_count)
    output_count = len(attached.draft.command_outputs)
    outputs = ngettext("{count} command output", "{count} command outputs", output_count)
    segments = [
        _Segment(9, *_describe_state(status, run_seconds)),
        *_build_session_segments(attached),
        _Segment(5, WARNING, _("scripted demo") if status.is_demo else ""),
        _build_side_task_segment(attached),
        *_build_inbox_segments(status),
        _Segment(6, WARNING, _("{count} queued", count=queue_size) if queue_size else ""),
        _Segment(6, WARNING, images if image_count else ""),
        _Segment(6, WARNING, outputs if output_count else ""),
    ]
    segments = [segment for segment in segments if segment.text]
    while True:
        line = [span for s in segments for span in ((DIM, " · "), (s.style, s.text))][1:]
        if get_line_width(line) <= width or len(segments) == 1:
            return line
        segments.remove(min(segments, key=lambda segment: segment.priority))


def describe_activity(run: RunState | None, can_cancel: bool) -> str:
    """Return the placeholder for a run that has no output to show."""
    if run and (retry := run.retry):
        return _(
            "Retrying ({attempt}/{most}): {reason}",
            attempt=retry.attempt,
            most=retry.max_retries,
            reason=sanitize_line(retry.reason),
        )
    if run and run.is_compacting:
        return _("Summarising older rounds…")
    if run and run.phase == Phase.CANCELLING:
        return _("Cancelling…")
    return _("Thinking… Esc cancels") if can_cancel else _("Thinking…")


def describe_remote_approval(status: Status) -> str | None:
    item = status.inbox.get_foreground_item()
    if not (item and item.is_remote and item.state is InboxState.APPROVAL):
        return None
    if is_on_other_device(item.session):
        return _("This approval belongs to {device}.", device=get_device_name(item.session))
    if not status.can_take_over:
        return _("This approval belongs to another terminal.")
    return _("This approval belongs to another terminal. It moves here once that one is gone.")


def _describe_state(status: Status, run_seconds: int) -> tuple[str, str]:
    if status.connection != "online":
        return {
            "connecting": (DIM, _("connecting")),
            "reconnecting": (WARNING, _("reconnecting")),
            "offline": (ERROR, _("offline")),
        }[status.connection]
    channel = status.attached.channel
    if not (channel.is_busy or channel.is_watching):
        return (DIM, _("loading")) if status.is_loading else (SUCCESS, _("ready"))
    if (item := status.inbox.get_foreground_item()) and item.state in WAITING_STATES:
        return WARNING, format_state(item.state)
    state = _("working") if channel.is_busy else _("watching")
    return ACCENT, f"{state} {run_seconds}s" if run_seconds else state


def _build_session_segments(attached: AttachedSession) -> list[_Segment]:
    session, todos, percent = attached.session, attached.view.todos, attached.context_percent
    done, parent_id = sum(todo.status == "completed" for todo in todos), session.parent_session_id
    context = "" if percent is None else _("context {percent}%", percent=percent)
    is_nearly_full = (percent or 0) >= CONTEXT_WARNING_PERCENT
    return [
        _Segment(8, DIM, f"#{session.id}" if attached.is_stored else _("new session")),
        _Segment(7, ACCENT, _("side task of #{id}", id=parent_id) if parent_id else ""),
        _Segment(4, WARNING, _("archived") if session.status == "ARCHIVED" else ""),
        _Segment(0, DIM, truncate_text(sanitize_line(session.agent_name or ""), 20)),
        _Segment(3, DIM, truncate_text(sanitize_line(attached.model_name), 28)),
        _Segment(1, DIM, attached.mode),
        _Segment(7, WARNING, context) if is_nearly_full else _Segment(2, DIM, context),
        _Segment(2, DIM, _("todos {done}/{count}", done=done, count=len(todos)) if todos else ""),
    ]


def _build_side_task_segment(attached: AttachedSession) -> _Segment:
    tasks = [task for task in attached.side_tasks.values() if task.id != attached.id]
    running_count = sum(task.phase in BUSY_PHASES for task in tasks)
    running = ngettext("{count} side task running", "{count} side tasks running", running_count)
    total = ngettext("{count} side task", "{count} side tasks", len(tasks)) if tasks else ""
    return _Segment(7, ACCENT, running) if running_count else _Segment(4, DIM, total)


def _build_inbox_segments(status: Status) -> list[_Segment]:
    counts = Counter(
        item.state
        for item in status.inbox.list_items()
        # The running side tasks of this session have a segment of their own.
        if not (item.state is InboxState.RUNNING and item.session.id in status.attached.side_tasks)
    )
    segments = []
    for state, count in counts.items():
        if state is InboxState.UNREAD:
            count_text = str(count) + "+" * status.inbox.has_more
            text = _("{count} unread", count=count_text)
            segments.append(_Segment(3, WARNING, text))
        elif state is InboxState.RUNNING:
            segments.append(_Segment(4, ACCENT, _("{count} running", count=count)))
        else:
            segments.append(_Segment(8, WARNING, f"{format_state(state)} ({count})"))
    return segments
