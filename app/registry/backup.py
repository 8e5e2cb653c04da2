"""A backup is a zip archive of a data directory: `registry.db` and `files/`, whatever database and storage it is of."""

import os
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO
from zipfile import ZIP_DEFLATED, BadZipFile, ZipFile

from sqlalchemy import Connection, Select, Table, delete, false, func, insert, select, true, update

from app.core.errors import ConflictError, InvalidInputError, NotFoundError, UnavailableError
from app.registry.audit import COMMAND_LINE, acting_as, audit
from app.registry.db.database import DATABASE_FILE, Database
from app.registry.db.migrate import migrate
from app.registry.events import OF_DELETED_MODEL
from app.registry.faults import StorageError
from app.registry.keys import FIRST_KEY_NAME
from app.registry.orm import (
    Alias,
    ApiKey,
    AuditRecord,
    Base,
    Change,
    Counter,
    Dataset,
    DeletedModel,
    Event,
    ModelVersion,
    SignIn,
    now,
)
from app.registry.registry import STORAGE_MARKER, Registry
from app.registry.snapshot import REVISION_COUNTER
from app.registry.storage.files import move_durably
from app.registry.storage.model_file import check_model
from app.settings import MEGABYTE, Settings
from app.tables.table import check_table

MAX_ATTEMPTS = 5
BATCH_SIZE = 500


def back_up(registry: Registry, target: Path) -> list[str]:
    """Writes a consistent backup to `target`, without holding up any writer.

    Returns the data sets and models whose files were missing or damaged.
    """
    if target.exists() or not target.parent.is_dir():
        raise ConflictError(
            f"{target} exists already, or its folder does not. Give the backup a new name.", code="invalid_backup_path"
        )
    with registry.database.reading() as session:
        if _is_empty(session.connection()):  # a nightly backup of the wrong folder must not look like success
            raise NotFoundError(
                f"There is nothing to back up in {registry.database}. Is --data-dir right?", code="registry_empty"
            )
    registry.check_storage()
    with TemporaryDirectory(dir=target.parent, prefix=".oddsmith-") as folder:
        draft = Path(folder, "backup.zip")
        draft.touch(0o600)
        for _ in range(MAX_ATTEMPTS):
            faulty = _write_archive(registry, draft)
            with registry.database.reading() as session:
                deleted_meanwhile = faulty.keys() - _file_owners(session.connection()).keys()
            if not deleted_meanwhile:
                break
        move_durably(draft, target)
    return sorted(set(faulty.values()))


def restore(source: Path, registry: Registry, *, keep_keys: bool = False) -> list[str]:
    """Restores a backup into an empty registry. The rows come last and in one commit, so a failure leaves it empty.

    Returns lines that tell the operator what may have come back.
    """
    with registry.database.reading() as session:
        _check_empty(session.connection())
    registry.check_storage()
    try:
        with ZipFile(source) as archive, registry.files.scratch() as folder:
            archive.extract(DATABASE_FILE, folder)
            with _open_sqlite(folder) as saved, saved.reading() as session:
                members = {f"files/{key}" for key in _file_owners(session.connection())}
                for member in members & set(archive.namelist()):
                    file = Path(archive.extract(member, folder))
                    registry.files.put(file.name, file)
                with registry.database.exclusive() as writer:
                    target = writer.connection()
                    _check_empty(target)
                    target.execute(delete(Counter).where(Counter.name == REVISION_COUNTER))
                    own_records = _take_audit_records(target)
                    for table, rows in _batches(session.connection()):
                        target.execute(insert(table), rows)
                    _finish_copy(target, registry.database)
                    for record in own_records:
                        target.execute(insert(AuditRecord), record)
                    with acting_as(COMMAND_LINE):
                        target.execute(audit("backup.restore", source.name, after={"keys_revoked": not keep_keys}))
                    keys_line = _revoke_keys_unless_kept(target, keep_keys)
                    return [*_describe_restored(archive, target), keys_line]
    except (BadZipFile, KeyError, EOFError, zlib.error) as error:
        raise InvalidInputError(
            f"{source} is damaged, or is not a backup of Oddsmith: {error}", code="invalid_backup"
        ) from None


def _take_audit_records(connection: Connection) -> list[dict[str, Any]]:
    """Removes those of a first start, and returns them without their ids, which the backup's records need."""
    columns = [column for column in AuditRecord.__table__.columns if not column.primary_key]
    return [row._asdict() for row in connection.execute(delete(AuditRecord).returning(*columns))]


def _describe_restored(archive: ZipFile, connection: Connection) -> list[str]:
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


def _revoke_keys_unless_kept(connection: Connection, keep_keys: bool) -> str:
    """A backup cannot know which of its keys were revoked later. Returns a line that says what became of them."""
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


