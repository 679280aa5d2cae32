"""The fixtures and hooks that `mao_harness.plugin` registers. None is autouse."""

import re
import shutil
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path

import pytest

from mao_harness.cleanup import clean_up_on_exit
from mao_harness.live import LiveScenario
from mao_harness.local_server import LocalServer, run_local_server, run_scripted_model
from mao_harness.replay import find_cassette_directory, run_replay
from mao_harness.sandbox import Sandbox, get_report_directory, parse_client_command
from mao_harness.scenario_context import DEFAULT_ACCOUNT_PATH, ScenarioContext
from mao_harness.summary import render_summary
from mao_mock.handle import Mock, in_thread
from mao_mock.recording.record import Recorder
from mao_mock.recording.rerecord import save_cassette
from mao_mock.scenario import Scenario, load_scenario, parse_scenario
from mao_mock.simulation.simulation import Simulation

_CLIENT_COMMAND = pytest.StashKey[list[str]]()
_SANDBOX = pytest.StashKey[Sandbox]()
_ON_SUCCESS = pytest.StashKey[list[Callable[[], None]]]()


def pytest_configure(config: pytest.Config) -> None:
    config.stash[_CLIENT_COMMAND] = parse_client_command(config.getoption("mao_client", None))


@pytest.fixture(scope="session")
def mao_watchdog(tmp_path_factory: pytest.TempPathFactory) -> Iterator[None]:
    """End the processes of every sandbox when pytest exits, also after SIGKILL."""
    with clean_up_on_exit(tmp_path_factory.getbasetemp()):
        yield


@pytest.fixture
def sandbox(
    request: pytest.FixtureRequest, tmp_path: Path, mao_watchdog: None
) -> Iterator[Sandbox]:
    """Run the client with a temporary home directory and an allowlisted environment."""
    with closing(Sandbox(tmp_path, request.config.stash[_CLIENT_COMMAND])) as sandbox:
        request.node.stash[_SANDBOX] = sandbox
        yield sandbox


@pytest.fixture
def serve(sandbox: Sandbox) -> Iterator[Callable[..., Mock]]:
    """Return a function that serves `scenario` (YAML or Scenario) and connects the sandbox."""
    with ExitStack() as stack:

        def start_mock(
            scenario: Scenario | str = "format: mao-scenario/1", cursors: bool = True
        ) -> Mock:
            scenario = scenario if isinstance(scenario, Scenario) else parse_scenario(scenario)
            mock = stack.enter_context(in_thread(Simulation(scenario, cursors=cursors)))
            sandbox.connect_mock(mock)
            return mock

        yield start_mock


@pytest.fixture
def replay(request: pytest.FixtureRequest, sandbox: Sandbox) -> Iterator[Callable[[str], Mock]]:
    """Return a function that replays cassette `name`. Unused or unexpected requests fail."""
    with ExitStack() as stack:

        def start_replay(name: str) -> Mock:
            path = find_cassette_directory(request.path, request.config.rootpath) / name
            mock = stack.enter_context(run_replay(sandbox, path))
            request.node.stash.setdefault(_ON_SUCCESS, []).append(mock.assert_complete)
            return mock

        yield start_replay


@pytest.fixture(params=["mock", "server", pytest.param("cassette", marks=pytest.mark.cassette)])
def target(request: pytest.FixtureRequest) -> str:
    """The name of the backend that `stage` uses."""
    return str(request.param)


@pytest.fixture
def account(request: pytest.FixtureRequest) -> Scenario:
    """The account.yaml beside the test file, else the default. Extend it before `build_stage`."""
    path = request.path.with_name("account.yaml")
    return load_scenario(path if path.exists() else DEFAULT_ACCOUNT_PATH)


@pytest.fixture(scope="session")
def mao_local_server(
    tmp_path_factory: pytest.TempPathFactory, mao_watchdog: None
) -> Iterator[LocalServer]:
    """The server and scripted model behind the `server` target."""
    with (
        run_scripted_model() as model,
        run_local_server(tmp_path_factory.mktemp("upstream"), model) as server,
    ):
        yield server


@pytest.fixture
def build_stage(
    request: pytest.FixtureRequest,
    target: str,
    account: Scenario,
    sandbox: Sandbox,
    serve: Callable[..., Mock],
    replay: Callable[[str], Mock],
) -> Iterator[Callable[[], ScenarioContext]]:
    """Return a function that loads `account` into `target` and connects the sandbox."""
    name = re.sub(r"^test_|\[cassette|\]$", "", request.node.name)
    cassette_path = find_cassette_directory(request.path, request.config.rootpath) / f"{name}.jsonl"
    is_recording = target == "cassette" and request.config.getoption("mao_record", False)
    is_live = target == "server" or is_recording
    server: LocalServer | None = request.getfixturevalue("mao_local_server") if is_live else None

    def build_live_stage(server: LocalServer) -> ScenarioContext:
        server.reset_account(account.models)
        live_scenario = LiveScenario(account, server.api.url, server.api.token, server.model)
        sandbox.log_readers["server.log"] = server.log_path.read_text
        recording_path = sandbox.root / "recording.jsonl"
        proxy = stack.enter_context(in_thread(Recorder(server.api.url, recording_path)))

        def save_recording() -> None:
            stack.close()
            cassette_path.parent.mkdir(exist_ok=True)
            save_cassette(recording_path, cassette_path)

        if is_recording:
            request.node.stash.setdefault(_ON_SUCCESS, []).append(save_recording)
        return ScenarioContext(sandbox, proxy, server.api.token, live_scenario.release_gate)

    def build_context() -> ScenarioContext:
        if server:
            return build_live_stage(server)
        if target == "mock":
            return ScenarioContext(sandbox, serve(account), account.token or "test-token")
        if not cassette_path.exists():
            pytest.fail(f"{cassette_path} is missing. Record it with --mao-record.", pytrace=False)
        return ScenarioContext(sandbox, replay(cassette_path.name), "test-token")

    with ExitStack() as stack:
        yield build_context


@pytest.fixture
def stage(build_stage: Callable[[], ScenarioContext]) -> ScenarioContext:
    """Run the test on the mock, on the real server and from a cassette."""
    return build_stage()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None]:
    """Verify a test's replay, or save its recording if it passed."""
    __tracebackhide__ = True
    try:
        yield
    except Exception as error:
        if (sandbox := item.stash.get(_SANDBOX, None)) and str(error) != sandbox.abort_reason:
            sandbox.raise_if_aborted()  # report the mismatch, not its consequence
        raise
    for callback in item.stash.get(_ON_SUCCESS, []):
        callback()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item, call: pytest.CallInfo[None]
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    report = yield
    vars(report)["is_mao_scenario"] = "build_stage" in getattr(item, "fixturenames", ())
    if call.when == "call" and (sandbox := item.stash.get(_SANDBOX, None)):
        directory = get_report_directory(item.config.rootpath, item.nodeid)
        shutil.rmtree(directory, ignore_errors=True)
        if report.failed:
            sandbox.write_failure_report(directory)
            file_names = ", ".join(sorted(path.name for path in directory.iterdir()))
            report.sections.append(("artifacts", f"{directory}: {file_names}"))
            with suppress(FileNotFoundError):
                lines = (directory / "journal.txt").read_text().splitlines()[-40:]
                report.sections.append(("end of the journal", "\n".join(x[:200] for x in lines)))
    return report


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    if lines := render_summary(terminalreporter.stats):
        terminalreporter.section("scenario by target")
        terminalreporter.write_line("\n".join(lines))
