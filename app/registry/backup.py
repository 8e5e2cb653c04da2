"""A backup is a zip archive of a data directory: `registry.db` and `files/`, whatever database and storage it is of."""

import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import Connection, Select, Table, delete, false, func, insert, select, true, update

from app.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from app.registry.db.database import DATABASE_FILE, Database
from app.registry.db.migrate import migrate
from app.registry.events import OF_DELETED_MODEL
from app.registry.faults import StorageError
from app.registry.keys import FIRST_KEY_NAME
from app.registry.orm import Alias, ApiKey, Base, Counter, Dataset, DeletedModel, Event, ModelVersion, SignIn, now
from app.registry.registry import STORAGE_MARK, Registry
from app.registry.storage.files import move_durably
from app.registry.storage.model_file import check_model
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


def restore(source: Path, registry: Registry, *, keep_keys: bool = False) -> list[str]:
    """Into an empty registry. The rows come last and in one commit, so a failure leaves it empty.

    Returns lines that tell the operator what may have come back.
    """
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
                    return [*_what_is_back(archive, writer.connection()), _settle_keys(writer.connection(), keep_keys)]
    except (BadZipFile, KeyError, EOFError, zlib.error) as error:
        raise InvalidInputError(f"{source} is damaged, or is not a backup of Oddsmith: {error}") from None


def _what_is_back(archive: ZipFile, connection: Connection) -> list[str]:
    try:
        made = f"at {datetime.fromisoformat(archive.comment.decode()):%Y-%m-%d %H:%M:%S %Z}"
    except ValueError:  # it was not recorded, but a zip archive dates its members
        made = "at about {}-{:02}-{:02} {:02}:{:02}, local time".format(*archive.getinfo(DATABASE_FILE).date_time)
    kinds = {"events": Event.id, "models": ModelVersion.name.distinct(), "data sets": Dataset.name.distinct()}
    counts = [f"{kind}: {connection.scalar(select(func.count(column))):,}" for kind, column in kinds.items()]
    return [
        f"The backup was made {made} ({', '.join(counts)}).",
        "Events erased since then are back, as are models and data sets deleted since then. Remove them again.",
    ]


def _settle_keys(connection: Connection, keep_keys: bool) -> str:
    """A backup cannot know which of its keys were revoked later. Returns what became of them."""
    is_active = ApiKey.revoked_at.is_(None)
    count = connection.scalar(select(func.count()).where(is_active))
    if keep_keys:
        return f"Keys kept: {count:,}. Any that were revoked since then work again: check `oddsmith keys list`."
    connection.execute(update(ApiKey).where(is_active).values(revoked_at=now()))
    connection.execute(delete(SignIn))
    return (
        f"Keys revoked: {count:,}, and all sign-ins ended. Make new keys with `oddsmith keys create`, "
        "or restore afresh with --keep-keys."
    )


def _write(registry: Registry, draft: Path) -> dict[str, str]:
    """Returns the files that are not sound, with their owners."""
    faulty = {}
    with ZipFile(draft, "w") as archive, TemporaryDirectory(dir=draft.parent) as folder:
        archive.comment = registry.database.now().isoformat().encode()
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
    """The storage's mark belongs to one place, so it stays there. So does what is left of a deleted model."""
    conditions = {
        Counter.__table__: Counter.name != STORAGE_MARK,
        Event.__table__: ~OF_DELETED_MODEL,
        DeletedModel.__table__: false(),
    }
    return select(table).where(conditions.get(table, true()))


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
    """A service that was only started holds nothing but its first key and a sign-in link."""
    contents = {table.name: _contents(table) for table in Base.metadata.sorted_tables if table is not SignIn.__table__}
    contents[ApiKey.__tablename__] = select(ApiKey).where(ApiKey.name != FIRST_KEY_NAME)
    return not any(connection.execute(query.limit(1)).first() for query in contents.values())


def _refuse_unless_empty(connection: Connection) -> None:
    if not _is_empty(connection):
        raise ConflictError("This registry is in use. Restore into a new data directory, or an empty database.")
