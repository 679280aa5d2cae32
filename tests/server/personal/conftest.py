import pytest

from tests.support.admin import run_mao_server


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("personal")
    yield directory
    run_mao_server("stop", MAO_DATA_DIR=directory)