def _write_archive(registry: Registry, draft: Path) -> dict[str, str]:
    """Returns the keys of the files that are missing or damaged, with their owners."""
    faulty = {}
    with (
        _open_synchronous(draft) as file,
        ZipFile(file, "w") as archive,
        TemporaryDirectory(dir=draft.parent) as folder,
    ):
        archive.comment = registry.database.now().isoformat().encode()
        with registry.database.reading() as session:
            for key, owner in _file_owners(session.connection()).items():
                try:
                    path = registry.files.path(key)
                    archive.write(path, f"files/{key}")
                    check = check_table if path.suffix == ".parquet" else check_model
                    check(path)
                except StorageError:
                    raise
                except (UnavailableError, FileNotFoundError):
                    faulty[key] = owner
            _copy_to_sqlite(session.connection(), Path(folder))
        archive.write(Path(folder, DATABASE_FILE), DATABASE_FILE, ZIP_DEFLATED, compresslevel=1)
    return faulty


def _open_synchronous(path: Path) -> BinaryIO:
    """The disk gets a little at a time. One large flush at the end would keep decisions' commits waiting."""
    return os.fdopen(os.open(path, os.O_WRONLY | os.O_TRUNC | os.O_DSYNC), "wb", MEGABYTE)


def _copy_to_sqlite(source: Connection, folder: Path) -> None:
    """In small commits, for the same reason."""
    with _open_sqlite(folder) as copy:
        for table, rows in _batches(source):
            with copy.exclusive() as session:
                session.connection().execute(insert(table), rows)
            copy.dialect.maintain()
        with copy.exclusive() as session:
            _finish_copy(session.connection(), copy)


@contextmanager
def _open_sqlite(folder: Path) -> Iterator[Database]:
    settings = Settings(data_dir=folder, database_url=None)
    migrate(settings)
    with closing(Database(settings)) as database:
        yield database


def _file_owners(connection: Connection) -> dict[str, str]:
    """Every stored file's key, and what it belongs to."""
    datasets = connection.execute(select(Dataset.name, Dataset.version, Dataset.file)).all()
    models = connection.execute(
        select(ModelVersion.name, ModelVersion.version, ModelVersion.file, ModelVersion.held_out_file)
    ).all()
    owners = {file: f"data set {name}@{version}" for name, version, file in datasets}
    for name, version, file, held_out_file in models:
        owners[file] = owners[held_out_file] = f"model {name}@{version}"
    return owners


def _rows_to_copy(table: Table) -> Select[Any]:
    """All but the storage marker, which belongs to one file store, the feed, and what is left of deleted models."""
    conditions = {
        Counter.__table__: Counter.name != STORAGE_MARKER,
        Event.__table__: ~OF_DELETED_MODEL,
        DeletedModel.__table__: false(),
        Change.__table__: false(),
    }
    return select(table).where(conditions.get(table, true()))


def _batches(source: Connection) -> Iterator[tuple[Table, list[dict[str, Any]]]]:
    for table in Base.metadata.sorted_tables:
        rows = source.execute(_rows_to_copy(table).execution_options(yield_per=BATCH_SIZE))
        for batch in rows.partitions():
            yield table, [row._asdict() for row in batch]


def _finish_copy(target: Connection, database: Database) -> None:
    for table in Base.metadata.sorted_tables:
        if table.autoincrement_column is not None:
            database.dialect.reset_sequence(target, table.name)
    target.execute(delete(Change))  # the triggers wrote these, and nobody follows a copy
    # Event ids continue from the last one that was copied, so no challenger's cursor may be beyond that.
    last = target.scalar(select(func.max(Event.id))) or 0
    target.execute(update(Alias).where(Alias.cursor > last).values(cursor=last))


def _is_empty(connection: Connection) -> bool:
    """A service that was only started holds nothing but its first key, the audit record of that, and a sign-in link."""
    queries = {
        table.name: _rows_to_copy(table) for table in Base.metadata.sorted_tables if table is not SignIn.__table__
    }
    queries[ApiKey.__tablename__] = select(ApiKey).where(ApiKey.name != FIRST_KEY_NAME)
    queries[AuditRecord.__tablename__] = select(AuditRecord).where(AuditRecord.subject != FIRST_KEY_NAME)
    queries[Counter.__tablename__] = queries[Counter.__tablename__].where(Counter.name != REVISION_COUNTER)
    return not any(connection.execute(query.limit(1)).first() for query in queries.values())


def _check_empty(connection: Connection) -> None:
    if not _is_empty(connection):
        raise ConflictError(
            "This registry is in use. Restore into a new data directory, or an empty database.", code="registry_in_use"
        )
