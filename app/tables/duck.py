"""DuckDB, confined to the files that it is given."""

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
# The last is the limit on spilling, which DuckDB sets from the disk's free space.
_DISK_FULL_SIGNS = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT), "max_temp_directory_size")


@contextmanager
def connect(path: Path) -> Iterator[DuckDBPyConnection]:
    """To one stored file, or to a scratch folder, which then also takes what does not fit in memory."""
    config: dict[str, str | bool | int | float | list[str]] = {
        "autoinstall_known_extensions": False,
        "autoload_known_extensions": False,
        "python_enable_replacements": False,
        "enable_external_file_cache": False,  # it would keep in memory all that was read
        "disabled_optimizers": "common_subexpressions",  # its time grows with the square of a table's width
        "temp_directory": str(path / "spill") if path.is_dir() else "",
    }
    with translate_disk_full(), duckdb.connect(config=config) as database:
        database.execute(
            f"""SET enable_progress_bar = false; SET TimeZone = 'UTC'; SET parquet_metadata_cache = true;
            SET {"allowed_directories" if path.is_dir() else "allowed_paths"} = [{literal(path)}];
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
    return "'" + str(text).replace("'", "''").replace("\0", "' || chr(0) || '") + "'"


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def read_parquet(path: Path) -> str:
    return f"read_parquet({literal(path)}, hive_partitioning = false)"


def write_parquet(query: str, path: Path, width: int) -> str:
    """Small row groups keep memory flat. Measured numbers hardly compress, and trying takes a third of the time."""
    return f"""COPY ({query}) TO {literal(path)} (FORMAT parquet, USE_TMP_FILE false, COMPRESSION lz4,
        DICTIONARY_SIZE_LIMIT 512, WRITE_BLOOM_FILTER false, ROW_GROUP_SIZE {block_rows(width)})"""


def floats(database: DuckDBPyConnection, picks: Sequence[str], rows: str) -> list[Floats]:
    """An array for each expression over `rows`, with NaN for NULL."""
    columns = ", ".join(f"coalesce(({pick})::DOUBLE, 'nan') AS v{index}" for index, pick in enumerate(picks))
    return list(map(np.asarray, database.execute(f"SELECT {columns} FROM {rows}").fetchnumpy().values()))


def each_column(database: DuckDBPyConnection, picks: Sequence[str], rows: str, count: int) -> Iterator[Floats]:
    """`floats` of `count` rows, a few columns at a time, because fetching makes a passing copy."""
    for part in blocks(len(picks), 4 * BLOCK_CELLS // count):
        yield from floats(database, picks[part], rows)


def block_rows(width: int) -> int:
    """A whole number of DuckDB's vectors."""
    return min(max(BLOCK_CELLS // width // 2048, 1), 32) * 2048
