from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from app.core.errors import ConflictError
from app.registry.db.migrate import migrate
from app.registry.orm import Base
from tests.service import Server


def test_the_migrations_build_the_declared_tables(registry):
    with registry.database.dialect.reader.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


@pytest.mark.slow
def test_simultaneous_first_starts_all_succeed(tmp_path):
    with closing(Server(tmp_path)) as server, ThreadPoolExecutor(4) as pool:
        assert list(pool.map(server.cli, ["keys"] * 4, ["list"] * 4)) == [""] * 4


def test_a_newer_releases_registry_is_refused(registry, settings):
    with registry.database.exclusive() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ConflictError, match="newer Oddsmith"):
        migrate(settings)
