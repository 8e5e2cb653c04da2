import subprocess

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from app.core.errors import ConflictError
from app.registry.migrate import migrate
from app.registry.tables import Base
from app.settings import Settings
from tests.service import ODDSMITH


def test_the_migrations_build_the_declared_tables(registry):
    with registry.database.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Base.metadata) == []


def test_simultaneous_first_starts_all_succeed(tmp_path):
    starts = [subprocess.Popen([ODDSMITH, "keys", "list", "--data-dir", tmp_path / "new"]) for _ in range(4)]
    assert [start.wait() for start in starts] == [0] * 4


def test_a_newer_releases_registry_is_refused(registry, tmp_path):
    with registry.database.writing() as session:
        session.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(ConflictError, match="newer Oddsmith"):
        migrate(Settings(data_dir=tmp_path))
