"""A backup is a zip archive of a data directory: `registry.db` and `files/`, whatever database and storage it is of."""

import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import Connection, func, insert, select, union, update

from app.core.errors import ConflictError, InvalidInputError, NotFoundError
from app.registry.database import DATABASE_FILE, Database
from app.registry.files import MissingFileError, move_durably
from app.registry.migrate import migrate
from app.registry.registry import Registry
from app.registry.tables import Alias, Base, Dataset, Event, ModelVersion
from app.settings import Settings

TRIES = 5
ROWS_AT_ONCE = 500


def back_up(registry: Registry, target: Path) -> None:
    """Of one instant, and without holding up any writer."""
    if target.exists():
        raise ConflictError(f"{target} exists already. Give the backup a new name.")
    with registry.database.reading() as session:
        if _is_empty(session.connection()):  # a nightly backup of the wrong folder must not look like success
            raise NotFoundError(f"There is nothing to back up in {registry.database}. Is --data-dir right?")
    with TemporaryDirectory(dir=target.parent, prefix=".oddsmith-") as folder:
        (draft := Path(folder, "backup.zip")).touch(0o600)
        for _ in range(TRIES - 1):
            with suppress(MissingFileError):  # it may have been deleted since the snapshot
                _write(registry, draft)
                break
        else:
            _write(registry, draft)
        move_durably(draft, target)


def restore(source: Path, registry: Registry) -> None:
    """Into an empty registry. The rows come last and in one commit, so a failure leaves it empty."""
    with registry.database.reading() as session:
        _refuse_unless_empty(session.connection())
    try:
        with ZipFile(source) as archive, registry.files.scratch() as folder:
            archive.extract(DATABASE_FILE, folder)
            with _database_in(folder) as saved, saved.reading() as session:
                for key in _file_keys(session.connection()):
                    file = Path(archive.extract(f"files/{key}", folder))
                    registry.files.put(file.name, file)
                with registry.database.writing() as writer:
                    _refuse_unless_empty(writer.connection())
                    _copy_rows(session.connection(), writer.connection(), registry.database)
    except (BadZipFile, KeyError, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{source} is damaged, or is not a backup of Oddsmith: {error}") from None


def _write(registry: Registry, draft: Path) -> None:
    with ZipFile(draft, "w") as archive, TemporaryDirectory(dir=draft.parent) as folder:
        with registry.database.reading() as session:
            for key in _file_keys(session.connection()):
                archive.write(registry.files.path(key), f"files/{key}")
            with _database_in(Path(folder)) as copy, copy.writing() as writer:
                _copy_rows(session.connection(), writer.connection(), copy)
        archive.write(Path(folder, DATABASE_FILE), DATABASE_FILE, ZIP_DEFLATED, compresslevel=1)


@contextmanager
def _database_in(folder: Path) -> Iterator[Database]:
    migrate(settings := Settings(data_dir=folder, database_url=None))
    with closing(Database(settings)) as database:
        yield database


def _file_keys(connection: Connection) -> list[str]:
    columns = Dataset.file, ModelVersion.file, ModelVersion.held_out_file
    return list(connection.scalars(union(*(select(column) for column in columns))))


def _copy_rows(source: Connection, target: Connection, database: Database) -> None:
    for table in Base.metadata.sorted_tables:
        rows = source.execute(select(table).execution_options(yield_per=ROWS_AT_ONCE))
        for part in rows.partitions():
            target.execute(insert(table), [row._asdict() for row in part])
        if table.autoincrement_column is not None:
            database.dialect.continue_numbering(target, table.name)
    # The numbering goes on from the last event that is left, and no challenger must start beyond that.
    last = target.scalar(select(func.max(Event.id))) or 0
    target.execute(update(Alias).where(Alias.cursor > last).values(cursor=last))


def _is_empty(connection: Connection) -> bool:
    return not any(connection.execute(select(table).limit(1)).first() for table in Base.metadata.sorted_tables)


def _refuse_unless_empty(connection: Connection) -> None:
    if not _is_empty(connection):
        raise ConflictError("This registry is in use. Restore into a new data directory, or an empty database.")
