"""Real PostgreSQL, a real server and the scripted model, each started once per test process."""

from functools import partial

import pytest

from tests.support.model import run_scripted_model
from tests.support.server import Server, create_database, fetch_rows, prepare_database, run_cluster


@pytest.fixture(scope="session")
def cluster_url(tmp_path_factory):
    with run_cluster(tmp_path_factory.mktemp("data")) as url:
        yield url


@pytest.fixture(scope="session")
def model():
    with run_scripted_model() as instance:
        yield instance


@pytest.fixture(scope="session")
def database_factory(cluster_url, model):
    """Return a function that creates a migrated database with the scripted model as default."""
    prepare_database(template := create_database(cluster_url), model.url)
    return partial(create_database, cluster_url, template.partition("?")[0].rpartition("/")[2])


@pytest.fixture(scope="session")
def database_url(database_factory):
    return database_factory()


@pytest.fixture
def fresh_database(database_factory):
    return database_factory()


@pytest.fixture(scope="session")
def server(database_url, tmp_path_factory):
    instance = Server(database_url, tmp_path_factory.mktemp("server") / "server.log")
    yield instance
    instance.kill()


@pytest.fixture
def start_server(tmp_path):
    servers = []

    def start_instance(database_url, *args, **options):
        log_path = tmp_path / f"server-{len(servers)}.log"
        servers.append(Server(database_url, log_path, *args, **options))
        return servers[-1]

    yield start_instance
    for instance in servers:
        instance.kill()


@pytest.fixture
async def user_factory(request):
    users = []

    def create_tracked_user(server=None):
        users.append((server or request.getfixturevalue("server")).create_user())
        return users[-1]

    yield create_tracked_user
    for user in users:
        for socket in user.sockets:
            socket.abort_connection()


@pytest.fixture
def user(user_factory, server):
    return user_factory(server)


@pytest.fixture
def run_sql(database_url):
    return partial(fetch_rows, database_url)
