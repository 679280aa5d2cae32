"""Checks against a real Mao. Their files are `check_*.py`, so only `nox -s compat` runs them."""

from contextlib import closing

import pytest

from e2e.bench.mao_product import OPTIONS, MaoSetupError, connect_to_mao
from mao_harness.sandbox import Sandbox


def pytest_addoption(parser):
    for flag, help_text in OPTIONS.items():
        if flag != "--mao-client":  # the harness plugin defines it
            parser.addoption(flag, help=help_text)


@pytest.fixture
def sandbox(tmp_path, mao_watchdog):
    """Run this project's client, since `--mao-client` names Mao's in these checks."""
    with closing(Sandbox(tmp_path)) as sandbox:
        yield sandbox


@pytest.fixture(scope="session")
def mao(pytestconfig, model, tmp_path_factory):
    option_values = [pytestconfig.getoption(flag) for flag in OPTIONS]
    if not all(option_values):
        pytest.exit(
            f"Missing one of {', '.join(OPTIONS)}; see docs/compatibility.md.", returncode=4
        )
    try:
        with connect_to_mao(*option_values, model, tmp_path_factory.mktemp("mao")) as product:
            yield product
    except MaoSetupError as error:
        pytest.exit(str(error), returncode=4)
