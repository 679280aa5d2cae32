import io
from types import SimpleNamespace

import pytest

from mao_agent.config.options import Options
from mao_agent.repl import notifier
from mao_protocol.inbox import InboxState
from mao_protocol.phases import Phase
from mao_protocol.view import SessionView


class StoredSession:
    id, is_stored = 7, True

    def __init__(self, title, phase):
        self.view = SessionView(self.id, phase, title)


def report_run(session, **options):
    """Return what is written while `session` runs and then ends."""
    written = io.StringIO()
    subject = notifier.Notifier(SimpleNamespace(write_raw=written.write), Options(**options))
    for states in {session: InboxState.RUNNING}, {}, {}:
        subject.update_states(states, session)
    return written.getvalue()


@pytest.mark.parametrize(
    ("long_run_seconds", "phase", "program", "expected"),
    [
        (0, Phase.COMPLETED, "tmux", "\x07"),
        (0, Phase.FAILED, "ghostty", "\x1b]9;mao-agent: failed · #7 Job\x07"),
        (0, Phase.CANCELLED, "tmux", ""),
        (3600, Phase.COMPLETED, "tmux", ""),
    ],
)
def test_notifies_once_when_long_run_ends(monkeypatch, long_run_seconds, phase, program, expected):
    monkeypatch.setattr(notifier, "LONG_RUN_SECONDS", long_run_seconds)
    monkeypatch.setenv("TERM_PROGRAM", program)
    assert report_run(StoredSession("Job", phase), window_title=False) == expected


def test_watched_approval_sets_the_title_without_a_bell(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    written = io.StringIO()
    subject = notifier.Notifier(SimpleNamespace(write_raw=written.write), Options())
    subject.update_states({}, StoredSession("Job", Phase.WAITING_APPROVAL), InboxState.APPROVAL)
    assert written.getvalue() == "\x1b[22;0t\x1b]2;Waiting for approval · #7 Job · mao-agent\x07"


def test_session_title_cannot_end_the_title_sequence(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    assert report_run(StoredSession("a\x07b\x9c\x1b[2J\nc", Phase.COMPLETED)) == (
        "\x1b[22;0t\x1b]2;running · #7 ab c · mao-agent\x07\x1b]2;ready · #7 ab c · mao-agent\x07"
    )
