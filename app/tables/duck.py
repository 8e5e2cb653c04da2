"""DuckDB, confined to the files that it is given."""

from pathlib import Path

import duckdb


def connect(*files: Path, scratch: Path | None = None) -> duckdb.DuckDBPyConnection:
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,
            "temp_directory": str(scratch or ""),
        }
    )
    database.execute("SET enable_progress_bar = false")
    database.execute("SET allowed_paths = ?", [[str(file) for file in files]])
    database.execute("SET enable_external_access = false")
    return database
