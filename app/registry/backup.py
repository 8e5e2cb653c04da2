"""A backup is a zip archive of a data directory: `registry.db` and `files/`, whatever database and storage it is of."""

import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import Connection, Select, Table, func, insert, select, update

from app.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from app.registry.database import DATABASE_FILE, Database
from app.registry.faults import StorageError
from app.registry.files import move_durably
from app.registry.migrate import migrate
from app.registry.model_file import check_model
from app.registry.registry import STORAGE_MARK, Registry
from app.registry.tables import Alias, Base, Counter, Dataset, Event, ModelVersion
from app.settings import Settings
from app.tables.table import check_table

TRIES = 5
ROWS_AT_ONCE = 500


def back_up(registry: Registry, target: Path) -> list[str]:
    """Of one instant, and without holding up any writer. Returns what had to be left without its file."""
    if target.exists() or not target.parent.is_dir():
        raise ConflictError(f"{target} exists already, or its folder does not. Give the backup a new name.")
    with registry.database.reading() as session:
        if _is_empty(session.connection()):  # a nightly backup of the wrong folder must not look like success
            raise NotFoundError(f"There is nothing to back up in {registry.database}. Is --data-dir right?")
    registry.check_storage()
    with TemporaryDirectory(dir=target.parent, prefix=".oddsmith-") as folder:
        (draft := Path(folder, "backup.zip")).touch(0o600)
        for _ in range(TRIES):
            faulty = _write(registry, draft)
            with registry.database.reading() as session:
                if faulty.keys() <= _owners(session.connection()).keys():  # none was just deleted meanwhile
                    break
        move_durably(draft, target)
    return sorted(set(faulty.values()))


def restore(source: Path, registry: Registry) -> None:
    """Into an empty registry. The rows come last and in one commit, so a failure leaves it empty."""
    with registry.database.reading() as session:
        _refuse_unless_empty(session.connection())
    registry.check_storage()
    try:
        with ZipFile(source) as archive, registry.files.scratch() as folder:
            archive.extract(DATABASE_FILE, folder)
            with _database_in(folder) as saved, saved.reading() as session:
                for member in {f"files/{key}" for key in _owners(session.connection())} & set(archive.namelist()):
                    file = Path(archive.extract(member, folder))
                    registry.files.put(file.name, file)
                with registry.database.writing() as writer:
                    _refuse_unless_empty(writer.connection())
                    _copy_rows(session.connection(), writer.connection(), registry.database)
    except (BadZipFile, KeyError, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{source} is damaged, or is not a backup of Oddsmith: {error}") from None


def _write(registry: Registry, draft: Path) -> dict[str, str]:
    """Returns the files that are not sound, with their owners."""
    faulty = {}
    with ZipFile(draft, "w") as archive, TemporaryDirectory(dir=draft.parent) as folder:
        with registry.database.reading() as session:
            for key, owner in _owners(session.connection()).items():
                try:
                    archive.write(path := registry.files.path(key), f"files/{key}")
                    (check_table if path.suffix == ".parquet" else check_model)(path)
                except StorageError:
                    raise
                except (UnavailableError, FileNotFoundError):
                    faulty[key] = owner
            with _database_in(Path(folder)) as copy, copy.writing() as writer:
                _copy_rows(session.connection(), writer.connection(), copy)
        archive.write(Path(folder, DATABASE_FILE), DATABASE_FILE, ZIP_DEFLATED, compresslevel=1)
    return faulty


@contextmanager
def _database_in(folder: Path) -> Iterator[Database]:
    migrate(settings := Settings(data_dir=folder, database_url=None))
    with closing(Database(settings)) as database:
        yield database


def _owners(connection: Connection) -> dict[str, str]:
    """Every stored file's key, and what it belongs to."""
    datasets = connection.execute(select(Dataset.name, Dataset.version, Dataset.file)).all()
    files = ModelVersion.file, ModelVersion.held_out_file
    models = connection.execute(select(ModelVersion.name, ModelVersion.version, *files)).all()
    kinds = {"data set": datasets, "model": models}
    return {str(key): f"{kind} {row[0]}@{row[1]}" for kind, rows in kinds.items() for row in rows for key in row[2:]}


def _contents(table: Table) -> Select[Any]:
    """The storage's mark belongs to one place, so it stays there."""
    return select(table).where(Counter.name != STORAGE_MARK) if table is Counter.__table__ else select(table)


def _copy_rows(source: Connection, target: Connection, database: Database) -> None:
    for table in Base.metadata.sorted_tables:
        rows = source.execute(_contents(table).execution_options(yield_per=ROWS_AT_ONCE))
        for part in rows.partitions():
            target.execute(insert(table), [row._asdict() for row in part])
        if table.autoincrement_column is not None:
            database.dialect.continue_numbering(target, table.name)
    # The numbering goes on from the last event that is left, and no challenger must start beyond that.
    last = target.scalar(select(func.max(Event.id))) or 0
    target.execute(update(Alias).where(Alias.cursor > last).values(cursor=last))


def _is_empty(connection: Connection) -> bool:
    return not any(connection.execute(_contents(table).limit(1)).first() for table in Base.metadata.sorted_tables)


def _refuse_unless_empty(connection: Connection) -> None:
    if not _is_empty(connection):
        raise ConflictError("This registry is in use. Restore into a new data directory, or an empty database.")
