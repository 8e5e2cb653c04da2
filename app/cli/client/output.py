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
def open_output(path: Path) -> Iterator[BinaryIO]:
    """Opens `path` for writing. A file keeps its old content if the block raises."""
    if path == STANDARD_OUTPUT:
        yield sys.stdout.buffer
    elif path.exists() and not path.is_file():  # a device or a pipe must not be replaced
        with path.open("wb") as stream:
            yield stream
    else:
        with _atomic_write(path.resolve()) as temporary:
            yield temporary


@contextmanager
def _atomic_write(path: Path) -> Iterator[BinaryIO]:
    temporary = path.with_name(f".oddsmith-{token_hex(8)}")
    try:
        file = temporary.open("xb")
    except OSError as error:
        raise CommandError(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with file:
            if path.exists():
                shutil.copymode(path, temporary)
            yield file
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)
