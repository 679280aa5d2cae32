"""Replays a cassette to a sandbox. A mismatch fails the wait in progress."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mao_harness.sandbox import Sandbox
from mao_mock.handle import Mock, in_thread
from mao_mock.journal import Journal
from mao_mock.recording.cassette import load_cassette
from mao_mock.recording.replay import Replayer

_CLOSE_TIMEOUT = 5  # seconds; the test may have left the client running


class ReplayMock(Mock):
    def __init__(self, url: str, sandbox: Sandbox, advice: str) -> None:
        super().__init__(url)
        self._sandbox, self._advice = sandbox, advice

    def wait_for[T](self, query: Callable[[Journal], T], after: int = 0, timeout: float = 30) -> T:
        def query_unless_aborted(journal: Journal) -> T:
            self._sandbox.raise_if_aborted()  # the reply to a mismatch is a new journal entry
            return query(journal)

        return super().wait_for(query_unless_aborted, after, timeout)

    def assert_complete(self) -> None:
        """Fail unless the client sent everything in the cassette, and nothing else."""
        __tracebackhide__ = True
        with suppress(TimeoutError):  # the last frames of an exited client may be in transit
            self.wait_for(
                lambda journal: not self.get_problems() or are_sockets_closed(journal),
                timeout=_CLOSE_TIMEOUT,
            )
        if problems := self.get_problems():
            raise AssertionError("\n".join([*problems, self._advice]))


@contextmanager
def run_replay(sandbox: Sandbox, path: Path) -> Iterator[ReplayMock]:
    advice = f"If this is intended, record {path.name} again."
    replayer = Replayer(
        load_cassette(path), on_mismatch=lambda problem: sandbox.abort_waits(f"{problem}\n{advice}")
    )
    with in_thread(replayer) as mock:
        sandbox.connect_mock(mock)
        sandbox.log_readers["replay-problems.txt"] = lambda: "\n".join(mock.get_problems())
        yield ReplayMock(mock.url, sandbox, advice)


def find_cassette_directory(test_path: Path, root: Path) -> Path:
    """Return the nearest `cassettes` from `test_path` up to `root`, else one beside the test."""
    candidates = (path / "cassettes" for path in test_path.parents if path.is_relative_to(root))
    return next(filter(Path.is_dir, candidates), test_path.with_name("cassettes"))


def are_sockets_closed(journal: Journal) -> bool:
    kinds = [entry.kind for entry in journal]
    return kinds.count("open") <= kinds.count("close")
