from contextlib import closing

import pytest

from app.registry.migrate import migrate
from app.registry.registry import Registry
from app.settings import Settings


@pytest.fixture
def registry(tmp_path):
    settings = Settings(data_dir=tmp_path)
    migrate(settings)
    with closing(Registry(settings)) as opened:
        yield opened
