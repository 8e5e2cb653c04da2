"""Writes a download to a file or to standard output."""

import shutil
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from secrets import token_hex
from typing import BinaryIO

from app.cli.client.failure import CommandError

STANDARD_OUTPUT = Path("-")


@contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """A file keeps its old content unless the block ends well."""
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("wb") as stream:
            yield stream
    else:
        with _replacing(path.resolve()) as draft:
            yield draft


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    draft = path.with_name(f".oddsmith-{token_hex(8)}")
    try:
        file = draft.open("xb")
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
