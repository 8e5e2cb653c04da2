"""Immutable files under server-made names. A file is whole and durable before any row points to it.

They live in a local folder or in a bucket. With a bucket, the local folder only holds copies that were used lately.
"""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from uuid import uuid4

from app.core.errors import UnavailableError
from app.registry.db.database import Database
from app.registry.faults import may_have_committed
from app.registry.storage.bucket import Bucket
from app.registry.storage.model_file import StoredT, load_model
from app.settings import Settings

MAX_SCRATCH_AGE_SECONDS = 24 * 3600
MAX_CACHE_AGE_SECONDS = 3600


class Files:
    def __init__(self, settings: Settings, database: Database) -> None:
        self._database = database
        self._bucket = Bucket(settings.storage_url) if settings.storage_url else None
        data_dir = settings.data_dir.resolve()
        self._local = data_dir / ("cache" if self._bucket else "files")
        self._scratch = data_dir / "scratch"
        self._local.mkdir(exist_ok=True)
        self._scratch.mkdir(exist_ok=True)

    def check(self) -> None:
        """Raises unless the bucket, if there is one, takes writes just now."""
        if self._bucket:
            self._bucket.check()

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A working folder on the same disk as the local files."""
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    @contextmanager
    def adding(self, source: Path) -> Iterator[str]:
        """Moves a scratch file in, and gives its new key. It is deleted unless the block's writes commit."""
        key = uuid4().hex + source.suffix
        self.put(key, source)
        try:
            yield key
        except Exception as error:
            if not may_have_committed(error):
                self.delete(key)
            raise
        self._database.after_rollback(partial(self.delete, key))

    def put(self, key: str, source: Path) -> None:
        """Moves a scratch file in under a given key."""
        if self._bucket:
            self._bucket.put(key, source)
        move_durably(source, self._local / key)

    def path(self, key: str) -> Path:
        """Where the file is on this machine, once it has been fetched from the bucket if need be."""
        path = self._local / key
        try:
            if self._bucket and not path.exists():
                with self.scratch() as folder:
                    self._bucket.fetch(key, folder / key)
                    move_durably(folder / key, path)
            if self._bucket:
                os.utime(path)  # keeps the copy from `clean_up`
            return path.resolve(strict=True)
        except FileNotFoundError:
            raise MissingFileError(f"The stored file {key} is missing. Restore it from a backup.") from None

    def load(self, key: str, kind: type[StoredT]) -> StoredT:
        """Reads a model file, which must hold a `kind`."""
        try:
            return load_model(self.path(key), kind)
        except UnavailableError:
            if self._bucket:  # the next try fetches it again
                (self._local / key).unlink(missing_ok=True)
            raise

    def delete(self, *keys: str) -> None:
        for key in keys:
            (self._local / key).unlink(missing_ok=True)
            if self._bucket:
                self._bucket.delete(key)

    def delete_after_commit(self, *keys: str) -> None:
        """Deletes the files if the current unit of work commits."""
        self._database.after_commit(partial(self.delete, *keys))

    def clean_up(self) -> None:
        """Removes working folders that killed processes left behind, and copies that are no longer used."""
        for folder in _older_than(self._scratch, MAX_SCRATCH_AGE_SECONDS):
            shutil.rmtree(folder, ignore_errors=True)
        if self._bucket:
            for copy in _older_than(self._local, MAX_CACHE_AGE_SECONDS):
                copy.unlink(missing_ok=True)


class MissingFileError(UnavailableError):
    code = "missing_file"


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def move_durably(source: Path, target: Path) -> None:
    _fsync(source)
    source.rename(target)
    _fsync(target.parent)


def _fsync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _older_than(folder: Path, seconds: float) -> Iterator[Path]:
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            if time.time() - path.stat().st_mtime > seconds:
                yield path
