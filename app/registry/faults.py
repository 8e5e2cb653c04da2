"""Tells faults of the database, the storage and the disk from mistakes in the code."""

from sqlalchemy import exc

from app.core.errors import UnavailableError

DISK_IS_FULL = "The disk is full, so nothing was stored. Free some space, and try again."


class StorageError(UnavailableError):
    pass


# A lost connection, a wait for a turn that took too long, a turn that was taken away, or no connection to spare.
TRANSIENT_ERRORS = (exc.OperationalError, exc.InterfaceError, exc.InternalError, exc.TimeoutError, StorageError)
_SIGNS = ("No space left on device", "Disk quota exceeded", "database or disk is full")


def is_disk_full(error: Exception) -> bool:
    """DuckDB and the database drivers say so only in words."""
    return any(sign in str(error) for sign in _SIGNS)
