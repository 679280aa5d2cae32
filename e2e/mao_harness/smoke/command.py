"""Runs the smoke scenarios in turn, and reports each result as it arrives."""

import shutil
import time
import traceback
from argparse import Namespace
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from mao_harness.api import connect_api
from mao_harness.cleanup import create_watched_directory
from mao_harness.errors import HarnessError
from mao_harness.sandbox import Sandbox, get_report_directory, parse_client_command
from mao_harness.scenario_context import DEFAULT_ACCOUNT_PATH, ScenarioContext
from mao_harness.smoke import scenarios
from mao_harness.smoke.deployment import Deployment
from mao_harness.smoke.report import HEADER, Result, write_junit
from mao_mock.backend import MockConfigError
from mao_mock.handle import in_thread
from mao_mock.scenario import load_scenario
from mao_mock.simulation.simulation import Simulation

_SCENARIOS: dict[str, Callable[[ScenarioContext], None]] = {
    name.removeprefix("test_"): function
    for name, function in vars(scenarios).items()
    if name.startswith("test_")
}


def run_smoke(options: Namespace) -> int:
    results: list[Result] = []
    write_junit(options.junit, results)  # an unwritable path fails before anything is created
    deployment = None
    try:
        client_command = parse_client_command(options.mao_client)
        deployment = _connect_deployment(options)
        target = deployment.api.url if deployment else "the mock"
        print(f"Smoke run against {target}\n\n{HEADER}", flush=True)
        with create_watched_directory() as root:
            for name in _SCENARIOS:
                with closing(Sandbox(root / name, client_command)) as sandbox:
                    results.append(_run_scenario(name, sandbox, deployment, options.timeout))
                print(results[-1].format_row(), flush=True)
    except (HarnessError, KeyboardInterrupt) as error:
        results.append(Result("run", "error", details=str(error) or "Interrupted."))
        raise
    finally:
        finished_names = {result.name for result in results}
        results += [Result(name, "skipped") for name in _SCENARIOS if name not in finished_names]
        cleanup_errors = deployment.cleanup_errors if deployment else []
        cleanup_results = [Result("cleanup", "error", details=error) for error in cleanup_errors]
        write_junit(options.junit, results + cleanup_results)
        for result in cleanup_results:
            print(result.format_row())
    passed_count = sum(result.outcome == "passed" for result in results)
    print(f"\n{passed_count} of {len(results)} passed. JUnit: {options.junit}")
    if passed_count < len(results):
        print(f"Screens and journals: {get_report_directory(Path(), 'smoke')}-*/")
    return 0 if passed_count == len(results) and not cleanup_errors else 1


def _connect_deployment(options: Namespace) -> Deployment | None:
    if options.url is None:
        if options.token_env is not None or options.model:
            raise HarnessError("--token-env and --model need --url. Pass the server's URL.")
        return None
    if options.token_env is None:
        raise HarnessError("--url needs --token-env. Name the variable that holds a token.")
    if len(options.model) > 2:
        raise HarnessError("The scenarios use two models. Pass --model at most twice.")
    return Deployment(connect_api(options.url, options.token_env), options.model)


def _run_scenario(
    name: str, sandbox: Sandbox, deployment: Deployment | None, run_timeout: float
) -> Result:
    report_directory = get_report_directory(Path(), f"smoke-{name}")
    shutil.rmtree(report_directory, ignore_errors=True)
    start_time, details = time.monotonic(), ""
    try:
        with deployment.open_stage(sandbox) if deployment else _open_mock_stage(sandbox) as stage:
            stage.run_timeout = run_timeout
            try:
                _SCENARIOS[name](stage)
            except Exception as error:
                is_expected = isinstance(error, AssertionError | HarnessError)
                causes = [*stage.mock.get_mismatches(), str(error) if is_expected else repr(error)]
                details = "\n".join([*causes, *traceback.format_tb(error.__traceback__)])
                sandbox.write_failure_report(report_directory)
    except (HarnessError, MockConfigError) as error:
        return Result(name, "error", time.monotonic() - start_time, str(error))
    return Result(name, "failure" if details else "passed", time.monotonic() - start_time, details)


@contextmanager
def _open_mock_stage(sandbox: Sandbox) -> Iterator[ScenarioContext]:
    with in_thread(Simulation(load_scenario(DEFAULT_ACCOUNT_PATH))) as mock:
        yield ScenarioContext(sandbox, mock, "test-token")
