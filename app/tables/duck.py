"""DuckDB connections that are confined to the files they are given, and helpers that write SQL."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import duckdb
import numpy as np
from duckdb import DuckDBPyConnection

from app.core.arrays import Floats, blocks

BLOCK_CELLS = 1 << 19  # about how many cells are held in memory at a time
VECTOR_SIZE = 2048  # the rows that DuckDB works on at a time
MAX_BLOCK_VECTORS = 32
# The last is the limit on spilling, which DuckDB sets from the disk's free space.
_DISK_FULL_SIGNS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "max_temp_directory_size")


@contextmanager
def connect(path: Path, *files: Path) -> Iterator[DuckDBPyConnection]:
    """An in-memory database that can reach only `path`, which is a stored file or a scratch folder, and `files`.

    What does not fit in memory spills to the scratch folder.
    """
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "enable_external_file_cache": False,  # it would keep in memory all that was read
        "disabled_optimizers": "common_subexpressions",  # its time grows with the square of a table's width
        "temp_directory": str(path / "spill") if path.is_dir() else "",
    }
    folders, paths = ([path], files) if path.is_dir() else ([], (path, *files))
    with translate_disk_full(), duckdb.connect(config=config) as database:
        database.execute(
            f"""SET enable_progress_bar = false;
            SET TimeZone = 'UTC';
            SET parquet_metadata_cache = true;
            SET allowed_directories = [{", ".join(map(literal, folders))}];
            SET allowed_paths = [{", ".join(map(literal, paths))}];
            SET enable_external_access = false"""
        )
        yield database


@contextmanager
def translate_disk_full() -> Iterator[None]:
    """Raises `OSError(ENOSPC)` where DuckDB runs out of disk, which only its message tells."""
    try:
        yield
    except (duckdb.IOException, duckdb.OutOfMemoryException) as error:  # the other errors may quote a user's text
        if any(sign in str(error) for sign in _DISK_FULL_SIGNS):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC)) from error
        raise


def literal(text: object) -> str:
    """SQL for a string, whatever characters it holds."""
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def matches(text: str, pattern: str) -> str:
    """SQL for whether the whole of the expression `text` matches a regular expression."""
    return f"regexp_full_match({text}, {literal(pattern)})"


def read_parquet(path: Path) -> str:
    """SQL for a Parquet file as a table."""
    return f"read_parquet({literal(path)}, hive_partitioning = false)"


def write_parquet(query: str, path: Path, width: int) -> str:
    """A statement that writes the result of `query`, which has `width` columns, to a Parquet file.

    Small row groups keep memory flat. Measured numbers hardly compress, and trying takes a third of the time.
    """
    return f"""COPY ({query}) TO {literal(path)} (FORMAT parquet, USE_TMP_FILE false, COMPRESSION lz4,
        DICTIONARY_SIZE_LIMIT 512, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE {block_rows(width)})"""


def fetch_floats(database: DuckDBPyConnection, expressions: Sequence[str], table: str) -> list[Floats]:
    """Evaluates each SQL expression over `table` as an array, with NaN for NULL."""
    columns = ", ".join(f"coalesce(({sql})::DOUBLE, 'nan') AS v{index}" for index, sql in enumerate(expressions))
    arrays = database.execute(f"SELECT {columns} FROM {table}").fetchnumpy()
    return [np.asarray(array) for array in arrays.values()]


def iter_floats(database: DuckDBPyConnection, expressions: Sequence[str], table: str, n_rows: int) -> Iterator[Floats]:
    """Like `fetch_floats`, but fetches a few columns at a time, because fetching makes a temporary copy."""
    for block in blocks(len(expressions), 4 * BLOCK_CELLS // max(n_rows, 1)):
        yield from fetch_floats(database, expressions[block], table)


def block_rows(width: int) -> int:
    """How many rows of `width` columns make a block: a whole number of DuckDB's vectors."""
    n_vectors = BLOCK_CELLS // width // VECTOR_SIZE
    return min(max(n_vectors, 1), MAX_BLOCK_VECTORS) * VECTOR_SIZE
