"""The pytest plugin. It has no entry point: load it with `-p mao_harness.plugin`."""

import pytest

from mao_harness.errors import HarnessError, check_extra_installed


def pytest_addoption(parser: pytest.Parser) -> None:
    add_option = parser.getgroup("mao", "the mao-sessions pty harness").addoption
    add_option("--mao-client", metavar="COMMAND", help="the client to run; default: mao-agent")
    add_option("--mao-record", action="store_true", help="record the cassettes of `stage` tests")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cassette: replays a recording; --mao-record renews it")
    try:
        check_extra_installed()
        pytest.register_assert_rewrite("mao_harness.smoke")
        config.pluginmanager.import_plugin("mao_harness.fixtures")
    except HarnessError as error:
        raise pytest.UsageError(error) from None
