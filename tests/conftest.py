import os
import shutil
from functools import cache
from pathlib import Path

import pytest
from hypothesis import settings
from threadpoolctl import threadpool_limits

from tests.backends import running_postgres, running_s3
from tests.service import Server

settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")

# A test that needs a public data set or another server is slow, without being marked.
SLOW_FIXTURES = {"reference", "postgres", "s3"}


@pytest.hookimpl(tryfirst=True)  # before -m selects
def pytest_collection_modifyitems(items):
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)


def pytest_addoption(parser):
    parser.addoption("--postgres", action="store_true", help="Give every service and registry a PostgreSQL database.")


@pytest.fixture(scope="session")
def postgres():
    with running_postgres() as running:
        yield running


@pytest.fixture(scope="session")
def s3():
    with running_s3() as variables:
        yield variables


@pytest.fixture(scope="session", autouse=True)
def database_url(request):
    """Gives a data directory its database: None for SQLite."""
    if request.config.getoption("--postgres"):
        postgres = request.getfixturevalue("postgres")
        Server.database_of = staticmethod(cache(lambda _: postgres.new_database()))
    return Server.database_of


@pytest.fixture(scope="session", autouse=True)
def _one_thread():
    with threadpool_limits(1):
        yield


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """One keyless service that most tests share. Each test makes its own names."""
    with Server(tmp_path_factory.mktemp("shared"), "--no-auth") as running:
        yield running


@pytest.fixture
def _curl():
    if not shutil.which("curl"):
        pytest.skip("curl is not installed")


@pytest.fixture(scope="session")
def reference():
    if not (folder := os.environ.get("ODDSMITH_REFERENCE_DIR")):
        pytest.skip("ODDSMITH_REFERENCE_DIR is not set, so the public data sets are not at hand")
    return Path(folder)
