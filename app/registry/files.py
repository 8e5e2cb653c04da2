"""Immutable files under server-made names. A file is whole and on disk before any row points to it."""

import hashlib
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4

from app.registry.model_file import load_model

ABANDONED_SECONDS = 24 * 3600


class Files:
    def __init__(self, data_dir: Path) -> None:
        self._stored, self._scratch = (data_dir.resolve() / name for name in ("files", "scratch"))
        self._stored.mkdir(exist_ok=True)
        self._scratch.mkdir(exist_ok=True)

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A working folder on the same disk as the stored files."""
        with TemporaryDirectory(dir=self._scratch) as folder:
            yield Path(folder)

    @contextmanager
    def adding(self, source: Path) -> Iterator[str]:
        """Moves a scratch file in and gives its key. If the block fails, the file is removed again."""
        key = uuid4().hex + source.suffix
        _flush(source)
        source.rename(self.path(key))
        _flush(self._stored)
        try:
            yield key
        except Exception:
            self.delete(key)
            raise

    def path(self, key: str) -> Path:
        return self._stored / key

    def load(self, key: str) -> Any:
        """What a model file holds."""
        return load_model(self.path(key))

    def delete(self, key: str) -> None:
        self.path(key).unlink(missing_ok=True)

    def clear_abandoned(self) -> None:
        """Removes working folders that killed processes left behind."""
        for folder in self._scratch.iterdir():
            if time.time() - folder.stat().st_mtime > ABANDONED_SECONDS:
                shutil.rmtree(folder, ignore_errors=True)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
