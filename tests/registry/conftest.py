from contextlib import closing

import pytest

from app.registry.migrate import migrate
from app.registry.registry import Registry
from app.settings import Settings


@pytest.fixture
def settings(tmp_path, database_url):
    return Settings(data_dir=tmp_path, database_url=database_url(tmp_path))


@pytest.fixture
def registry(settings):
    migrate(settings)
    with closing(Registry(settings)) as opened:
        yield opened
