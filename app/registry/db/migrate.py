"""Brings a data directory and its database up to this release."""

from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from filelock import FileLock

from app.core.errors import ConflictError
from app.registry.db.database import Database
from app.settings import Settings

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the migrations inside the package; a checkout has them beside it.
MIGRATIONS = _PACKAGE / "migrations" if (_PACKAGE / "migrations").is_dir() else _PACKAGE.parent / "migrations"


def migrate(settings: Settings) -> None:
    settings.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    database = Database(settings)
    config = Config()
    config.set_main_option("script_location", str(MIGRATIONS).replace("%", "%%"))
    try:
        with FileLock(settings.data_dir / "migration.lock"):
            with database.reading() as session:  # most starts need no lock on the database
                current = MigrationContext.configure(session.connection()).get_current_revision()
            if current != ScriptDirectory.from_config(config).get_current_head():
                with database.exclusive() as session:
                    config.attributes["connection"] = session.connection()
                    command.upgrade(config, "head")
    except CommandError as error:
        raise ConflictError(
            f"The registry was written by a newer Oddsmith; upgrade this one. ({error})", code="registry_too_new"
        ) from None
    finally:
        database.close()
