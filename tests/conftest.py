import os
import shutil
from collections import Counter
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from app.processes import importing
from tests.backends import running_pgbouncer, running_postgres, running_s3, with_port
from tests.samples import payments
from tests.service import Server

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# A test that needs a public data set or another server is slow, without being marked.
SLOW_FIXTURES = {"reference", "postgres", "s3"}
# Their slow tests go first, and then the files with the most, so that no process is left to finish one alone.
LONGEST = ("tests/operations", "tests/history", "tests/reports", "tests/jobs", "tests/api", "tests/docs")


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
    yield  # -m selects
    # Even an idle service costs CPU, so the files that do without the shared one run before it starts.
    sharing = {item.path for item in items if "server" in item.fixturenames}
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: (item.path in sharing, not item.nodeid.startswith(LONGEST), -counts[item.path]))


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with importing():
        return (yield)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Give every service and registry a PostgreSQL database.")
    parser.addoption("--pgbouncer", action="store_true", help="As --postgres, but through PgBouncer.")


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session")
def pgbouncer(postgres):
    """The port of a PgBouncer in front of `postgres`."""
    with running_pgbouncer(postgres) as port:
        yield port


@pytest.fixture(scope="session")
def s3():
    """The AWS_* variables of a running S3-compatible server."""
    with running_s3() as variables:
        yield variables


@pytest.fixture(scope="session", autouse=True)
def database_url(request):
    """A function that gives a folder its database URL: always None (SQLite), unless an option says otherwise."""
    if request.config.getoption("--pgbouncer"):
        postgres = request.getfixturevalue("postgres")
        port = request.getfixturevalue("pgbouncer")
        Server.database_of = staticmethod(cache(lambda _: with_port(postgres.new_database(), port)))
    elif request.config.getoption("--postgres"):
        postgres = request.getfixturevalue("postgres")
        Server.database_of = staticmethod(cache(lambda _: postgres.new_database()))
    return Server.database_of


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """The service that most tests share. It asks for no key, and each test uses names of its own."""
    with Server(tmp_path_factory.mktemp("shared"), "--no-auth") as running:
        yield running


@pytest.fixture(scope="session")
def payments_dataset(server):
    """The name of a data set of `payments()` on `server`. Tests share it, so none may change it."""
    return server.upload(payments())


@pytest.fixture(scope="session")
def payments_model(server, payments_dataset):
    """The name of a logistic model of `payments()` on `server`. Tests share it, so none may change it."""
    return server.train(payments_dataset)


@pytest.fixture
def _curl():
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")


@pytest.fixture(scope="session")
def reference():
    """The folder of public data sets and of other tools' results on them."""
    folder = os.environ.get("ODDSMITH_REFERENCE_DIR")
    if not folder:
        pytest.skip("ODDSMITH_REFERENCE_DIR is not set, so the public data sets are not at hand")
    return Path(folder)
